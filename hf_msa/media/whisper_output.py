"""Parsers for the JSON and TSV files that Whisper, WhisperX and whisper.cpp write."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from hf_msa.common.errors import MediaError
from hf_msa.media.subtitles import (
    ParsedTranscript,
    TimedText,
    extract_spoken_words,
    normalize_speaker_name,
    parse_timestamp,
)

# Speech takes about 0.07 s or 70 ms per character, so this value separates the two units.
MIN_MILLISECONDS_PER_CHARACTER = 5
_SEGMENT_KEYS = ("segments", "transcription", "chunks")  # Whisper and WhisperX, whisper.cpp, transformers.
_TEXT_RESPONSE_KEYS = frozenset({"text", "language", "duration", "task", "usage"})
_SEGMENT_KEY_PATTERN = re.compile(rf'"(?:{"|".join(_SEGMENT_KEYS)})"\s*+:\s*+\[|\A\W*+text"\s*+:')
_REQUIRED_COLUMNS = frozenset({"start", "end", "text"})
_NON_TRANSCRIPT_COLUMNS = frozenset({"prediction", "media"})  # These mark predictions and tables of clips.


class _Segment(NamedTuple):
    location: str
    text: str
    start: float  # NaN if the value is invalid.
    end: float
    speaker: str | None


def is_whisper_output(path: Path, text: str) -> bool:
    """Distinguishes a transcript from other JSON and TSV files, such as downloader metadata or predictions.

    Args:
        path: Path of a `.json` or `.tsv` file.
        text: Its contents, which can be truncated.

    Returns:
        True if the file is a transcript, even a malformed one.
    """
    if path.suffix.lower() == ".tsv":
        columns = {name.lower() for name in _split_row(re.split("[\r\n]", text.lstrip(), maxsplit=1)[0])}
        return columns >= _REQUIRED_COLUMNS and columns.isdisjoint(_NON_TRANSCRIPT_COLUMNS)
    try:
        return _find_json_segments(json.loads(text)) is not None
    except (ValueError, RecursionError):
        return bool(_SEGMENT_KEY_PATTERN.search(text))


def parse_whisper_json(path: Path, text: str) -> ParsedTranscript:
    """Parses the JSON output of Whisper, WhisperX, whisper.cpp or the ASR pipeline of transformers.

    Args:
        path: Path of the file, for error messages.
        text: Contents of the file.

    Returns:
        The segments, or untimed text if the file has only a `text` field.

    Raises:
        MediaError: If the file is not valid JSON.
    """
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MediaError(path, f"invalid JSON ({error})") from None
    if entries := _find_json_segments(document):
        return _convert_segments(_parse_json_segment(entry, index) for index, entry in enumerate(entries))
    full_text = document.get("text") if isinstance(document, dict) else None
    transcript = _convert_segments([_Segment("", _convert_to_text(full_text), 0, math.inf, None)])
    return transcript._replace(is_timed=False)


def parse_whisper_tsv(path: Path, text: str) -> ParsedTranscript:
    """Parses a table with the columns `start`, `end`, `text` and optionally `speaker`.

    Args:
        path: Path of the file, for error messages.
        text: Contents of the file. Times are in milliseconds, as Whisper writes them, or in seconds.

    Returns:
        The segments.

    Raises:
        MediaError: If a column is missing.
    """
    rows = {f"line {index + 1}": _split_row(line) for index, line in enumerate(text.split("\n")) if line.strip()}
    header = [name.lower() for name in rows.pop(next(iter(rows), ""), [])]
    if not _REQUIRED_COLUMNS.issubset(header):
        raise MediaError(path, "expected the tab-separated columns start, end and text")
    segments = []
    for location, cells in rows.items():
        row = dict(zip(header, cells, strict=False))
        start, end = _parse_time(row.get("start")), _parse_time(row.get("end"))
        segments.append(_Segment(location, row.get("text", ""), start, end, row.get("speaker")))
    transcript = _convert_segments(segments)
    cues = transcript.cues
    min_milliseconds = MIN_MILLISECONDS_PER_CHARACTER * sum(len(cue.text) for cue in cues)
    has_integer_times = all(cue.start.is_integer() and cue.end.is_integer() for cue in cues)
    if has_integer_times and sum(cue.end - cue.start for cue in cues) >= min_milliseconds:
        cues = [cue._replace(start=cue.start / 1000, end=cue.end / 1000) for cue in cues]
    return transcript._replace(cues=cues)


def _find_json_segments(document: Any) -> list[Any] | None:
    """Returns the segments of a transcript, which are empty if it has only text, or None for any other document."""
    if not isinstance(document, dict):
        return None
    for key in _SEGMENT_KEYS:
        entries = document.get(key)
        if isinstance(entries, list) and any(isinstance(entry, dict) and "text" in entry for entry in entries):
            return entries
    is_text_response = document.keys() - _SEGMENT_KEYS <= _TEXT_RESPONSE_KEYS and isinstance(document.get("text"), str)
    return [] if is_text_response else None


def _parse_json_segment(entry: Any, index: int) -> _Segment:
    fields = entry if isinstance(entry, dict) else {}
    match fields:
        case {"offsets": {"from": start, "to": end}}:
            times = _parse_time(start) / 1000, _parse_time(end) / 1000
        case {"timestamp": [start, end]}:  # `end` is null if the audio ends within a word.
            times = _parse_time(start), math.inf if end is None else _parse_time(end)
        case _:
            times = _parse_time(fields.get("start")), _parse_time(fields.get("end"))
    speaker = _convert_to_text(fields.get("speaker"))
    text = _convert_to_text(fields.get("text"))
    # whisper.cpp writes "?" for an unknown speaker.
    return _Segment(f"segment {index + 1}", text, *times, None if speaker == "?" else speaker)


def _convert_to_text(value: Any) -> str:
    # JSON escapes can encode unpaired surrogates, which tokenizers reject.
    return str(value).encode(errors="ignore").decode() if isinstance(value, str | int | float) else ""


def _parse_time(value: Any) -> float:
    try:
        time = parse_timestamp(_convert_to_text(value))
    except ValueError:
        return math.nan
    return time if math.isfinite(time) else math.nan


def _split_row(line: str) -> list[str]:
    return [_unquote_cell(cell) for cell in line.split("\t")]


def _unquote_cell(cell: str) -> str:
    """Reverses the quoting that spreadsheets add. Whisper itself quotes nothing, so a quote never spans cells."""
    cell = cell.strip()
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return cell[1:-1].replace('""', '"') if is_quoted else cell


def _convert_segments(segments: Iterable[_Segment]) -> ParsedTranscript:
    cues = []
    skipped = []
    for location, text, start, end, speaker in segments:
        if not max(start, 0) <= end:  # Also true for NaN.
            skipped.append(location)
        elif words := extract_spoken_words(text):
            cues.append(TimedText(" ".join(words), max(start, 0.0), end, normalize_speaker_name(speaker)))
    return ParsedTranscript(sorted(cues, key=lambda cue: cue.start), skipped=skipped)
