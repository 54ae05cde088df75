"""Demuxing and packet decoding that tolerate corrupt packets and timestamp resets."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hf_msa.media.config import import_media_library

DEFAULT_PACKET_SECONDS = 0.02
# A larger backward jump in timestamps marks the start of a concatenated recording.
MAX_TIMESTAMP_JUMP_SECONDS = 0.5
# These demuxers open other files or URLs, or run scripts. Devices and image sequences are excluded by their flags.
_REFERENCING_FORMATS = "concat hls dash webm_dash_manifest imf sdp vobsub mlv avisynth vapoursynth"
# These demuxers, and all that end in "_pipe", present a still image or a text file as a video stream.
_IMAGE_AND_TEXT_FORMATS = "image2pipe alias_pix astc brender_pix fits ico jpeg_mpf ktx msp txd adf bin idf tty xbin"
# These have no header and no standard sample rate or frame size, so FFmpeg would decode them with arbitrary defaults.
_HEADERLESS_FORMATS = "s8 u8 s16le s16be u16le u16be rawvideo"
# G.711 telephone audio has no header either, but is always sampled at 8 kHz.
_G711_FORMATS_BY_SUFFIX = {".ul": "mulaw", ".ulaw": "mulaw", ".al": "alaw", ".alaw": "alaw"}


class TimedAudioFrame(NamedTuple):
    """A decoded audio frame and its position.

    Attributes:
        start: Start time in seconds, on the container's timeline.
        end: End time in seconds, on the container's timeline.
        frame: The PyAV frame, or None for a corrupt packet.
        byte_offset: Offset of the packet in the file, or None if unknown.
    """

    start: float
    end: float
    frame: Any
    byte_offset: int | None


def open_container(path: Path) -> Any:
    """Opens a local media file, allowing only self-contained container formats.

    Args:
        path: Path of the file.

    Returns:
        The PyAV input container.
    """
    options = {"format_whitelist": _build_format_whitelist(), "protocol_whitelist": "file"}
    format_name = _G711_FORMATS_BY_SUFFIX.get(path.suffix.lower())
    if format_name:
        options["sample_rate"] = "8000"
    return import_media_library("av").open(f"file:{path.absolute()}", format=format_name, container_options=options)


@cache
def _build_format_whitelist() -> str:
    """Returns the comma-separated names of the installed demuxers that read a recording from a single file."""
    av = import_media_library("av")
    excluded_names = f"{_REFERENCING_FORMATS} {_IMAGE_AND_TEXT_FORMATS} {_HEADERLESS_FORMATS}".split()
    names = []
    for name in sorted(av.formats_available):
        with suppress(ValueError):  # Raised for a format that has only a muxer.
            if not (av.ContainerFormat(name, "r").no_file or name in excluded_names or name.endswith("_pipe")):
                names.append(name)
    return ",".join(names)


def decode_frames(stream: Any) -> Iterator[tuple[Any, Any]]:
    """Demuxes and decodes a stream, starting at the container's current position.

    Args:
        stream: A PyAV audio or video stream.

    Yields:
        (frame, packet) pairs. The frame is None if the packet failed to decode.
    """
    av = import_media_library("av")
    for packet in stream.container.demux(stream):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            yield None, packet
        else:
            yield from ((frame, packet) for frame in frames if frame.time is not None)


def decode_timed_audio(stream: Any) -> Iterator[TimedAudioFrame]:
    """Decodes an audio stream, offsetting the timestamps of concatenated recordings to keep them increasing.

    Args:
        stream: A PyAV audio stream.

    Yields:
        One `TimedAudioFrame` per decoded frame or corrupt packet.
    """
    previous_end = None
    time_offset = 0.0
    for frame, packet in decode_frames(stream):
        if frame is None:
            start = previous_end or 0
            duration = float((packet.duration or 0) * stream.time_base) or DEFAULT_PACKET_SECONDS
            yield TimedAudioFrame(start, start + duration, None, packet.pos)
            continue
        if previous_end is not None and frame.time + time_offset < previous_end - MAX_TIMESTAMP_JUMP_SECONDS:
            time_offset = previous_end - frame.time
        start = frame.time + time_offset
        previous_end = start + frame.samples / frame.sample_rate
        yield TimedAudioFrame(start, previous_end, frame, packet.pos)
