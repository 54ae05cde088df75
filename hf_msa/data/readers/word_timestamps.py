"""Reader for SDK word timestamps, with a correction for files whose intervals are offset by one entry."""

import math
from itertools import islice

import numpy as np

from hf_msa.data.parsing import add_error_location, parse_text
from hf_msa.data.readers.csd import ComputationalSequence, TimedFeatures

PAUSE_TOKEN = "sp"
MAX_SHIFT_DETECTION_VIDEOS = 30
MIN_SHIFT_DETECTION_WORDS = 500
MIN_SHIFT_CORRELATION_MARGIN = 0.25


def read_word_timestamps(sequence: ComputationalSequence, video_id: str, is_shifted: bool) -> TimedFeatures:
    """Reads the words of one video, excluding pauses.

    Args:
        sequence: The word file.
        video_id: The id of the video.
        is_shifted: Whether to assign each entry the previous entry's interval. See `has_shifted_timestamps`.

    Returns:
        The words, of shape (word_count,), and their spans. The words of a multi-word entry all have its interval.
    """
    entries, spans = _read_entries(sequence, video_id)
    if is_shifted and len(spans):
        spans = np.vstack([[0, spans[0, 0]], spans[:-1]])
    words_per_entry = [entry.split() if entry != PAUSE_TOKEN else [] for entry in entries]
    words = np.array([word for entry_words in words_per_entry for word in entry_words], dtype=object)
    return TimedFeatures(words, spans.repeat([len(entry_words) for entry_words in words_per_entry], axis=0))


def has_shifted_timestamps(sequence: ComputationalSequence) -> bool:
    """Detects whether each entry stores the next entry's interval, as in CMU_MOSI_ModifiedTimestampedWords.

    Word length normally correlates with duration. In that file, the character count has a correlation of 0.00 with
    the log duration of the same entry, and of 0.54 with that of the previous entry.

    Args:
        sequence: The word file.

    Returns:
        Whether the intervals are shifted. False if fewer than `MIN_SHIFT_DETECTION_WORDS` words are sampled.
    """
    samples: list[tuple[int, float, float]] = []
    for video_id in islice(sequence.video_ids, MAX_SHIFT_DETECTION_VIDEOS):
        entries, spans = _read_entries(sequence, video_id)
        # `np.fmax` is avoided because mypy takes minutes to resolve its overloads.
        log_durations = [math.log(max(1e-3, end - start)) for start, end in spans.tolist()]
        for word, current, previous in zip(entries[1:], log_durations[1:], log_durations[:-1], strict=True):
            if word != PAUSE_TOKEN:
                samples.append((len(word), current, previous))
    if len(samples) < MIN_SHIFT_DETECTION_WORDS:
        return False
    with np.errstate(all="ignore"):  # Constant durations produce NaN, which makes the comparison below False.
        _, current_correlation, previous_correlation = np.corrcoef(np.transpose(samples))[0]
    return bool(previous_correlation > max(current_correlation, 0) + MIN_SHIFT_CORRELATION_MARGIN)


def _read_entries(sequence: ComputationalSequence, video_id: str) -> tuple[list[str], np.ndarray]:
    word_track = sequence.read_video(video_id)
    with add_error_location(f"{sequence.path}, video {video_id}"):
        return [parse_text(entry).strip() for entry in word_track.values[:, 0]], word_track.spans
