"""95% percentile bootstrap confidence intervals.

Resampling is by video (cluster bootstrap), because the errors on one speaker's clips are correlated.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hf_msa.metrics.functional import Metrics

NUM_BOOTSTRAP_RESAMPLES = 1000
MetricFunction = Callable[[np.ndarray, np.ndarray], Metrics]  # Maps (predictions, labels) to metrics.
Intervals = dict[str, tuple[float, float]]


def compute_confidence_intervals(
    predictions: np.ndarray, labels: np.ndarray, video_ids: Sequence[str], metric_function: MetricFunction
) -> Intervals:
    """Computes a confidence interval for each metric of one run.

    Args:
        predictions: The prediction for each clip.
        labels: The label of each clip.
        video_ids: The video id of each clip.
        metric_function: Computes the metrics from predictions and labels.

    Returns:
        The (lower, upper) bounds by metric name. Empty if all clips belong to one video.
    """
    return _compute_percentile_bounds(_bootstrap_metrics([predictions], labels, video_ids, metric_function))


def compute_paired_intervals(
    groups: Sequence[Sequence[np.ndarray]],
    labels: np.ndarray,
    video_ids: Sequence[str],
    metric_function: MetricFunction,
) -> list[Intervals]:
    """Computes paired bootstrap intervals for the difference between each group of runs and the first group.

    Args:
        groups: For each group, the predictions of each run. Each resample draws videos, and runs of each group, so
            the intervals cover the variation of both.
        labels: The label of each clip.
        video_ids: The video id of each clip.
        metric_function: Computes the metrics from predictions and labels.

    Returns:
        For each of `groups[1:]`, the (lower, upper) bounds of its mean minus the mean of `groups[0]`, by metric name.
    """
    if len(groups) < 2:
        return []
    baseline, *candidates = (_bootstrap_metrics(runs, labels, video_ids, metric_function) for runs in groups)
    return [
        _compute_percentile_bounds({name: candidate[name] - baseline[name] for name in baseline})
        for candidate in candidates
    ]


def _bootstrap_metrics(
    runs: Sequence[np.ndarray], labels: np.ndarray, video_ids: Sequence[str], metric_function: MetricFunction
) -> dict[str, np.ndarray]:
    """Returns the value of each metric on each resample, averaged over a resample of `runs`."""
    samples = defaultdict(list)
    rng = np.random.default_rng(1)
    for clip_indices in _generate_resample_indices(video_ids):
        for run_index in rng.integers(len(runs), size=len(runs)).tolist():
            for name, value in metric_function(runs[run_index][clip_indices], labels[clip_indices]).items():
                samples[name].append(value)
    return {name: np.array(values, float).reshape(-1, len(runs)).mean(1) for name, values in samples.items()}


def _generate_resample_indices(video_ids: Sequence[str]) -> Iterator[np.ndarray]:
    """Yields the clip indices of each resample. The seed is fixed, so all groups use the same resamples."""
    unique_ids, video_indices = np.unique(video_ids, return_inverse=True)
    video_count = len(unique_ids)
    if video_count < 2:
        return
    rng = np.random.default_rng(0)
    clip_indices = np.arange(len(video_indices))
    for _ in range(NUM_BOOTSTRAP_RESAMPLES):
        draw_counts = np.bincount(rng.integers(video_count, size=video_count), minlength=video_count)
        yield clip_indices.repeat(draw_counts[video_indices])


def _compute_percentile_bounds(samples: dict[str, np.ndarray]) -> Intervals:
    intervals = {}
    for name, values in samples.items():
        if not np.isnan(values).all():
            lower, upper = np.nanquantile(values, [0.025, 0.975])
            intervals[name] = (float(lower), float(upper))
    return intervals
