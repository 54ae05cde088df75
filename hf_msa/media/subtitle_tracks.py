"""Subtitle decoding with FFmpeg, for embedded tracks and for the sidecar formats that it can demux."""

import io
import math
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from hf_msa.common.errors import MediaError
from hf_msa.media.config import import_media_library
from hf_msa.media.demux import open_container
from hf_msa.media.languages import get_language_code
from hf_msa.media.speaker_labels import convert_subtitle_cues
from hf_msa.media.subtitles import Cue, ParsedTranscript, normalize_speaker_name, parse_cue_payload

MAX_TRANSCRIPT_BYTES = 20_000_000
DEMUXER_BY_SUFFIX = {
    ".ass": "ass",
    ".ssa": "ass",
    ".sbv": "subviewer",
    ".sub": "subviewer",
    ".smi": "sami",
    ".sami": "sami",
    ".lrc": "lrc",
}
# The packets of these codecs are cue payloads. FFmpeg's decoders would discard their voice tags.
_PAYLOAD_CODECS = ("webvtt", "subrip", "srt", "text")
_TEXT_CODECS = (*_PAYLOAD_CODECS, "ass", "ssa", "mov_text")
_PARTIAL_TRACK_TITLE_PATTERN = re.compile(r"(?<!non-)\b(?:forced|commentary|signs)\b", re.IGNORECASE)
_ASS_BLOCK_PATTERN = re.compile(r"(\{[^{}]*\})")
_ASS_DRAWING_MODE_PATTERN = re.compile(r"\\p(\d)")
# FFmpeg reads a leading "[", as in "[ __ ] awful", as the start of a metadata tag, so it is escaped.
_LEADING_BRACKET_PATTERNS = {".sbv": re.compile(r"(?<=\n)\["), ".lrc": re.compile(r"(?<=\d\]) *+\[(?!\d)")}
_MICRODVD_FRAME_RATE_PATTERN = re.compile(r"\{[01]\}\{[01]\}\d+(?:\.\d+)?\s")


def parse_subtitle_file(path: Path, text: str) -> ParsedTranscript:
    """Parses a subtitle file with FFmpeg.

    Args:
        path: Path of the file. Its suffix must be in `DEMUXER_BY_SUFFIX`.
        text: Contents of the file.

    Returns:
        The transcript.

    Raises:
        MediaError: If FFmpeg finds no cue, or a MicroDVD file has no frame rate.
    """
    av = import_media_library("av")
    text = text.strip() + "\n"
    if pattern := _LEADING_BRACKET_PATTERNS.get(path.suffix.lower()):
        text = pattern.sub("&#91;", text)
    demuxer = DEMUXER_BY_SUFFIX[path.suffix.lower()]
    if demuxer == "subviewer" and text.startswith("{"):
        demuxer = "microdvd"
        if not _MICRODVD_FRAME_RATE_PATTERN.match(text):
            raise MediaError(path, "MicroDVD subtitles must start with their frame rate, such as {1}{1}25")
    try:
        with av.open(io.BytesIO(text.encode()), format=demuxer) as container:
            transcript = _decode_track(path, container.streams.subtitles[0], offset_seconds=0)
    except av.FFmpegError as error:
        raise MediaError(path, f"invalid {demuxer} subtitles ({error.strerror})") from None
    if not (transcript.cues or transcript.skipped):
        raise MediaError(path, f"no {demuxer} cue with words found")
    return transcript


def read_subtitle_track(path: Path, languages: Sequence[str] = ()) -> ParsedTranscript | None:
    """Reads the preferred text subtitle track of a media file. The result is cached until the file changes.

    Args:
        path: Path of the media file.
        languages: Accepted languages; see `rank_language`.

    Returns:
        The transcript, or None if there is no complete text track in an accepted language.

    Raises:
        MediaError: If the track is too large or cannot be decoded. The error's `path` is the name of the track.
    """
    stat = path.stat()
    return _read_track_cached(path.absolute(), tuple(languages), (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def rank_language(code: str, languages: Sequence[str]) -> int | None:
    """Ranks the language of a subtitle file or track.

    Args:
        code: Its language code, or "" if it has none.
        languages: Accepted codes, in order of preference. If empty, any is accepted and English is preferred.

    Returns:
        A rank that is lower for a preferred language, or None if the language is not accepted.
    """
    preferred_codes = [*(languages or ["en"]), ""]
    if code in preferred_codes:
        return preferred_codes.index(code)
    return None if languages else len(preferred_codes)


@lru_cache(8)  # Many clips can reference the same file, and reading a track demuxes all of it.
def _read_track_cached(path: Path, languages: tuple[str, ...], cache_key: tuple[int, ...]) -> ParsedTranscript | None:
    av = import_media_library("av")
    with open_container(path) as container:
        streams = container.streams.subtitles
        ranks = {index: rank for index, stream in enumerate(streams) if (rank := _rank_track(stream, languages))}
        if not ranks:
            return None
        index = min(ranks, key=ranks.__getitem__)
        name = f"subtitle track {index + 1}"
        for stream in container.streams:
            if stream.index != streams[index].index:
                stream.discard = av.stream.Discard.all
        try:
            transcript = _decode_track(name, streams[index], (container.start_time or 0) / av.time_base)
        except av.FFmpegError as error:
            raise MediaError(name, f"cannot be decoded ({error.strerror})") from None
    return transcript._replace(name=name)


def _rank_track(stream: Any, languages: Sequence[str]) -> tuple[int, bool] | None:
    """Returns a sort key, or None for a bitmap, forced or commentary track and for an unaccepted language."""
    dispositions = import_media_library("av").stream.Disposition
    if not stream.codec_context or stream.codec_context.name not in _TEXT_CODECS:
        return None
    if stream.disposition & (dispositions.forced | dispositions.comment):
        return None
    if _PARTIAL_TRACK_TITLE_PATTERN.search(stream.metadata.get("title", "")):
        return None
    tag = stream.language or "und"
    rank = rank_language("" if tag == "und" else get_language_code(tag) or tag, languages)
    return None if rank is None else (rank, not stream.disposition & dispositions.default)


def _decode_track(name: Path | str, stream: Any, offset_seconds: float) -> ParsedTranscript:
    cues = []
    skipped = []
    byte_count = 0
    has_word_tags = False
    demuxer = stream.container.format.name
    for packet in stream.container.demux(stream):
        if not packet.size or packet.pts is None:
            continue
        byte_count += packet.size
        if byte_count > MAX_TRANSCRIPT_BYTES:
            raise MediaError(name, f"size exceeds the limit of {MAX_TRANSCRIPT_BYTES:,} bytes")
        start = max(0.0, float(packet.pts * packet.time_base) - offset_seconds)
        end = math.inf
        if demuxer != "lrc" and (packet.duration or 0) > 0:
            end = float((packet.pts + packet.duration) * packet.time_base) - offset_seconds
        try:
            if demuxer in ("lrc", "sami") or stream.codec_context.name in _PAYLOAD_CODECS:
                payload = bytes(packet).decode()
                has_word_tags |= "<c>" in payload
                packet_cues = [parse_cue_payload(payload, start, end)]
            else:
                packet_cues = [_parse_ass_event(subtitle.ass.decode(), start, end) for subtitle in packet.decode()]
        except UnicodeDecodeError:
            raise MediaError(name, "is not UTF-8 text") from None
        if start <= end:
            cues += packet_cues
        else:
            skipped.append(f"the cue at {start:g} s")
    return ParsedTranscript(convert_subtitle_cues(cues, has_word_tags), skipped=skipped)


def _parse_ass_event(event: str, start: float, end: float) -> Cue:
    """Parses the output of FFmpeg's decoders: `ReadOrder,Layer,Style,Name,MarginL,MarginR,MarginV,Effect,Text`."""
    fields = event.split(",", 8)
    if len(fields) < 9:
        return Cue([], start, end)
    tokens = _ASS_BLOCK_PATTERN.split(fields[8])  # Text alternates with override blocks and comments.
    fragments = tokens[:1]
    is_drawing = False
    for block, text in zip(tokens[1::2], tokens[2::2], strict=True):
        if drawing_modes := _ASS_DRAWING_MODE_PATTERN.findall(block):
            is_drawing = drawing_modes[-1] != "0"
        if not is_drawing:
            fragments.append(text)
    cue = parse_cue_payload("".join(fragments), start, end, normalize_speaker_name(fields[3]))
    return cue._replace(has_markup=len(tokens) > 1)
