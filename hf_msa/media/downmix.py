"""Resampling of decoded audio to 16 kHz, as a mono downmix or as separate channels."""

from typing import Any

import numpy as np

from hf_msa.media.config import SAMPLE_RATE, SILENCE_RMS, import_media_library

PHASE_BLOCK_SAMPLES = SAMPLE_RATE // 2  # Phase cancellation is detected per block of this length.
# The channels are out of phase if the RMS ratio of the mid signal (L + R) to the side signal (L - R) is lower.
MIN_MID_SIDE_RATIO = 0.2
RESAMPLING_CHUNK_SAMPLES = 1 << 16  # Resampling each 20 ms frame separately is dominated by call overhead.


class Downmixer:
    """Accumulates audio frames into a mono waveform. The sample rate and channel layout may change between frames."""

    def __init__(self) -> None:
        self._input_format: tuple | None = None
        self._resamplers: list[Any] = []  # A mono resampler, then a stereo resampler for multichannel input.
        self._mid_chunks: list[np.ndarray] = []
        self._side_chunks: list[np.ndarray] = []

    def add_frame(self, frame: Any) -> None:
        """Resamples and appends a frame.

        Args:
            frame: A PyAV audio frame.
        """
        input_format = (frame.sample_rate, frame.layout.name, frame.format.name)
        if input_format != self._input_format:
            self._flush_resamplers()
            av = import_media_library("av")
            layouts = ("mono", "stereo")[: min(frame.layout.nb_channels, 2)]
            self._resamplers = [av.AudioResampler("fltp", layout, SAMPLE_RATE) for layout in layouts]
            self._input_format = input_format
        self._resample_frame(frame)

    def add_silence(self, seconds: float) -> None:
        """Appends zeros.

        Args:
            seconds: Duration of the silence.
        """
        for chunks in (self._mid_chunks, self._side_chunks):
            chunks.append(np.zeros(round(seconds * SAMPLE_RATE), np.float32))

    def compute_waveform(self) -> np.ndarray:
        """Flushes the resamplers and concatenates the accumulated audio.

        Returns:
            Float32 samples at `SAMPLE_RATE`: the mid signal, or the side signal in blocks with phase cancellation.
        """
        self._flush_resamplers()
        mid = _concatenate_chunks(self._mid_chunks)
        side = _concatenate_chunks(self._side_chunks)
        for start in range(0, len(mid), PHASE_BLOCK_SAMPLES):
            mid_block = mid[start : start + PHASE_BLOCK_SAMPLES]
            side_block = side[start : start + PHASE_BLOCK_SAMPLES]
            if len(mid_block) != len(side_block):
                continue
            side_rms = side_block.std()
            if side_rms > SILENCE_RMS and mid_block.std() < MIN_MID_SIDE_RATIO * side_rms:
                mid_block[:] = side_block
        return mid

    def _flush_resamplers(self) -> None:
        if self._resamplers:
            self._resample_frame(None)
        self._resamplers = []

    def _resample_frame(self, frame: Any) -> None:
        mid_chunks = [output.to_ndarray()[0] for output in self._resamplers[0].resample(frame)]
        self._mid_chunks += mid_chunks
        if len(self._resamplers) == 1:
            self._side_chunks += [np.zeros_like(chunk) for chunk in mid_chunks]
            return
        for output in self._resamplers[1].resample(frame):
            left, right = output.to_ndarray()
            self._side_chunks.append((left - right) * 0.5**0.5)


class ChannelResampler:
    """Accumulates audio frames into one waveform per channel. Has the same methods as `Downmixer`.

    Args:
        channel_count: The number of output channels. A mono frame is copied to all of them.
    """

    def __init__(self, channel_count: int) -> None:
        self._av = import_media_library("av")
        self._channel_count = channel_count
        self._input_format: tuple | None = None
        self._resampler: Any = None
        self._fifo: Any = None
        self._chunks = [np.zeros((0, channel_count), np.float32)]

    def add_frame(self, frame: Any) -> None:
        """Appends a frame.

        Args:
            frame: A PyAV audio frame.
        """
        input_format = (frame.sample_rate, frame.layout.name, frame.format.name)
        if input_format != self._input_format:
            self._flush_resampler()
            self._resampler = self._av.AudioResampler("flt", rate=SAMPLE_RATE)
            self._fifo = self._av.AudioFifo()
            self._input_format = input_format
        timestamp, frame.pts = frame.pts, None  # The FIFO rejects timestamps that do not start at 0.
        self._fifo.write(frame)
        frame.pts = timestamp
        if self._fifo.samples >= RESAMPLING_CHUNK_SAMPLES:
            self._resample_frame(self._fifo.read())

    def add_silence(self, seconds: float) -> None:
        """Appends zeros.

        Args:
            seconds: Duration of the silence.
        """
        self._flush_resampler()
        self._chunks.append(np.zeros((round(seconds * SAMPLE_RATE), self._channel_count), np.float32))

    def compute_waveform(self) -> np.ndarray:
        """Flushes the resampler and concatenates the accumulated audio.

        Returns:
            Float32 samples at `SAMPLE_RATE`, of shape (channel_count, num_samples).
        """
        self._flush_resampler()
        return np.nan_to_num(np.concatenate(self._chunks), copy=False, posinf=0, neginf=0).T

    def _flush_resampler(self) -> None:
        if self._input_format:
            if self._fifo.samples:
                self._resample_frame(self._fifo.read())
            self._resample_frame(None)
        self._input_format = None

    def _resample_frame(self, frame: Any) -> None:
        for output in self._resampler.resample(frame):
            chunk = output.to_ndarray().reshape(output.samples, -1)
            if chunk.shape[1] == 1:
                chunk = chunk.repeat(self._channel_count, 1)
            self._chunks.append(np.pad(chunk, ((0, 0), (0, self._channel_count - chunk.shape[1]))))


def _concatenate_chunks(chunks: list[np.ndarray]) -> np.ndarray:
    """Concatenates `chunks`, which may be empty, and replaces non-finite samples with 0."""
    return np.nan_to_num(np.concatenate([np.zeros(0, np.float32), *chunks]), posinf=0, neginf=0)
