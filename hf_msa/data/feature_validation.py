"""Validation, unpadding and cleaning of `(frames, feature_dim)` arrays."""

import math

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.common.features import clean_frames, get_valid_frame_mask
from hf_msa.data.records import ClipRecord

MAX_FRAMES_PER_CLIP = 100_000
MAX_FEATURE_DIM = 10_000
MAX_VALUES_PER_CLIP = 20_000_000


def check_shape(shape: tuple[int, ...]) -> None:
    """Validates the shape of one clip's feature array.

    Args:
        shape: The shape of the array.

    Raises:
        InputError: If `shape` is not `(frames, feature_dim)` with `feature_dim > 0`, or exceeds a size limit.
    """
    if len(shape) != 2 or shape[1] == 0:
        raise InputError(f"features must have shape (frames, feature_dim), got shape {shape}")
    if shape[0] > MAX_FRAMES_PER_CLIP or shape[1] > MAX_FEATURE_DIM or math.prod(shape) > MAX_VALUES_PER_CLIP:
        raise InputError(
            f"feature shape {shape} exceeds the limit per clip: "
            f"{MAX_FRAMES_PER_CLIP:,} frames, feature_dim {MAX_FEATURE_DIM:,} and {MAX_VALUES_PER_CLIP:,} values"
        )


def to_frame_array(values: object) -> np.ndarray:
    """Converts one clip's features to a validated array.

    Args:
        values: An array or a nested sequence.

    Returns:
        A numeric array of shape `(frames, feature_dim)`.

    Raises:
        InputError: If `values` is ragged, non-numeric, not 2-dimensional or too large.
    """
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    if isinstance(values, list | tuple) and values and isinstance(values[0], list | tuple):
        check_shape((len(values), len(values[0])))  # Check the size before np.asarray allocates the array.
    try:
        frames = np.asarray(values)
    except ValueError:
        raise InputError(f"features must be rectangular, got frames of unequal length: {values!r:.60}") from None
    check_shape(frames.shape)
    if frames.dtype.kind not in "fiub":
        raise InputError(f"features must be numeric, got dtype {frames.dtype}")
    return frames


def strip_right_padding(frames: np.ndarray) -> np.ndarray:
    """Removes trailing padding frames.

    Args:
        frames: An array of shape `(frames, feature_dim)`.

    Returns:
        A view of `frames` that ends at the last valid frame.
    """
    last_valid_index = np.flatnonzero(get_valid_frame_mask(frames)).max(initial=-1)
    return frames[: last_valid_index + 1]


def strip_left_padding(frames: np.ndarray) -> np.ndarray:
    """Removes leading padding frames.

    Args:
        frames: An array of shape `(frames, feature_dim)`.

    Returns:
        A view of `frames` that starts at the first valid frame.
    """
    return strip_right_padding(frames[::-1])[::-1]


def clean_clip_features(clip: ClipRecord) -> None:
    """Replaces non-finite feature values with NaN and counts them in `clip.non_finite_counts`.

    Args:
        clip: The clip to modify in place.
    """
    for modality, frames in clip.features.items():
        clip.features[modality], non_finite_count = clean_frames(frames)
        # Keep an existing count: a reader that pools frames counts non-finite values before pooling.
        clip.non_finite_counts.setdefault(modality, non_finite_count)
