"""Infers the label scale of a dataset. An ambiguous scale is an error, because a wrong midpoint flips polarities."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.data.schema import SENTIMENT_RANGE, Corpus

type Scale = tuple[float, float]
# These scales are nested, so one is inferred only if the labels reach both of its bounds.
RATING_SCALES = ((0.0, 4.0), (0.0, 5.0), (1.0, 7.0), (0.0, 10.0), (1.0, 10.0), (0.0, 100.0))
STAR_RATING_SCALE = (1.0, 5.0)
BOUND_TOLERANCE_FRACTION = 0.04  # A label within this fraction of the range from a bound counts as reaching it.


def infer_label_range(min_label: float, max_label: float) -> Scale | None:
    """Infers the label scale from the extreme labels.

    Args:
        min_label: The minimum label.
        max_label: The maximum label.

    Returns:
        The lower and upper bound, or None if the labels are consistent with scales that have different midpoints.
    """
    max_magnitude = float(math.ceil(max(-min_label, max_label) - 1e-6))
    if min_label < 0:
        if max_magnitude <= 1:
            return -1.0, 1.0
        if max_magnitude <= 3:
            return SENTIMENT_RANGE
        if min(-min_label, max_label) >= max_magnitude / 2:
            return -max_magnitude, max_magnitude
        return None
    if min_label < 0.5 < max_label <= 1:
        return 0.0, 1.0
    if min_label >= 1 and 4 < max_label <= 5:
        return STAR_RATING_SCALE
    for low, high in RATING_SCALES:
        tolerance = BOUND_TOLERANCE_FRACTION * (high - low)
        if low <= min_label <= low + tolerance and high - tolerance <= max_label <= high:
            return low, high
    return None


def get_enclosing_range(min_label: float, max_label: float) -> Scale:
    """Returns the smallest range with integer bounds that contains the labels.

    Args:
        min_label: The minimum label.
        max_label: The maximum label.

    Returns:
        The lower and upper bound, which differ by at least 1.
    """
    low = math.floor(min_label)
    return float(low), float(max(math.ceil(max_label), low + 1))


def is_within_range(labels: Iterable[float], scale: Sequence[float]) -> bool:
    """Checks whether a scale contains all labels.

    Args:
        labels: Regression labels.
        scale: The lower and upper bound.

    Returns:
        True if all labels are within the bounds, with a tolerance of 1e-6 for float32 rounding.
    """
    return all(scale[0] - 1e-6 <= label <= scale[1] + 1e-6 for label in labels)


def get_unique_labels(corpus: Corpus) -> list[float]:
    """Collects the distinct label values of all splits and targets.

    Args:
        corpus: A corpus with regression labels.

    Returns:
        The values, in ascending order.
    """
    labels = [label for split in corpus.splits.values() for label in split["label"][:] if label is not None]
    return np.unique(labels).tolist()


def supports_scale(labels: Sequence[float], scale: Sequence[float]) -> bool:
    """Checks whether `labels` are evidence for `scale`. Containment is insufficient: [0, 1] lies within [-3, 3].

    Args:
        labels: The label values of a dataset.
        scale: The lower and upper bound of a checkpoint's scale.

    Returns:
        True if `scale` contains the labels, they lie on both sides of its midpoint, and they imply it or reach both of
        its bounds. Labels that imply no scale only need to reach its lowest and highest quarter.
    """
    low, high = scale
    min_label, max_label = min(labels), max(labels)
    # If -1 is the only negative integer label, it may be the sentinel for an unlabeled row.
    may_have_sentinel = low < min_label == -1 and all(float(label).is_integer() for label in labels)
    if may_have_sentinel or not min_label < (low + high) / 2 < max_label:
        return False
    inferred_scale = infer_label_range(min_label, max_label)
    margin = (BOUND_TOLERANCE_FRACTION if inferred_scale else 0.25) * (high - low)
    reaches_bounds = max(min_label - low, high - max_label) <= margin
    return is_within_range(labels, scale) and (inferred_scale == (low, high) or reaches_bounds)


def resolve_label_range(corpus: Corpus, checkpoint_scale: Sequence[float] | None = None) -> Corpus:
    """Resolves the label scale: the explicit scale, else `checkpoint_scale` if provided, else the inferred scale.

    Args:
        corpus: The corpus. It is returned unchanged unless it has regression labels.
        checkpoint_scale: The lower and upper bound of a checkpoint's scale, or None if there is no checkpoint.

    Returns:
        The corpus, with the resolved `label_range`.

    Raises:
        InputError: If the labels do not support `checkpoint_scale`, or no scale can be inferred.
    """
    info = corpus.info
    if info.label_range is None or info.scale == "stated":
        return corpus
    if checkpoint_scale is None and info.scale == "inferred":
        return corpus

    labels = get_unique_labels(corpus)
    if checkpoint_scale is not None:
        low, high = checkpoint_scale
        if supports_scale(labels, checkpoint_scale):
            return replace(corpus, info=replace(info, label_range=(low, high)))
        ambiguity = f"which does not imply the checkpoint's scale of {low:g} to {high:g}"
    elif all(map(float.is_integer, labels)):
        ambiguity = "and these integers may be scores or class ids"
    else:
        ambiguity = "which matches several scales"
    raise InputError(
        f"the labels of {info.name} range from {min(labels):g} to {max(labels):g}, {ambiguity}: "
        "specify the scale with --label_range LOW HIGH, or pass --task classes"
    )
