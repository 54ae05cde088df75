"""Parser for WebVTT and SubRip, which share their cue syntax."""

import re
from itertools import pairwise
from pathlib import Path

from hf_msa.common.errors import MediaError
from hf_msa.media.speaker_labels import convert_subtitle_cues, extract_name_lines
from hf_msa.media.subtitles import TIMESTAMP_REGEX, ParsedTranscript, parse_cue_payload, parse_timestamp

TIMING_LINE_PATTERN = re.compile(rf"\s*+({TIMESTAMP_REGEX})\s*+-->\s*+({TIMESTAMP_REGEX})")
_EXAMPLE_TIMING_LINE = "00:00:01,000 --> 00:00:02,500"
# Also matches malformed timing lines, but not a "-->" that follows words.
_LENIENT_TIMING_LINE_PATTERN = re.compile(r"\s*+\d++:|[\s\d:.,;-]*-->")
_COMMENT_PATTERN = re.compile(r"NOTE(?:\s|$)")


def parse_webvtt(path: Path, text: str) -> ParsedTranscript:
    """Parses WebVTT or SubRip. A cue with a malformed or reversed timing line is skipped.

    Args:
        path: Path of the file. In a `.txt` file, the first line of each cue can be its speaker, as Teams exports it.
        text: Contents of the file.

    Returns:
        The transcript.

    Raises:
        MediaError: If the file has text but no timing line.
    """
    lines = text.splitlines()
    timing_indices = [
        index for index, line in enumerate(lines) if "-->" in line and _LENIENT_TIMING_LINE_PATTERN.match(line)
    ]
    if not timing_indices:
        if text.strip() and not text.lstrip().startswith("WEBVTT"):
            raise MediaError(path, f"no timing line found; expected a line such as {_EXAMPLE_TIMING_LINE}")
        return ParsedTranscript([])
    header_lines = [line.strip() for line in lines[: timing_indices[0]] if line.strip()]
    is_numbered = bool(header_lines) and header_lines[-1].isdigit()
    cues = []
    skipped = []
    for index, next_index in pairwise([*timing_indices, len(lines)]):
        match = TIMING_LINE_PATTERN.match(lines[index])
        if not match or (start := parse_timestamp(match[1])) > (end := parse_timestamp(match[2])):
            skipped.append(f"line {index + 1}")
            continue
        payload = lines[index + 1 : next_index]
        if next_index < len(lines):
            payload = _remove_next_identifier(payload, is_numbered)
        cues.append(parse_cue_payload("\n".join(_remove_comments(payload)), start, end))
    if path.suffix.lower() == ".txt":
        cues = extract_name_lines(cues)
    return ParsedTranscript(convert_subtitle_cues(cues, has_word_tags="<c>" in text), skipped=skipped)


def _remove_next_identifier(lines: list[str], is_numbered: bool) -> list[str]:
    """Removes the next cue's sequence number or identifier from `lines`, the lines between two timing lines."""
    last_index = max((index for index, line in enumerate(lines) if line.strip()), default=None)
    if last_index is None:
        return lines
    precedes_timing_line = last_index == len(lines) - 1
    follows_blank_line = last_index > 0 and not lines[last_index - 1].strip()
    if is_numbered and lines[last_index].strip().isdigit():  # Tolerate missing and additional blank lines.
        is_identifier = precedes_timing_line or follows_blank_line
    else:
        is_identifier = precedes_timing_line and follows_blank_line
    return lines[:last_index] if is_identifier else lines


def _remove_comments(lines: list[str]) -> list[str]:
    for index in range(1, len(lines)):
        if _COMMENT_PATTERN.match(lines[index]) and not lines[index - 1].strip():
            return lines[:index]
    return lines
