"""Detection of speaker labels in transcript text, and splitting of cues into speaker turns."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from hf_msa.media.rolling_captions import deduplicate_rolling_captions
from hf_msa.media.subtitles import (
    TIMESTAMP_REGEX,
    Cue,
    CueLine,
    TimedText,
    extract_spoken_words,
    normalize_speaker_name,
)

# With fewer labeled cues, subtitles are assumed to name only off-screen speakers, unless the first cue is labeled.
MIN_LABELED_CUE_FRACTION = 0.2
MAX_LABEL_CHARACTERS = 160  # Patterns are matched against this many leading characters of a line.
_NAME_WORD_REGEX = r"[\w.'\u2019@\u0300-\u036f\u0900-\u0dff-]*+"  # `\w` excludes combining marks and vowel signs.
_NAME_REGEX = rf"[^\W\d]{_NAME_WORD_REGEX}(?:,? #?\w{_NAME_WORD_REGEX}){{0,3}}"
_QUALIFIER_REGEX = r"(?: ?\([^()]*\)| \[[^\[\]]*\])?"  # For example, "(V.O.)" or "(Guest)".
_NAME_PATTERN = re.compile(rf"({_NAME_REGEX}){_QUALIFIER_REGEX}")
_LABEL_PATTERN = re.compile(
    rf"(?P<name>\[[^\[\]]*\]|\([^()]*\)|\+?\d[\d* ()-]{{6,}}\d|{_NAME_REGEX}){_QUALIFIER_REGEX}(?: ?:(?:\s+|$)|\uff1a)"
    r"|[\[(](?P<numbered>(?i:speaker)[ _]?\d+)[\])]\s*"
)
_ROLE_REGEX = "host|guest|speaker|spk|narrator|interviewer|interviewee|moderator|agent|customer|caller|man|woman|q|a"
_ROLE_PATTERN = re.compile(rf"[\[(+].*|({_ROLE_REGEX})([ _#]*\d+| [a-z])?|(dr|mr|mrs|ms|prof)\.? .*", re.IGNORECASE)
_TURN_MARKER_PATTERN = re.compile(r"(?:>>+|[-\u2013\u2014](?![\d-]))\s*")
_INLINE_TIMESTAMP_PATTERN = re.compile(
    rf"^[\[(]{TIMESTAMP_REGEX}[\])]\s*|^(?P<name>(?:\w++ ){{1,3}}) {TIMESTAMP_REGEX}$"
)
_QUOTES = "\"'“¿¡"
_NAME_PARTICLES = frozenset({"al", "bin", "da", "de", "del", "der", "di", "dos", "du", "la", "le", "van", "von"})


class _Line(NamedTuple):
    text: str
    speaker: str | None
    has_turn_marker: bool


def convert_subtitle_cues(cues: list[Cue], has_word_tags: bool = False) -> list[TimedText]:
    """Sorts subtitle cues, removes the repeats of rolling captions, and splits the cues into speaker turns.

    Args:
        cues: The cues of a subtitle file or track.
        has_word_tags: Whether the file has WebVTT `<c>` tags.

    Returns:
        The spoken text in chronological order.
    """
    cues = deduplicate_rolling_captions(sorted(cues, key=lambda cue: cue.start), has_word_tags)
    return sorted(split_speaker_turns(cues, is_subtitle=True), key=lambda turn: turn.start)


def split_speaker_turns(cues: list[Cue], is_subtitle: bool = False, is_export: bool = False) -> Iterator[TimedText]:
    """Moves speaker labels from the text to `speaker`, and splits each cue where the speaker changes.

    A label such as "Ann:" applies until the next label. A `CueLine.speaker` applies only to its line.

    Args:
        cues: The cues, in order.
        is_subtitle: Whether subtitle conventions apply: a leading dash or ">>" marks a new speaker, and a label in a
            file with few labels applies only to its sentence.
        is_export: Whether the cues are the timestamped entries of a meeting export. If each starts with text before a
            colon, that text is a label regardless of its case.

    Yields:
        The turns that have words. The turns of a cue divide its duration in proportion to their length.
    """
    lines_by_cue = [[_parse_line(line) for line in cue.lines] for cue in cues if cue.lines]
    names = _find_speaker_names(lines_by_cue, is_export)
    is_labeled = [
        any(_split_label(line, names)[0] for line in lines)
        for lines in lines_by_cue
        if any(extract_spoken_words(line.text) for line in lines)
    ]
    labels_persist = not is_subtitle or any(is_labeled[:1]) or sum(is_labeled) >= MIN_LABELED_CUE_FRACTION * len(cues)
    current_label = None
    for cue, lines in zip((cue for cue in cues if cue.lines), lines_by_cue, strict=True):
        turns: list[tuple[str | None, list[str]]] = []
        for line in lines:
            label, text = _split_label(line, names)
            starts_turn = is_subtitle and line.has_turn_marker
            if label or starts_turn or line.speaker:
                current_label = label
            speaker = line.speaker or current_label
            if not turns or starts_turn or speaker != turns[-1][0]:
                turns.append((speaker, []))
            turns[-1][1].append(text)
        if not labels_persist and lines[-1].text.endswith((".", "?", "!", "。")):
            current_label = None
        yield from _divide_cue(cue, turns)


def parse_name_line(line: str) -> str | None:
    """Checks whether a line consists of a person's name, as in the entry headers of meeting exports.

    Args:
        line: A stripped line.

    Returns:
        The name, or None if the line has lowercase words or ends like a sentence.
    """
    match = _NAME_PATTERN.fullmatch(line) if len(line) <= MAX_LABEL_CHARACTERS else None
    if not match or (line.endswith(".") and not line.endswith((" Jr.", " Sr."))):
        return None
    return normalize_speaker_name(match[1]) if _is_capitalized(match[1]) or _ROLE_PATTERN.fullmatch(line) else None


def extract_name_lines(cues: list[Cue]) -> list[Cue]:
    """Converts the first line of each cue to its speaker, if that line is a name throughout the file.

    Args:
        cues: Cues whose first line can be a name, as in a Teams export.

    Returns:
        The cues without their name lines, or `cues` unchanged if fewer than 80% start with a name.
    """
    names = [parse_name_line(cue.lines[0].text) if len(cue.lines) > 1 else None for cue in cues]
    if sum(map(bool, names)) < 0.8 * len(cues) or any(line.speaker for cue in cues for line in cue.lines):
        return cues
    # In capitalized or caseless text, any short line looks like a name.
    has_lowercase_text = any(line.text != line.text.upper() for cue in cues for line in cue.lines[1:])
    if not has_lowercase_text and len(set(names)) > len(names) / 2:
        return cues
    known_names = set(names)
    converted_cues = []
    for cue, name in zip(cues, names, strict=True):
        if name:
            cue = cue._replace(lines=[CueLine(line.text, name) for line in cue.lines[1:]])
        if cue.lines and (name or cue.lines[-1].text not in known_names):
            converted_cues.append(cue)
    return converted_cues


def _parse_line(line: CueLine) -> _Line:
    text = _INLINE_TIMESTAMP_PATTERN.sub(lambda match: f"[{match['name']}]:" if match["name"] else "", line.text)
    marker = _TURN_MARKER_PATTERN.match(text)
    return _Line(text[marker.end() :] if marker else text, line.speaker, bool(marker))


def _match_label(line: _Line) -> tuple[str, str] | None:
    """Splits `line` into a candidate label and the remaining text."""
    match = _LABEL_PATTERN.match(line.text[:MAX_LABEL_CHARACTERS])
    return (match["name"] or match["numbered"], line.text[match.end() :]) if match else None


def _split_label(line: _Line, names: set[str]) -> tuple[str | None, str]:
    if candidate := _match_label(line):
        prefix, text = candidate
        if line.speaker:
            return None, text if prefix.casefold() == line.speaker.casefold() else line.text
        if prefix in names or (line.has_turn_marker and prefix.isupper()):
            return normalize_speaker_name(prefix[1:-1] if prefix[0] in "[(" else prefix), text
    return None, line.text


def _find_speaker_names(lines_by_cue: list[list[_Line]], is_export: bool) -> set[str]:
    """Classifies the prefixes before colons, which can be speaker names or spoken text, as in "Verdict: awful"."""
    texts_by_prefix = defaultdict(list)
    for lines in lines_by_cue:
        for prefix, text in filter(None, map(_match_label, lines)):
            texts_by_prefix[prefix].append(" ".join(extract_spoken_words(text[:MAX_LABEL_CHARACTERS])).lstrip(_QUOTES))
    # Count the lines with a capitalized prefix and a capitalized sentence.
    labeled_line_count = sum(
        _is_capitalized(prefix) and text[:1].isupper() for prefix, texts in texts_by_prefix.items() for text in texts
    )
    uses_labels = labeled_line_count >= max(2, 0.5 * len(lines_by_cue))
    names = {prefix for prefix, texts in texts_by_prefix.items() if _is_speaker_name(prefix, texts, uses_labels)}
    if any(len(texts_by_prefix[name]) > 1 for name in names):  # A further participant can speak only once.
        names |= {
            prefix
            for prefix, texts in texts_by_prefix.items()
            if _is_capitalized(prefix) and any(text[:1].isupper() for text in texts)
        }
    if is_export or (uses_labels and len(lines_by_cue) > 2):
        # Zoom and Google Meet label every cue or every line, and a display name can be in any case.
        for candidates in ([lines[0] for lines in lines_by_cue], chain.from_iterable(lines_by_cue)):
            labels = list(map(_match_label, candidates))
            if all(labels):
                names |= {prefix for prefix, _ in filter(None, labels)}
    return names


def _is_capitalized(name: str) -> bool:
    return not name.islower() and all(not word.islower() or word in _NAME_PARTICLES for word in name.split())


def _is_speaker_name(prefix: str, texts: list[str], uses_labels: bool) -> bool:
    """Classifies `prefix` from its case and the case of `texts`, the text after each of its occurrences."""
    if _ROLE_PATTERN.fullmatch(prefix):
        return True
    if prefix.islower():
        return len(texts) >= 3 and " " in prefix and any(text[:1].isupper() for text in texts)
    if len(texts) > 1:
        return _is_capitalized(prefix) and (uses_labels or not all(text[:1].islower() for text in texts))
    [text] = texts
    if not text[:1].isupper():
        return False
    return (uses_labels and _is_capitalized(prefix)) or (prefix.isupper() and not text.isupper())


def _divide_cue(cue: Cue, turns: list[tuple[str | None, list[str]]]) -> Iterator[TimedText]:
    spoken_turns = [
        (speaker, text) for speaker, lines in turns if (text := " ".join(extract_spoken_words("\n".join(lines))))
    ]
    remaining_characters = sum(len(text) for _, text in spoken_turns)
    start = cue.start
    for speaker, text in spoken_turns:
        end = cue.end
        if len(text) < remaining_characters:
            end = start + (cue.end - start) * len(text) / remaining_characters
        yield TimedText(text, start, end, speaker)
        remaining_characters -= len(text)
        if math.isfinite(end):
            start = end
