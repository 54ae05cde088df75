import numpy as np
import pytest
from scipy import stats

from hf_msa.metrics.bootstrap import compute_confidence_intervals, compute_paired_intervals
from hf_msa.metrics.functional import compute_sentiment_metrics

RNG = np.random.default_rng(1)
CLIP_LABELS = RNG.uniform(-3, 3, (60, 10))
# The errors are correlated within a video, so resampling clips instead of videos would give much narrower intervals.
CLIP_ERRORS = RNG.uniform(0, 2, (60, 1)) + RNG.uniform(0, 0.1, (60, 10))
VIDEO_IDS = [f"video {index}" for index in range(60) for _ in range(10)]


def compute_scipy_interval(clip_errors):
    interval = stats.bootstrap((clip_errors.mean(1),), np.mean, method="percentile", rng=0).confidence_interval
    return pytest.approx(tuple(interval), abs=0.08 * (interval.high - interval.low))


def test_confidence_interval_resamples_by_video():
    predictions = (CLIP_LABELS + CLIP_ERRORS).ravel()
    intervals = compute_confidence_intervals(predictions, CLIP_LABELS.ravel(), VIDEO_IDS, compute_sentiment_metrics)
    assert intervals["mae"] == compute_scipy_interval(CLIP_ERRORS)


def test_paired_interval_of_identical_runs_matches_scipy():
    additional_errors = np.random.default_rng(2).uniform(0, 0.05, (1, 60, 10)).repeat(2, 0)
    runs = [(CLIP_LABELS + CLIP_ERRORS + run_errors).ravel() for run_errors in additional_errors]
    [intervals] = compute_paired_intervals(
        [[(CLIP_LABELS + CLIP_ERRORS).ravel()], runs], CLIP_LABELS.ravel(), VIDEO_IDS, compute_sentiment_metrics
    )
    assert intervals["mae"] == compute_scipy_interval(additional_errors.mean(0))


def test_single_video_returns_no_intervals():
    assert (
        compute_confidence_intervals(CLIP_LABELS[0] + 1, CLIP_LABELS[0], VIDEO_IDS[:10], compute_sentiment_metrics)
        == {}
    )
