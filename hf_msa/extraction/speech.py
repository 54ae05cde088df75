"""Speech detection in a time range of a file, and its division into sections of bounded duration."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from itertools import pairwise
from threading import Event

import numpy as np

from hf_msa.media.channels import SpeechStream, select_waveform, separate_streams
from hf_msa.media.decoding import MediaFile
from hf_msa.media.speech_windows import SpeechWindow, cut_segments, pack_windows
from hf_msa.media.vad import FRAME_SECONDS, get_speech_ranges

MAX_SECTION_FRAMES = 4000  # 128 seconds, which is the most audio that is decoded at a time.
MIN_SECTION_FRAMES = 2500
_PAUSE_FRAMES = 31

ChannelWindow = tuple[int | None, SpeechWindow]  # The channel is None for the mix of all channels.


class DetectedSpeech:
    """Runs the VAD on a time range.

    Args:
        media: An open file with audio. It must stay open while this object is used.
        start: Start time in seconds.
        end: End time in seconds.
        cancel_event: When it is set, the constructor raises `CancelledError`.

    Attributes:
        streams: The channels that carry different speech, or one stream for their mix.
        sections: Consecutive frame ranges that end in a pause, and are transcribed independently.
    """

    def __init__(self, media: MediaFile, start: float, end: float, cancel_event: Event | None = None) -> None:
        self._media = media
        self._start = start
        self._frame_count = max(1, int((end - start) / FRAME_SECONDS) + 1)
        # A range of one section is decoded only once.
        self._audio = self._read_frames(slice(0, self._frame_count)) if self._is_single_section else None
        self.streams: list[SpeechStream] = separate_streams(self._iterate_blocks(cancel_event))
        self._probabilities = np.max([stream.probabilities for stream in self.streams], 0)
        self.sections = self._split_sections()

    @property
    def _is_single_section(self) -> bool:
        return self._frame_count <= MAX_SECTION_FRAMES

    def get_ranges(self) -> list[tuple[float, float]]:
        """Returns the start and end in seconds of each range in which any stream has speech."""
        return get_speech_ranges(self._probabilities, self._start)

    def read_windows(self, section: slice) -> list[ChannelWindow]:
        """Reads the speech of a section.

        Args:
            section: An item of `sections`.

        Returns:
            The ASR inputs, ordered by stream and then by time.
        """
        offset_seconds = self._start + section.start * FRAME_SECONDS
        audio, self._audio = self._audio, None
        windows = []
        for stream in self.streams:
            if speech_ranges := get_speech_ranges(stream.probabilities[section], offset_seconds):
                audio = self._read_frames(section) if audio is None else audio
                segments = cut_segments(select_waveform(audio, stream.channel), offset_seconds, speech_ranges)
                windows += [(stream.channel, window) for window in pack_windows(segments)]
        return windows

    def _iterate_blocks(self, cancel_event: Event | None) -> Iterator[np.ndarray]:
        if self._audio is not None:
            yield self._audio
            return
        for start_frame in range(0, self._frame_count, MAX_SECTION_FRAMES):
            if cancel_event and cancel_event.is_set():
                raise CancelledError
            yield self._read_frames(slice(start_frame, min(start_frame + MAX_SECTION_FRAMES, self._frame_count)))

    def _read_frames(self, frames: slice) -> np.ndarray:
        start, end = (self._start + frame * FRAME_SECONDS for frame in (frames.start, frames.stop))
        return self._media.read_channels(start, end)

    def _split_sections(self) -> list[slice]:
        boundaries = [0]
        while self._frame_count - boundaries[-1] > MAX_SECTION_FRAMES:
            first_frame = boundaries[-1] + MIN_SECTION_FRAMES
            candidates = self._probabilities[first_frame : boundaries[-1] + MAX_SECTION_FRAMES]
            # The triangular window centers the boundary in the pause.
            pause_frame = np.convolve(candidates, np.bartlett(_PAUSE_FRAMES), "valid").argmin() + _PAUSE_FRAMES // 2
            boundaries.append(first_frame + int(pause_frame))
        return [slice(start, end) for start, end in pairwise([*boundaries, self._frame_count])]
