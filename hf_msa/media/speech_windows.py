"""Packing of detected speech into ASR inputs, without the silence between it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from hf_msa.media.config import SAMPLE_RATE
from hf_msa.media.vad import FRAME_SAMPLES, amplify_quiet_audio, compute_frame_rms

MAX_WINDOW_SECONDS = 29
MAX_SEGMENT_SECONDS = 8  # Longer speech is split at its quietest frames. A segment is in one language.
SPEECH_PAD_SECONDS = 0.3  # The VAD misses unvoiced sounds at the edges of a word.
_PAUSE_FRAMES = 5


class SpeechSegment(NamedTuple):
    """Continuous speech. Times are in seconds from the start of the recording.

    Attributes:
        start: Start of the speech.
        end: End of the speech.
        samples: The waveform, including padding.
        padded_start: The time of the first sample.
    """

    start: float
    end: float
    samples: np.ndarray
    padded_start: float

    @property
    def padded_seconds(self) -> float:
        """The duration of `samples`."""
        return len(self.samples) / SAMPLE_RATE


SpeechWindow = Sequence[SpeechSegment]  # The segments of one ASR input, in chronological order.


def cut_segments(
    samples: np.ndarray, offset_seconds: float, speech_ranges: Sequence[tuple[float, float]]
) -> Iterator[SpeechSegment]:
    """Copies the speech out of a waveform, and amplifies each quiet range.

    Args:
        samples: Mono waveform at `SAMPLE_RATE`.
        offset_seconds: The time of the first sample.
        speech_ranges: The start and end of each range of speech, in chronological order.

    Yields:
        Non-overlapping segments of at most `MAX_SEGMENT_SECONDS`.
    """
    midpoints = [(previous[1] + following[0]) / 2 for previous, following in pairwise(speech_ranges)]
    limits = pairwise([offset_seconds, *midpoints, offset_seconds + len(samples) / SAMPLE_RATE])
    for (start, end), (min_time, max_time) in zip(speech_ranges, limits, strict=False):
        padded_start = max(min_time, start - SPEECH_PAD_SECONDS)
        padded_end = min(max_time, end + SPEECH_PAD_SECONDS)
        start_index, end_index = (round((time - offset_seconds) * SAMPLE_RATE) for time in (padded_start, padded_end))
        if end_index - start_index < FRAME_SAMPLES:
            continue
        waveform = amplify_quiet_audio(samples[start_index:end_index])
        segment = SpeechSegment(start, min(end, max_time), waveform, padded_start)
        while segment.padded_seconds > MAX_SEGMENT_SECONDS:
            first, segment = _split_segment(segment, min(MAX_SEGMENT_SECONDS, segment.padded_seconds - 2))
            yield first
        yield segment


def pack_windows(segments: Iterable[SpeechSegment]) -> list[SpeechWindow]:
    """Groups consecutive segments into the fewest windows, with similar durations.

    Args:
        segments: The segments of one stream, in chronological order.

    Returns:
        Windows of at most `MAX_WINDOW_SECONDS`.
    """
    segments = list(segments)
    windows: list[list[SpeechSegment]] = []
    remaining_seconds = get_window_seconds(segments)
    window_seconds = target_seconds = 0.0
    for segment in segments:
        if window_seconds >= target_seconds or window_seconds + segment.padded_seconds > MAX_WINDOW_SECONDS:
            # Whisper is less accurate on a short remainder, which has little context.
            target_seconds = remaining_seconds / max(1, math.ceil(remaining_seconds / MAX_WINDOW_SECONDS))
            window_seconds = 0
            windows.append([])
        windows[-1].append(segment)
        window_seconds += segment.padded_seconds
        remaining_seconds -= segment.padded_seconds
    return list(windows)


def split_window(window: SpeechWindow) -> tuple[SpeechWindow, SpeechWindow]:
    """Splits a window at the segment boundary nearest to its middle, or else at a quiet frame.

    Args:
        window: A window of at least 2 seconds, or with several segments.

    Returns:
        The two parts.
    """
    if len(window) == 1:
        first, second = _split_segment(window[0], window[0].padded_seconds * 2 / 3)
        return [first], [second]
    offsets = get_segment_offsets(window)
    index = min(range(1, len(window)), key=lambda index: abs(offsets[index] - offsets[-1] / 2))
    return window[:index], window[index:]


def get_window_seconds(window: SpeechWindow) -> float:
    """Computes the duration of a window.

    Args:
        window: The segments.

    Returns:
        The sum of their padded durations.
    """
    return sum(segment.padded_seconds for segment in window)


def get_segment_offsets(window: SpeechWindow) -> list[float]:
    """Locates the segments in the concatenated waveform.

    Args:
        window: The segments.

    Returns:
        The start of each segment in seconds from the start of the window, followed by the end of the window.
    """
    return list(accumulate((segment.padded_seconds for segment in window), initial=0.0))


def concatenate_samples(window: SpeechWindow) -> np.ndarray:
    """Builds the waveform of a window.

    Args:
        window: At least one segment.

    Returns:
        The concatenated samples.
    """
    return np.concatenate([segment.samples for segment in window])


def _split_segment(segment: SpeechSegment, max_seconds: float) -> tuple[SpeechSegment, SpeechSegment]:
    """Splits at the quietest frames between `max_seconds / 2` and `max_seconds`."""
    min_index = int(max_seconds / 2 * SAMPLE_RATE)
    levels = compute_frame_rms(segment.samples[min_index : 2 * min_index])[:-1]
    quietest_frame = np.convolve(levels, np.ones(_PAUSE_FRAMES), "valid").argmin() + _PAUSE_FRAMES / 2
    index = min_index + int(quietest_frame * FRAME_SAMPLES)
    time = segment.padded_start + index / SAMPLE_RATE
    return (
        SpeechSegment(segment.start, time, segment.samples[:index], segment.padded_start),
        SpeechSegment(time, segment.end, segment.samples[index:], time),
    )
