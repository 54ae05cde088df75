"""Length-bucketed batching of a stream of clips, in bounded memory."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from hf_msa.common.features import get_column_modality


class BatchLimits(NamedTuple):
    """Size limits of an inference batch.

    Attributes:
        max_clips: Default maximum batch size.
        max_tokens: Maximum padded token count, which reduces the batch size for long clips.
        min_length_ratio: Minimum ratio of the shortest to the longest clip. Below it, the padding costs more than
            an additional batch.
    """

    max_clips: int
    max_tokens: int
    min_length_ratio: float


CPU_BATCH_LIMITS = BatchLimits(max_clips=128, max_tokens=2048, min_length_ratio=0.8)
GPU_BATCH_LIMITS = BatchLimits(max_clips=1024, max_tokens=16384, min_length_ratio=0.4)
# Clips are sorted by length within a window, which ends when it reaches either of these limits.
MAX_WINDOW_CLIPS = 2048
MAX_WINDOW_FEATURE_VALUES = 32_000_000


def iterate_sort_windows(clips: Iterable[Mapping[str, Any]]) -> Iterator[list[Mapping[str, Any]]]:
    """Splits a stream of clips into windows that are small enough to sort in memory.

    Args:
        clips: The clips, which are consumed lazily.

    Yields:
        Lists of consecutive clips.
    """
    window = []
    value_count = 0
    for clip in clips:
        window.append(clip)
        value_count += sum(_count_values(value) for key, value in clip.items() if get_column_modality(key))
        if len(window) == MAX_WINDOW_CLIPS or value_count >= MAX_WINDOW_FEATURE_VALUES:
            yield window
            window = []
            value_count = 0
    if window:
        yield window


def _count_values(frames: Any) -> int:
    try:
        return len(frames) * len(frames[0])
    except (TypeError, LookupError):  # The features are missing or malformed; the processor reports malformed ones.
        return 0


def batch_by_length(lengths: list[int], batch_size: int | None = None, on_cpu: bool = True) -> Iterator[list[int]]:
    """Groups clips of similar length into batches, longest first.

    Args:
        lengths: The length of each clip in tokens. Must be positive.
        batch_size: Maximum clips per batch. If None, the default for the device is used.
        on_cpu: Whether to apply `CPU_BATCH_LIMITS` rather than `GPU_BATCH_LIMITS`.

    Yields:
        The indices into `lengths` of each batch.
    """
    limits = CPU_BATCH_LIMITS if on_cpu else GPU_BATCH_LIMITS
    remaining_indices = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    while remaining_indices:
        max_length = lengths[remaining_indices[0]]
        min_length = limits.min_length_ratio * max_length - 1
        max_clips = max(1, min(batch_size or limits.max_clips, limits.max_tokens // max_length))
        batch = [index for index in remaining_indices[:max_clips] if lengths[index] >= min_length]
        yield batch
        remaining_indices = remaining_indices[len(batch) :]
