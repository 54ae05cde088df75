"""Audio track probing: decoded duration, corruption, gaps, signal level and speech."""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hf_msa.common.iteration import batched
from hf_msa.media.config import SILENCE_RMS
from hf_msa.media.demux import MAX_TIMESTAMP_JUMP_SECONDS, decode_timed_audio, open_container
from hf_msa.media.downmix import Downmixer
from hf_msa.media.vad import compute_speech_probabilities, get_speech_ranges

NOISE_FLOOR_RMS = 3 * SILENCE_RMS  # A track that stays below this level contains only noise.
MIN_GAP_SECONDS = 0.1  # A larger jump in audio timestamps is a dropout rather than a rounding error.
MAX_AUDIO_FRAME_BYTES = 4096
VAD_CHUNK_FRAMES = 1000
MIN_SPEECH_SECONDS = 0.5
MAX_PAGE_SECONDS = 2.5  # Upper bound on the audio duration of one intact container page.


@dataclass
class AudioTrackInfo:
    """Statistics from decoding a complete audio track. Times are in seconds, on the container's timeline.

    Attributes:
        index: Stream index in the container.
        end: End time of the track.
        decoded_seconds: Duration of the successfully decoded audio.
        corrupt_seconds: Duration of the audio that could not be decoded.
        first_corrupt_time: Start time of the first corrupt range.
        gap_seconds: Total duration of the timestamp gaps that show no evidence of corruption.
        has_timestamp_reset: Whether the timestamps jump backward, which makes seeking unreliable.
        audible_seconds: Duration above `NOISE_FLOOR_RMS`. Measured only if the file has multiple audio tracks.
        has_speech: Whether the VAD detects speech. Measured only if the file has multiple audible tracks.
        channel_count: The largest channel count of a frame.
    """

    index: int
    end: float = 0
    decoded_seconds: float = 0
    corrupt_seconds: float = 0
    first_corrupt_time: float = 0
    gap_seconds: float = 0
    has_timestamp_reset: bool = False
    audible_seconds: float = 0
    has_speech: bool = False
    channel_count: int = 1

    @property
    def is_audible(self) -> bool:
        """Whether the audible duration exceeds 1 second or 10% of the track, which excludes short beeps."""
        return self.audible_seconds > min(1, 0.1 * self.decoded_seconds)

    def record_corruption(self, seconds: float) -> None:
        """Records a corrupt range that starts at `end`.

        Args:
            seconds: Duration of the range.
        """
        if not self.corrupt_seconds:
            self.first_corrupt_time = self.end
        self.corrupt_seconds += seconds


def probe_audio_tracks(path: Path) -> list[AudioTrackInfo]:
    """Decodes every audio track of a file. The result is cached until the file changes.

    Args:
        path: Path of a media file.

    Returns:
        The statistics of each track for which FFmpeg has a decoder.
    """
    stat = path.stat()
    return _probe_tracks_cached(path.resolve(), (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def select_audio_track(tracks: list[AudioTrackInfo], preferred_index: int | None) -> AudioTrackInfo:
    """Selects the track to decode. Screen recorders often write a default track of silence or noise.

    Args:
        tracks: The probed tracks. Must not be empty.
        preferred_index: Stream index of the container's default track.

    Returns:
        A track with speech, else an audible track, else the track with the highest `audible_seconds`. The preferred
        track wins a tie.
    """
    candidates = sorted(tracks, key=lambda track: (not track.has_speech, track.index != preferred_index))
    for track in candidates:
        if track.is_audible:
            return track
    return max(candidates, key=lambda track: track.audible_seconds)


@lru_cache(256)  # Many clips can reference the same file.
def _probe_tracks_cached(path: Path, cache_key: tuple[int, ...]) -> list[AudioTrackInfo]:
    with open_container(path) as container:
        indices = [stream.index for stream in container.streams.audio if stream.codec_context]
    tracks = [_probe_track(path, index, measure_level=len(indices) > 1) for index in indices]
    audible_tracks = [track for track in tracks if track.is_audible]
    if len(audible_tracks) > 1:
        for track in audible_tracks:
            track.has_speech = _contains_speech(path, track.index)
    return tracks


def _contains_speech(path: Path, index: int) -> bool:
    with open_container(path) as container:
        frames = (timed_frame.frame for timed_frame in decode_timed_audio(container.streams[index]))
        for chunk in batched(filter(None, frames), VAD_CHUNK_FRAMES):
            downmixer = Downmixer()
            for frame in chunk:
                downmixer.add_frame(frame)
            speech_ranges = get_speech_ranges(compute_speech_probabilities(downmixer.compute_waveform()))
            if sum(end - start for start, end in speech_ranges) >= MIN_SPEECH_SECONDS:
                return True
    return False


def _probe_track(path: Path, index: int, measure_level: bool) -> AudioTrackInfo:
    track = AudioTrackInfo(index)
    follows_corrupt_packet = False
    byte_offset = 0
    # Demuxers skip invalid bytes without an error, so corruption is inferred from the byte strides between packets.
    recent_strides = deque([0], maxlen=3)
    valid_bytes = 0
    seconds_per_byte = 0.0  # Estimated without the most recent stride.
    with open_container(path) as container:
        stream = container.streams[index]
        format_name = container.format.name
        is_only_stream = len(container.streams) == 1
        track.end = float((stream.start_time or 0) * stream.time_base)
        for timed_frame in decode_timed_audio(stream):
            duration = timed_frame.end - timed_frame.start
            if timed_frame.frame is None:
                track.record_corruption(duration)
                track.end += duration
                follows_corrupt_packet = True
                continue

            next_byte_offset = timed_frame.byte_offset or byte_offset
            stride = next_byte_offset - byte_offset if byte_offset else 0
            if stride:
                recent_strides.append(stride)
                seconds_per_byte = track.decoded_seconds / valid_bytes if valid_bytes else 0

            gap = timed_frame.start - track.end
            is_corrupt_gap = False
            if gap > MIN_GAP_SECONDS:
                skipped_seconds = max(recent_strides) * seconds_per_byte
                has_skipped_bytes = is_only_stream and skipped_seconds > max(gap / 2, MAX_PAGE_SECONDS)
                is_corrupt_gap = follows_corrupt_packet or has_skipped_bytes
            if is_corrupt_gap:
                track.record_corruption(gap)
            elif format_name == "mp3" and stride > MAX_AUDIO_FRAME_BYTES and not _has_id3_tag(path, byte_offset):
                # MP3 timestamps have no gaps, so estimate the corrupt duration from the stride.
                track.record_corruption(stride * seconds_per_byte)
            else:
                if gap > MAX_TIMESTAMP_JUMP_SECONDS and track.decoded_seconds:
                    track.gap_seconds += gap
                valid_bytes += stride

            track.end = timed_frame.end
            track.decoded_seconds += duration
            track.channel_count = max(track.channel_count, timed_frame.frame.layout.nb_channels)
            track.has_timestamp_reset |= timed_frame.start != timed_frame.frame.time
            if measure_level and _compute_rms(timed_frame.frame) > NOISE_FLOOR_RMS:
                track.audible_seconds += duration
            follows_corrupt_packet = False
            byte_offset = next_byte_offset
    if format_name == "aac":
        # The raw AAC demuxer omits skipped data from timestamps and offsets, so it appears as trailing bytes.
        trailing_bytes = path.stat().st_size - byte_offset
        if trailing_bytes > 4 * MAX_AUDIO_FRAME_BYTES:
            track.record_corruption(trailing_bytes * seconds_per_byte)
    return track


def _has_id3_tag(path: Path, byte_offset: int) -> bool:
    """Checks for an ID3 tag after `byte_offset`. Concatenated MP3 files have tags and cover art between frames."""
    with path.open("rb") as file:
        file.seek(byte_offset)
        return b"ID3" in file.read(MAX_AUDIO_FRAME_BYTES)


def _compute_rms(frame: Any) -> float:
    """Returns the RMS level of `frame` relative to full scale, excluding the DC offset."""
    samples = frame.to_ndarray()
    full_scale = 2.0 ** (8 * samples.itemsize - 1) if samples.dtype.kind in "iu" else 1
    return float(np.nan_to_num(samples.std())) / full_scale
