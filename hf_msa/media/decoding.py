"""Random-access decoding of audio and video with PyAV."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from hf_msa.common.errors import InputError, MediaError
from hf_msa.common.paths import is_file
from hf_msa.media.config import SAMPLE_RATE, import_media_library
from hf_msa.media.demux import TimedAudioFrame, decode_frames, decode_timed_audio, open_container
from hf_msa.media.downmix import ChannelResampler, Downmixer
from hf_msa.media.probe import MIN_GAP_SECONDS, AudioTrackInfo, probe_audio_tracks, select_audio_track
from hf_msa.media.video_frames import convert_to_rgb

MAX_FRAME_PIXELS = 8192 * 8192
MAX_CLIP_SECONDS = 600
MAX_END_OVERSHOOT_SECONDS = 15  # A clip's `end` is clamped if it exceeds the duration by at most this value.
# Up to this distance, decoding forward is faster than seeking and restarting from a keyframe.
MAX_FORWARD_DECODE_SECONDS = 8.0
# Keep the container's duration unless the decoded audio exceeds it by more than this many seconds.
DURATION_TOLERANCE_SECONDS = 0.5
TRUNCATION_TOLERANCE_SECONDS = 2  # A stream may end this much earlier than its declared duration.
PREROLL_SECONDS = 0.5  # Audio codecs need preceding packets to decode a frame correctly.
AUDIO_BUFFER_SECONDS = 60  # An unseekable track can be read again this far back without restarting the decoder.
MAX_SEPARATE_CHANNELS = 8  # More channels are read only as a downmix.
_FORMATS_WITHOUT_DURATION = ("aac", "loas", "amr", "amrnb", "amrwb", "qcp", "ac3", "eac3", "dts", "truehd")


class MediaFile(ExitStack):
    """Context manager that opens an audio or video file. Times are in seconds from the start of the file.

    Args:
        path: Path of the file.

    Attributes:
        audio: The selected PyAV audio stream, or None.
        video: The PyAV video stream, or None.
        duration: Duration in seconds.
        notes: Warnings for the user, such as corrupt packets. The keys form an ordered set.

    Raises:
        MediaError: On entry, if the file is missing, empty, corrupt or in an unsupported format.
    """

    audio: Any
    video: Any

    def __init__(self, path: str | PathLike) -> None:
        super().__init__()
        self.av = import_media_library("av")
        self.path = Path(path)
        self.notes: dict[str, None] = {}
        self._video_frames: Iterator[Any] = iter(())
        self._current_frame: Any = None
        self._next_frame: Any = None
        self._sequential_audio: Iterator[TimedAudioFrame] | None = None
        self._audio_buffer: deque[TimedAudioFrame] = deque()
        self._decoded_frame_count = 0
        self._failed_frame_count = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack, self._translate_errors():
            if not is_file(self.path):
                raise MediaError(self.path, "no such file")
            # Separate containers give audio and video independent read positions.
            audio_container = stack.enter_context(open_container(self.path))
            video_container = stack.enter_context(open_container(self.path))
            self.video = _find_video_stream(video_container)
            if not (audio_container.streams.audio or self.video):
                raise MediaError(self.path, "file has no audio or video stream")
            if self.video:
                self._configure_video_decoder()
            self._start_time = (audio_container.start_time or 0) / self.av.time_base
            if audio_container.duration:
                self.duration = audio_container.duration / self.av.time_base
            else:
                self.duration = self._measure_duration()
            self.audio = self._open_audio_stream(audio_container) if audio_container.streams.audio else None
            if self.duration <= 0:
                raise MediaError(self.path, f"file is empty (duration: {self.duration:g} s)")
            self.push(stack.pop_all())
        return self

    def add_note(self, text: str) -> None:
        """Records a warning for the user.

        Args:
            text: The warning. Duplicates are ignored.
        """
        self.notes[text] = None

    def read_audio(self, start: float, end: float, channel: int | None = None) -> np.ndarray:
        """Decodes, downmixes and resamples a time range.

        Args:
            start: Start time in seconds.
            end: End time in seconds.
            channel: An index into the result of `read_channels`, or None for the downmix.

        Returns:
            Mono float32 samples at `SAMPLE_RATE`, with zeros where the track has no data.

        Raises:
            MediaError: If the file is corrupt or truncated.
        """
        if not self.audio:
            return np.zeros(round((end - start) * SAMPLE_RATE), np.float32)
        if channel is not None:
            return self.read_channels(start, end)[channel]
        return self._decode_audio(start, end, Downmixer())

    def read_channels(self, start: float, end: float) -> np.ndarray:
        """Decodes and resamples a time range of a file with audio, keeping its channels separate.

        Args:
            start: Start time in seconds.
            end: End time in seconds.

        Returns:
            Float32 samples at `SAMPLE_RATE`, of shape (num_channels, num_samples).

        Raises:
            MediaError: If the file is corrupt or truncated.
        """
        if self._audio_track.channel_count > MAX_SEPARATE_CHANNELS:
            return self.read_audio(start, end)[None]
        return self._decode_audio(start, end, ChannelResampler(self._audio_track.channel_count))

    def _decode_audio(self, start: float, end: float, resampler: Downmixer | ChannelResampler) -> np.ndarray:
        first_frame_start = None
        decoded_end = 0.0
        follows_corrupt_packet = False
        with self._translate_errors():
            for timed_frame in self._iterate_audio_frames(start - PREROLL_SECONDS):
                if timed_frame.frame is None:
                    follows_corrupt_packet = True
                    continue
                previous_end = decoded_end
                frame_start = timed_frame.start - self._start_time
                decoded_end = timed_frame.end - self._start_time
                # A seek stops at a video keyframe, which can be much earlier than `start`.
                if decoded_end < start - PREROLL_SECONDS:
                    continue
                if first_frame_start is None:
                    first_frame_start = frame_start
                else:
                    gap_seconds = min(frame_start, end + 0.2) - previous_end
                    min_gap_seconds = 0 if follows_corrupt_packet else MIN_GAP_SECONDS
                    if gap_seconds > min_gap_seconds:
                        resampler.add_silence(gap_seconds)
                resampler.add_frame(timed_frame.frame)
                follows_corrupt_packet = False
                if decoded_end > end + 0.1:
                    break
            decoded = resampler.compute_waveform()
        self._check_not_truncated(self.audio, max(decoded_end, self._audio_track.end - self._start_time), end)
        offset = round((start - (first_frame_start or 0)) * SAMPLE_RATE)
        samples = np.zeros((*decoded.shape[:-1], round((end - start) * SAMPLE_RATE)), np.float32)
        source = decoded[..., max(offset, 0) :]
        target = samples[..., max(-offset, 0) :]
        target[..., : source.shape[-1]] = source[..., : target.shape[-1]]
        return samples

    def read_video_frames(self, times: Sequence[float]) -> Iterator[np.ndarray]:
        """Decodes the video frame that is displayed at each time. Supports variable frame rates.

        Args:
            times: Times in seconds, in ascending order.

        Yields:
            RGB images of shape (height, width, 3), as `convert_to_rgb` returns them.

        Raises:
            MediaError: If the file is truncated, or more than half of the frames fail to decode.
        """
        if not self.video:
            return
        with self._translate_errors():
            if not self._can_decode_forward(times[0]):
                self._seek_stream(self.video, times[0])
                self._video_frames = self._iterate_video_frames()
                self._current_frame = self._next_frame = next(self._video_frames, None)
            if self._current_frame:
                for time in times:
                    yield self._read_video_frame(time)
        if self._failed_frame_count > max(self._decoded_frame_count, 2):
            frame_count = self._failed_frame_count + self._decoded_frame_count
            raise MediaError(
                self.path, f"{self._failed_frame_count} of {frame_count} video frames failed to decode (limit: 50%)"
            )

    def _can_decode_forward(self, time: float) -> bool:
        if not self._current_frame:
            return False
        return 0 <= time - self._get_frame_time(self._current_frame) <= MAX_FORWARD_DECODE_SECONDS

    def _read_video_frame(self, time: float) -> np.ndarray:
        while self._next_frame and self._get_frame_time(self._next_frame) <= time:
            self._current_frame = self._next_frame
            self._next_frame = next(self._video_frames, None)
        frame = self._current_frame
        if not self._next_frame:
            frame_time = self._get_frame_time(frame)
            is_concatenated = self.audio and self._audio_track.has_timestamp_reset
            if is_concatenated and time > frame_time + TRUNCATION_TOLERANCE_SECONDS:
                self.add_note("the file contains concatenated recordings; video is decoded only for the first")
                return np.zeros_like(self._convert_to_rgb(frame))
            self._check_not_truncated(self.video, frame_time + float(frame.duration * frame.time_base), time)
        return self._convert_to_rgb(frame)

    def _open_audio_stream(self, container: Any) -> Any:
        """Selects an audio track, and corrects `duration` from its decoded length."""
        tracks = probe_audio_tracks(self.path)
        if not tracks:
            raise MediaError(
                self.path, f"FFmpeg has no decoder for any of the {len(container.streams.audio)} audio streams"
            )
        preferred_index = getattr(container.streams.best("audio"), "index", None)
        track = select_audio_track(tracks, preferred_index)
        self._audio_track: AudioTrackInfo = track
        if track.corrupt_seconds > track.decoded_seconds:
            total_seconds = track.corrupt_seconds + track.decoded_seconds
            raise MediaError(
                self.path, f"{track.corrupt_seconds:.1f} s of {total_seconds:.1f} s of audio are corrupt (limit: 50%)"
            )
        self._add_track_notes(track, tracks)
        # Without a duration header, FFmpeg estimates the duration from the bit rate of the first frames.
        # Corrupt data shortens an MP3 file regardless of its header.
        format_name = container.format.name
        is_unreliable_mp3 = format_name == "mp3" and bool(track.corrupt_seconds or not self._start_time)
        self._is_duration_estimated = format_name in _FORMATS_WITHOUT_DURATION or is_unreliable_mp3
        decoded_duration = track.end - self._start_time
        excess_seconds = decoded_duration - self.duration
        is_estimate_wrong = self._is_duration_estimated and abs(excess_seconds) > MIN_GAP_SECONDS
        if excess_seconds > DURATION_TOLERANCE_SECONDS or is_estimate_wrong:
            self.duration = decoded_duration
        return container.streams[track.index]

    def _add_track_notes(self, track: AudioTrackInfo, tracks: list[AudioTrackInfo]) -> None:
        if track.corrupt_seconds:
            note = f"the audio is corrupt: {track.corrupt_seconds:.2f} s could not be decoded"
            if track.first_corrupt_time < track.end:
                note += f", first at {max(0, track.first_corrupt_time - self._start_time):.1f} s"
            self.add_note(note)
        if track.gap_seconds:
            self.add_note(f"{track.gap_seconds:.1f} s of audio are missing; the recording was paused or is corrupt")
        if sum(candidate.is_audible for candidate in tracks) > 1:
            self.add_note(f"the file has {len(tracks)} audio tracks; only track {tracks.index(track) + 1} was decoded")

    def _iterate_audio_frames(self, start: float) -> Iterator[TimedAudioFrame]:
        if start <= 0 and not self._audio_track.has_timestamp_reset:
            # A decoder that has been used handles the encoder delay differently, so use a new one.
            with open_container(self.path) as container:
                stream = container.streams[self.audio.index]
                self._seek_stream(stream, start)
                yield from decode_timed_audio(stream)
            return
        if not self._audio_track.has_timestamp_reset:
            self._seek_stream(self.audio, start)
            yield from decode_timed_audio(self.audio)
            return
        # A timestamp reset makes seek targets ambiguous, so decode sequentially and buffer the recent frames.
        buffer = self._audio_buffer
        is_before_buffer = buffer and buffer[0].start - self._start_time > max(start, 0) + MIN_GAP_SECONDS
        if self._sequential_audio is None or is_before_buffer:
            container = self.enter_context(open_container(self.path))
            self._sequential_audio = decode_timed_audio(container.streams[self.audio.index])
            buffer.clear()
        yield from list(buffer)
        while timed_frame := next(self._sequential_audio, None):
            buffer.append(timed_frame)
            while timed_frame.start - buffer[0].start > AUDIO_BUFFER_SECONDS:
                buffer.popleft()
            yield timed_frame

    def _iterate_video_frames(self) -> Iterator[Any]:
        """Yields the decodable video frames, and counts the failures."""
        for frame, _ in decode_frames(self.video):
            if frame is None or frame.is_corrupt:
                self.add_note("some video frames are corrupt")
            if frame is None:
                self._failed_frame_count += 1
            else:
                self._decoded_frame_count += 1
                yield frame

    def _configure_video_decoder(self) -> None:
        codec = self.video.codec_context
        if codec is None:
            raise MediaError(self.path, f"FFmpeg has no decoder for the codec of video stream {self.video.index}")
        if codec.width * codec.height > MAX_FRAME_PIXELS:
            raise MediaError(
                self.path,
                f"resolution {codec.width} x {codec.height} exceeds the limit of {MAX_FRAME_PIXELS:,} pixels",
            )
        codec.thread_type = "AUTO"
        codec.skip_frame = "NONREF"  # Only a few frames per second are sampled, so skip non-reference frames.

    def _convert_to_rgb(self, frame: Any) -> np.ndarray:
        return convert_to_rgb(frame, float(self.video.sample_aspect_ratio or 1))

    def _seek_stream(self, stream: Any, time: float) -> None:
        timestamp = int((time + self._start_time) * self.av.time_base) if time > 0 else 0
        stream.container.seek(timestamp)

    def _check_not_truncated(self, stream: Any, decoded_end: float, requested_end: float) -> None:
        if stream is self.audio and self._is_duration_estimated:
            return
        declared_duration = float((stream.duration or 0) * stream.time_base)
        # Matroska declares a duration only for the container, not for each stream.
        if not declared_duration and decoded_end < requested_end - TRUNCATION_TOLERANCE_SECONDS and self._is_truncated:
            declared_duration = self.duration
        expected_end = min(requested_end, declared_duration)
        if decoded_end < expected_end - TRUNCATION_TOLERANCE_SECONDS:
            raise MediaError(
                self.path, f"file is truncated: data ends at {decoded_end:.1f} s, expected {expected_end:.1f} s"
            )

    @cached_property
    def _is_truncated(self) -> bool:
        with self._translate_errors():
            return self._measure_duration() < self.duration - TRUNCATION_TOLERANCE_SECONDS

    def _measure_duration(self) -> float:
        """Demuxes the file to find the end time of its last packet. Browser recordings declare no duration."""
        with open_container(self.path) as container:
            end_times = (
                float((packet.pts + (packet.duration or 0)) * packet.time_base) - self._start_time
                for packet in container.demux()
                if packet.pts is not None
            )
            return max(end_times, default=0)

    def _get_frame_time(self, frame: Any) -> float:
        return frame.time - self._start_time

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Converts FFmpeg and I/O errors to `MediaError`."""
        try:
            yield
        except InputError:
            raise
        except (self.av.FFmpegError, ValueError, OSError) as error:
            # FFmpeg reports a loss of stream synchronization as BlockingIOError, which indicates corrupt data.
            if isinstance(error, OSError) and not isinstance(error, BlockingIOError):
                raise MediaError(self.path, f"cannot be read ({error.strerror})") from None
            cause = getattr(error, "strerror", None) or error
            raise MediaError(self.path, f"file is corrupt or not a supported audio or video format ({cause})") from None


def resolve_time_range(media: MediaFile, start: float, end: float | None) -> tuple[float, float]:
    """Validates a clip's time range and clamps it to the duration of the file.

    Args:
        media: The open file.
        start: Start time in seconds.
        end: End time in seconds, or None for the end of the file.

    Returns:
        The start and end times in seconds.

    Raises:
        MediaError: If the range is empty, outside the file, or longer than `MAX_CLIP_SECONDS`.
    """
    requested_end = media.duration if end is None else end
    clamped_end = min(requested_end, media.duration)
    if not 0 <= start < clamped_end or requested_end > media.duration + MAX_END_OVERSHOOT_SECONDS:
        message = f"time range {start:g} s to {requested_end:g} s is invalid for a duration of {media.duration:.2f} s"
        if requested_end > 10 * media.duration:
            message += "; if the times are in milliseconds, name the columns start_ms and end_ms"
        raise MediaError(media.path, message)
    if clamped_end - start > MAX_CLIP_SECONDS:
        raise MediaError(
            media.path, f"clip duration {clamped_end - start:.0f} s exceeds the limit of {MAX_CLIP_SECONDS} s"
        )
    return start, clamped_end


def probe_modalities(path: Path) -> list[str]:
    """Reads the available modalities from the container header, without decoding.

    Args:
        path: Path of a media file.

    Returns:
        A subset of ["audio", "vision"]. Empty if the file cannot be opened.
    """
    with suppress(OSError, import_media_library("av").FFmpegError):
        if is_file(path):
            with open_container(path) as container:
                streams = {"audio": container.streams.audio, "vision": _find_video_stream(container)}
                return [modality for modality, stream in streams.items() if stream]
    return []


def probe_duration(path: Path) -> float:
    """Reads the declared duration from the container header, without decoding.

    Args:
        path: Path of a media file.

    Returns:
        The duration in seconds. 0 if the header has no duration or cannot be parsed.
    """
    av = import_media_library("av")
    with suppress(OSError, ValueError, av.FFmpegError):
        if is_file(path):
            with open_container(path) as container:
                return (container.duration or 0) / av.time_base
    return 0


def _find_video_stream(container: Any) -> Any:
    """Returns the first video stream that is not cover art, or None."""
    cover_art_flag = import_media_library("av").stream.Disposition.attached_pic
    return next((stream for stream in container.streams.video if cover_art_flag not in stream.disposition), None)
