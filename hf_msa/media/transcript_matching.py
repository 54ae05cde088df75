"""Comparison of a provided transcript with ASR output for short excerpts of the recording."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from statistics import fmean

from hf_msa.media.subtitles import TimedText
from hf_msa.media.words import Word, join_words

EXCERPT_SECONDS = 8
EXCERPT_POSITIONS = (1 / 2, 1 / 6, 5 / 6)  # Fractions of the cues, or of the duration.
MAX_CUE_OFFSET_SECONDS = 10
MIN_ASR_CONFIDENCE = 0.55  # A less confident excerpt is no evidence of a mismatch.
MIN_TEXT_BYTES = 12
MIN_NGRAM_OVERLAP = 0.25
MAX_SUBTITLE_GAP_SECONDS = 20
MIN_UNCOVERED_SPEECH_SECONDS = 2


def contradicts_speech(
    content: str | list[TimedText], duration: float, transcribe: Callable[[float, float], Sequence[Word]]
) -> bool:
    """Checks whether a transcript belongs to another recording. Stops at the first excerpt that matches.

    Args:
        content: Plain text, or cues sorted by start.
        duration: The duration of the recording in seconds.
        transcribe: Returns the ASR words between a start and an end time.

    Returns:
        True if no excerpt matches the transcript, and at least one confidently transcribed excerpt differs from it.
    """
    has_mismatch = False
    for start, end, reference in _select_excerpts(content, duration):
        words = [word for word in transcribe(start, end) if word.probability is not None]
        overlap = compute_ngram_overlap(join_words(words), reference)
        if overlap is None:
            continue
        if overlap >= MIN_NGRAM_OVERLAP:
            return False
        has_mismatch |= fmean(word.probability or 0 for word in words) >= MIN_ASR_CONFIDENCE
    return has_mismatch


def compute_ngram_overlap(text: str, reference: str) -> float | None:
    """Compares the letters of two texts, which tolerates misrecognized words and different number formats.

    Args:
        text: The ASR output.
        reference: The transcript that should contain it.

    Returns:
        The fraction of the shorter text's byte n-grams that occur in the other. None if a text is too short.
    """
    letters = ["".join(filter(str.isalpha, value.casefold())).encode() for value in (text, reference)]
    if min(map(len, letters)) < MIN_TEXT_BYTES:
        return None
    # Short n-grams occur in a long reference by chance.
    size = max(4, int(math.log2(len(letters[1]))) - 4)
    first, second = ({value[index : index + size] for index in range(len(value) - size + 1)} for value in letters)
    return len(first & second) / max(1, min(len(first), len(second)))


def find_uncovered_speech(
    words: Sequence[Word], speech_ranges: Sequence[tuple[float, float]], duration: float
) -> Iterator[tuple[float, float]]:
    """Finds long gaps in a timed transcript that contain speech.

    Args:
        words: The words of the transcript, in order.
        speech_ranges: The ranges of detected speech.
        duration: The duration of the recording in seconds.

    Yields:
        The start and end of each gap that exceeds `MAX_SUBTITLE_GAP_SECONDS`.
    """
    gap_starts = accumulate((word.end for word in words), max, initial=0.0)
    for start, end in zip(gap_starts, [*(word.start for word in words), duration], strict=True):
        if end - start > MAX_SUBTITLE_GAP_SECONDS:
            speech_seconds = sum(max(0, min(end, last) - max(start, first)) for first, last in speech_ranges)
            if speech_seconds >= MIN_UNCOVERED_SPEECH_SECONDS:
                yield start, end


def _select_excerpts(content: str | list[TimedText], duration: float) -> Iterator[tuple[float, float, str]]:
    """Yields the start and end of each excerpt, and the part of the transcript that should contain its words."""
    starts: list[float] = []
    for position in EXCERPT_POSITIONS:
        start = duration * position if isinstance(content, str) else content[int(len(content) * position)].start
        start = max(0, min(start, duration - EXCERPT_SECONDS))
        end = min(start + EXCERPT_SECONDS, duration)
        if any(abs(start - previous) < EXCERPT_SECONDS / 2 for previous in starts):
            continue
        starts.append(start)
        if isinstance(content, str):
            yield start, end, content
            continue
        min_time, max_time = start - MAX_CUE_OFFSET_SECONDS, end + MAX_CUE_OFFSET_SECONDS
        cues = (
            cue for cue in content if cue.start < max_time and (cue.end if cue.end < math.inf else cue.start) > min_time
        )
        yield start, end, " ".join(cue.text for cue in cues)
