"""Parser for `.txt` transcripts: meeting exports, timestamped lines and plain text."""

import math
import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from hf_msa.media.corpus_transcripts import parse_corpus_lines
from hf_msa.media.speaker_labels import MAX_LABEL_CHARACTERS, extract_name_lines, parse_name_line, split_speaker_turns
from hf_msa.media.subtitles import (
    Cue,
    CueLine,
    ParsedTranscript,
    normalize_speaker_name,
    parse_timestamp,
    remove_invisible_characters,
)
from hf_msa.media.webvtt import TIMING_LINE_PATTERN, parse_webvtt

MAX_TURNS_PER_TIMESTAMP = 1.5  # Above this average, the timestamps are too sparse to use.
MAX_TITLE_WORDS = 100  # More text before the first timestamp is speech rather than a title block.
MIN_PREAMBLE_SECONDS = 2  # Text before an earlier first timestamp cannot be speech.
_CLOCK_REGEX = r"(?:\d{1,2}:)?\d{1,3}:\d\d(?:[.,]\d{1,6})?"
_DURATION_REGEX = r"(?:\d{1,3} (?:hour|minute|second)s?,? ?){1,3}"
_TIME_REGEX = rf"(?P<start>{_CLOCK_REGEX})(?: ?(?:-->|-|\u2013) ?(?P<end>{_CLOCK_REGEX}))?"
# A `name` must look like a person's name. A `label` is delimited, so it can be any display name.
_HEADER_PATTERNS = {
    # [00:01:02] Ann: text
    "bracketed": re.compile(rf"[\[(]{_TIME_REGEX}[\])](?: ?[:-](?!\S))?"),
    # 00:01:02 Ann: text
    "bare": re.compile(rf"{_TIME_REGEX}(?: ?[:-])?(?!\S)"),
    # Ann 1 minute 2 seconds
    "duration": re.compile(rf"(?:(?P<name>\S.*?) )??(?P<duration>{_DURATION_REGEX})(?:{_CLOCK_REGEX})?$"),
    # [Ann] 10:01:02
    "zoom": re.compile(rf"\[(?P<label>[^\[\]]+)\] {_TIME_REGEX}$"),
    # Ann  1:02
    "columns": re.compile(rf"(?P<label>\S++(?: \S++){{0,5}})(?:\s\s|\t)\s*+{_TIME_REGEX}$"),
    # Ann (01:02): text
    "name_bracketed": re.compile(rf"(?P<name>\S.*?)(?::| -| \|)? ?[\[(]{_TIME_REGEX}[\])]:?"),
    # Ann 1:02
    "name_bare": re.compile(rf"(?P<name>\S.*?)(?::| -| \|)? {_TIME_REGEX}:?$"),
}
_DIGIT_PATTERN = re.compile(r"\d[: ]")
_DURATION_FIELD_PATTERN = re.compile(r"(\d+) ([hms])")
_SECONDS_BY_UNIT = {"h": 3600, "m": 60, "s": 1}
_BOILERPLATE_PATTERN = re.compile(
    r"Transcribed by https?://otter\.ai$"
    r"|This editable transcript was computer generated"
    r"|(?:Meeting|Transcription) ended after \d+:\d"
    r"|AI-generated content may be incorrect"
    r"|(?!(?:I|We|You|He|She|They) )[^.?!:]{1,80} (?:started|stopped) transcription$"
)


class _Header(NamedTuple):
    """The timestamp that starts an entry, with the speaker and the text on the same line."""

    form: str  # The key in `_HEADER_PATTERNS`.
    start: float
    end: float
    speaker: str | None
    text: str
    is_ambiguous: bool  # Whether the line could be speech, such as "10:45 was when I called".


def parse_text_transcript(path: Path, text: str) -> ParsedTranscript:
    """Detects the format of a `.txt` transcript and parses it.

    Args:
        path: Path of the file.
        text: Contents of the file.

    Returns:
        The transcript. It is untimed unless each speaker turn has its own timestamp.

    Raises:
        MediaError: If a corpus file has several recordings and none matches its name.
    """
    lines = [line.strip() for line in remove_invisible_characters(text).replace("\xa0", " ").splitlines()]
    if transcript := parse_corpus_lines(path, lines):
        return transcript
    if any(map(TIMING_LINE_PATTERN.fullmatch, lines)) or text.lstrip().startswith("WEBVTT"):
        return parse_webvtt(path, text)
    lines = _remove_boilerplate(lines)
    headers = _find_headers(lines)
    if not headers:
        return _parse_untimed_lines([CueLine(line) for line in lines if line])
    cues = _build_cues(lines, headers)
    skipped = [f"line {index + 1}" for index, header in headers.items() if header.start > header.end]
    turns = list(split_speaker_turns([cue for cue in cues if cue.start <= cue.end], is_export=True))
    # Google Meet writes one timestamp every few minutes, so several turns share it.
    if len(turns) > MAX_TURNS_PER_TIMESTAMP * len({turn.start for turn in turns}):
        return _parse_untimed_lines([line for cue in cues for line in cue.lines], is_export=True)
    return ParsedTranscript(sorted(turns, key=lambda turn: turn.start), skipped=skipped)


def _parse_untimed_lines(lines: list[CueLine], is_export: bool = False) -> ParsedTranscript:
    cues = [Cue([line], 0, math.inf) for line in lines]
    return ParsedTranscript(list(split_speaker_turns(cues, is_export=is_export)), is_timed=False)


def _remove_boilerplate(lines: list[str]) -> list[str]:
    """Blanks the lines that meeting tools add, so that the other lines keep their indices."""
    title_line_count = 0
    if "Attendees" in lines[:20] and "Transcript" in lines[:40]:  # Google Meet
        title_line_count = lines.index("Transcript") + 1
    return [
        "" if index < title_line_count or _BOILERPLATE_PATTERN.match(line) else line for index, line in enumerate(lines)
    ]


def _find_headers(lines: list[str]) -> dict[int, _Header]:
    """Returns the entry headers by line index, or no headers if the times in the file are likely spoken."""
    headers = {index: header for index, line in enumerate(lines) if (header := _parse_header(line))}
    nonblank_indices = [index for index, line in enumerate(lines) if line]
    forms = set()
    for form in _HEADER_PATTERNS:
        indices = [index for index, header in headers.items() if header.form == form]
        starts_file = any(headers[index].start < 60 and index == nonblank_indices[0] for index in indices[:1])
        if starts_file or _is_header_form([headers[index] for index in indices], len(nonblank_indices)):
            forms.add(form)
    return {index: header for index, header in headers.items() if header.form in forms}


def _is_header_form(headers: list[_Header], line_count: int) -> bool:
    """Decides whether the lines that match one pattern are headers."""
    if not all(header.is_ambiguous for header in headers):
        return True
    if len(headers) < 2 or sum(first.start > second.start for first, second in pairwise(headers)) > len(headers) / 10:
        return False
    return len(headers) >= line_count / 5 or not any(header.text for header in headers)


def _parse_header(line: str) -> _Header | None:
    prefix = line[:MAX_LABEL_CHARACTERS]
    if not _DIGIT_PATTERN.search(prefix):
        return None
    for form, pattern in _HEADER_PATTERNS.items():
        if not (match := pattern.match(prefix)):
            continue
        fields = match.groupdict()
        name = parse_name_line(fields.get("name") or fields.get("label") or "")
        if fields.get("name") and not name:
            continue
        speaker = name or normalize_speaker_name(fields.get("label"))
        text = line[match.end() :].strip()
        if form == "duration":
            values = _DURATION_FIELD_PATTERN.findall(match["duration"])
            start = sum(float(value) * _SECONDS_BY_UNIT[unit] for value, unit in values)
            return _Header(form, start, math.inf, speaker, text, is_ambiguous=len(values) == 1)
        if form == "name_bracketed":
            is_ambiguous = text[:1].islower()
        else:
            is_delimited = form in ("bracketed", "zoom") or (form == "columns" and name is not None)
            is_ambiguous = not is_delimited and match["start"].count(":") == 1
        end = parse_timestamp(match["end"]) if match["end"] else math.inf
        return _Header(form, parse_timestamp(match["start"]), end, speaker, text, is_ambiguous)
    return None


def _build_cues(lines: list[str], headers: dict[int, _Header]) -> list[Cue]:
    # `bodies[0]` precedes the first header, and `bodies[i + 1]` follows header i.
    bodies = [list(filter(None, lines[start + 1 : end])) for start, end in pairwise([-1, *headers, len(lines)])]
    entries = list(headers.values())
    speakers = _pop_preceding_names(entries, bodies)
    # An entry without a name continues the previous speaker.
    for index in range(1, len(speakers)):
        speakers[index] = speakers[index] or speakers[index - 1]
    cues = [
        Cue([CueLine(line, speaker) for line in (entry.text, *body) if line], entry.start, entry.end)
        for entry, speaker, body in zip(entries, speakers, bodies[1:], strict=True)
    ]
    cues = extract_name_lines([cue for cue in cues if cue.lines])
    if entries[0].start >= MIN_PREAMBLE_SECONDS and not speakers[0] and _is_speech(bodies[0]):
        cues.insert(0, Cue(list(map(CueLine, bodies[0])), 0, math.inf))
    return cues


def _pop_preceding_names(entries: list[_Header], bodies: list[list[str]]) -> list[str | None]:
    """Returns the speaker of each entry, removing from `bodies` the names that Teams writes above a timestamp."""
    speakers = [entry.speaker for entry in entries]
    candidates = {index: bodies[index] for index, entry in enumerate(entries) if not (entry.speaker or entry.text)}
    # A name follows the text of the previous entry, so a single line between two timestamps is text.
    names = {index: body[-1] for index, body in candidates.items() if len(body) > (index > 0)}
    name_count = sum(parse_name_line(name) is not None for name in names.values())
    if 0 not in names or name_count < max(min(2, len(candidates)), len(names) / 2):
        return speakers
    for index, line in names.items():
        name = parse_name_line(line)
        if name or (len(line.split()) <= 6 and not line.endswith((".", "?", "!"))):
            speakers[index] = name or normalize_speaker_name(line)
            body = bodies[index]
            body.pop()
            if len(body) > 1 and len(body[-1]) <= 2 and body[-1].isupper() and body[-1][0] in line:
                body.pop()  # The initials of the avatar.
    return speakers


def _is_speech(lines: list[str]) -> bool:
    word_count = sum(len(line.split()) for line in lines)
    return word_count > MAX_TITLE_WORDS or any(line.endswith((".", "?", "!", "。")) for line in lines)
