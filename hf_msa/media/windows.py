"""Fixed-length audio windows and silence trimming for the audio encoder and the forced aligner."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hf_msa.media.config import SAMPLE_RATE, SILENCE_RMS, WINDOW_SECONDS
from hf_msa.media.decoding import MediaFile
from hf_msa.media.vad import compute_frame_rms

RMS_FRAME_SAMPLES = SAMPLE_RATE // 10
MIN_ENCODER_INPUT_SAMPLES = 4 * RMS_FRAME_SAMPLES  # Long enough for the convolutions of every supported encoder.


class AudioWindow(NamedTuple):
    """A segment of audio that is processed in one forward pass.

    Attributes:
        start: Start time in seconds.
        samples: Mono waveform at `SAMPLE_RATE`.
        is_last: Whether this is the last window of the requested time range.
    """

    start: float
    samples: np.ndarray
    is_last: bool


def iterate_windows(media: MediaFile, start: float, end: float) -> Iterator[AudioWindow]:
    """Splits a time range into windows, ending each at the energy minimum of its last third.

    Args:
        media: The open file.
        start: Start time in seconds.
        end: End time in seconds.

    Yields:
        Consecutive windows of at most `WINDOW_SECONDS`. The last can be up to 1 second longer.
    """
    while end - start > WINDOW_SECONDS + 1:
        samples = media.read_audio(start, start + WINDOW_SECONDS)
        first_candidate_frame = len(samples) // RMS_FRAME_SAMPLES * 2 // 3
        smoothed_rms = np.convolve(
            compute_frame_rms(samples, RMS_FRAME_SAMPLES)[first_candidate_frame:], np.ones(3), "valid"
        )
        split_index = (first_candidate_frame + 1 + smoothed_rms.argmin()) * RMS_FRAME_SAMPLES
        yield AudioWindow(start, samples[:split_index], is_last=False)
        start += split_index / SAMPLE_RATE
    yield AudioWindow(start, media.read_audio(start, end), is_last=True)


def find_audible_range(samples: np.ndarray) -> slice:
    """Finds the range that remains after trimming leading and trailing silence.

    Args:
        samples: Mono waveform at `SAMPLE_RATE`.

    Returns:
        A slice of `samples`, with a margin of 0.2 seconds on each side. Empty if the waveform is silent.
    """
    frame_rms = compute_frame_rms(samples, RMS_FRAME_SAMPLES)
    threshold = max(SILENCE_RMS, frame_rms.max(initial=0) / 100)
    active_frames = np.flatnonzero(frame_rms > threshold)
    if not len(active_frames):
        return slice(0, 0)
    start_frame = max(int(active_frames[0]) - 2, 0)
    end_frame = active_frames[-1] + 3
    return slice(start_frame * RMS_FRAME_SAMPLES, end_frame * RMS_FRAME_SAMPLES)


def pad_to_min_length(samples: np.ndarray) -> np.ndarray:
    """Right-pads a waveform with zeros to at least `MIN_ENCODER_INPUT_SAMPLES`.

    Args:
        samples: Mono waveform.

    Returns:
        The padded waveform.
    """
    return np.pad(samples, (0, max(0, MIN_ENCODER_INPUT_SAMPLES - len(samples))))
