"""NumPy operations on feature frames: statistics, imputation, normalization, alignment and padding."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.common.features import clean_frames, get_valid_frame_mask
from hf_msa.common.raw_inputs import WAVEFORM_FRAME_SAMPLES

# Standardized values are clipped to this magnitude, so that a single outlier cannot dominate a clip.
MAX_Z_SCORE = 10


def compute_column_statistics(batches: Iterable[np.ndarray]) -> dict[str, list[float]] | None:
    """Computes the mean and standard deviation of each feature over the valid frames, in one pass.

    Missing values are excluded. A feature that has only missing values gets mean 0 and standard deviation 1.

    Args:
        batches: Arrays of shape (frames, feature_dim).

    Returns:
        The lists "mean" and "std" of length feature_dim, or None if there is no valid frame.
    """
    count = np.zeros((), int)
    origin = np.zeros(())
    total = 0.0
    sum_of_squares = 0.0
    for batch in batches:
        frames, _ = clean_frames(batch)
        frames = frames[get_valid_frame_mask(frames)].astype(np.float64)
        if not len(frames):
            continue
        is_missing = np.isnan(frames)
        # Sums are relative to each feature's first valid value, which avoids cancellation when the mean is large.
        first_values = frames[is_missing.argmin(0), np.arange(frames.shape[1])]
        origin = np.where(count > 0, origin, np.nan_to_num(first_values))
        frames -= origin
        frames[is_missing] = 0
        count = count + (~is_missing).sum(0)
        total = total + frames.sum(0)
        sum_of_squares = sum_of_squares + (frames**2).sum(0)
    if not count.any():
        return None
    shifted_mean = np.asarray(total / count.clip(1))
    variance: np.ndarray = sum_of_squares / count.clip(1) - shifted_mean**2
    variance = np.maximum(variance, 0)
    std = np.sqrt(variance).astype(np.float32)
    return {"mean": (origin + shifted_mean).tolist(), "std": np.where(std > 0, std, 1).tolist()}


def average_frames(frames: np.ndarray) -> np.ndarray:
    """Computes the mean of each feature over the valid frames, excluding NaN.

    Args:
        frames: Shape (frames, feature_dim).

    Returns:
        An array of shape (feature_dim,), with NaN for a feature without a valid value. All zeros if no frame is valid.
    """
    frames = frames[get_valid_frame_mask(frames)]
    if not len(frames):
        return np.zeros(frames.shape[1])
    is_valid = ~np.isnan(frames)
    with np.errstate(invalid="ignore"):
        return frames.sum(0, dtype=np.float64, where=is_valid) / is_valid.sum(0)


def impute_missing(frames: np.ndarray, training_mean: Sequence[float]) -> np.ndarray:
    """Replaces NaN with the mean of the feature within the clip, which leaves that mean unchanged.

    Args:
        frames: The features of one clip, of shape (frames, feature_dim).
        training_mean: The fallback for a feature that has no valid value in the clip.

    Returns:
        A copy of `frames` without NaN.
    """
    clip_mean = average_frames(frames)
    fill_values = np.where(np.isnan(clip_mean), training_mean, clip_mean).astype(frames.dtype)
    return np.where(np.isnan(frames), fill_values, frames)


def standardize_frames(frames: np.ndarray, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    """Converts features to z-scores.

    Args:
        frames: Shape (frames, feature_dim).
        mean: The mean of each feature.
        std: The standard deviation of each feature.

    Returns:
        The z-scores, clipped to [-MAX_Z_SCORE, MAX_Z_SCORE].
    """
    with np.errstate(over="ignore"):
        mean_values = np.asarray(mean, np.float32)
        std_values = np.asarray(std, np.float32)
        z_scores = (frames - mean_values) / std_values
    return np.clip(z_scores, -MAX_Z_SCORE, MAX_Z_SCORE)


def pool_frames(frames: np.ndarray, groups: Iterable[np.ndarray]) -> np.ndarray:
    """Averages the valid frames of each group.

    Args:
        frames: Shape (frames, feature_dim).
        groups: The frame indices of each group.

    Returns:
        A float32 array of shape (groups, feature_dim), with zeros for a group without valid frames.
    """
    if np.isnan(frames).any():
        means = [average_frames(frames[group]) for group in groups]
    else:  # This branch is equivalent to `average_frames`, with fewer NumPy calls per group.
        is_valid = get_valid_frame_mask(frames)
        means = [frames[group].sum(axis=0, dtype=np.float64) / max(is_valid[group].sum(), 1) for group in groups]
    return np.array(means, dtype=np.float32).reshape(-1, frames.shape[1])


def align_frames_uniformly(frames: np.ndarray, word_count: int) -> np.ndarray:
    """Divides a clip into one segment of equal duration per word and averages the valid frames of each.

    Args:
        frames: Shape (frames, feature_dim).
        word_count: The number of segments.

    Returns:
        An array of shape (word_count, feature_dim), or `frames` if it is empty.
    """
    frame_count = len(frames)
    if not frame_count:
        return frames
    segments = []
    for index in range(word_count):
        start = index * frame_count // word_count
        end = ((index + 1) * frame_count + word_count - 1) // word_count
        segments.append(np.arange(start, end))
    return pool_frames(frames, segments)


def pad_sequences(values: np.ndarray, lengths: np.ndarray, padding_value: int = 0) -> np.ndarray:
    """Splits concatenated sequences into a right-padded batch.

    Args:
        values: The sequences, concatenated along axis 0.
        lengths: The length of each sequence.
        padding_value: The value of padded positions.

    Returns:
        An array of shape (len(lengths), max(1, max(lengths)), ...).
    """
    max_length = max(1, lengths.max())
    if max_length * len(lengths) == len(values):
        return values.reshape(len(lengths), max_length, *values.shape[1:])
    mask = np.arange(max_length) < lengths[:, None]
    padded: np.ndarray = np.full((*mask.shape, *values.shape[1:]), padding_value, values.dtype)
    padded[mask] = values
    return padded


def split_waveform(samples: Any) -> np.ndarray:
    """Splits a waveform into consecutive frames, and pads the last frame with zeros.

    Args:
        samples: Mono floating-point samples at `WAVEFORM_SAMPLE_RATE`.

    Returns:
        A float32 array of shape (frames, WAVEFORM_FRAME_SAMPLES).

    Raises:
        InputError: `samples` is not a one-dimensional floating-point array.
    """
    try:
        waveform = np.asarray(samples)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"a waveform must be an array of shape (samples,), got {samples!r:.60}") from error
    if waveform.ndim != 1 or waveform.dtype.kind != "f":
        raise InputError(
            "a waveform must be mono, with floating-point samples in [-1, 1] and shape (samples,); got dtype "
            f"{waveform.dtype} and shape {waveform.shape}"
        )
    padded = np.pad(waveform.astype(np.float32), (0, -len(waveform) % WAVEFORM_FRAME_SAMPLES))
    return padded.reshape(-1, WAVEFORM_FRAME_SAMPLES)
