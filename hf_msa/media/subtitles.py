"""Types and text normalization that all transcript formats share."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

CENSORED_WORD = "****"
MAX_SPEAKER_NAME_CHARACTERS = 64
TIMESTAMP_REGEX = r"(?:\d{1,3}:)?\d{1,3}:\d{1,2}(?:[.,]\d{1,9})?"
_MASK_REGEX = r"_{2,}|\*{2,}|bleep(?:s|ed)?|censored|expletives?(?: deleted)?|profanity"
_CENSORED_WORD_PATTERN = re.compile(
    rf"[\[(]\s*+(?:{_MASK_REGEX})\s*+[\])](?:ing|ed|er)?"
    r"|(?<=\w )[\[(]beep[\])](?= \w)"  # Outside a sentence, a beep is a sound effect.
    r"|(?<![\w*])(?:[a-z]{0,2}\*{3,}+|[a-z]{1,2}\*++(?=[a-z]))[a-z]*+",
    re.IGNORECASE,
)
_NON_SPEECH_PATTERN = re.compile(r"\[[^\[\]]*\]|[♪♫]|>>|^[^\S\n]*+(?:-\s|\([^()]*\)[^\S\n]*$)", re.MULTILINE)
_INVISIBLE_CHARACTER_PATTERN = re.compile(
    "\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]"
)
_MARKUP_PATTERN = re.compile(r"(</?[a-zA-Z\d][^<>]*>|\{\\[^{}]*\})")
_TAG_PATTERN = re.compile(r"<(/?\w+)[^\s>]*+\s*+([^>]*)>")
_LINE_BREAK_PATTERN = re.compile(r"\n|\\[Nn]|(?<=\s)(?=>>)")


class TimedText(NamedTuple):
    """A word, subtitle cue or speaker turn with timestamps.

    Attributes:
        text: The spoken text.
        start: Start time in seconds.
        end: End time in seconds, or `math.inf` if the format has only start times.
        speaker: Name of the speaker, or None if it is unknown.
    """

    text: str
    start: float
    end: float
    speaker: str | None = None


class CueLine(NamedTuple):
    """A line of a cue without markup.

    Attributes:
        text: The text, which can start with a speaker label such as "Ann:".
        speaker: The speaker that the format stores outside the text, or None.
    """

    text: str
    speaker: str | None = None


class Cue(NamedTuple):
    """A cue before its speaker labels and annotations are processed.

    Attributes:
        lines: The non-empty lines.
        start: Start time in seconds.
        end: End time in seconds, or `math.inf`.
        has_markup: Whether the source had tags, such as one that highlights the current word.
    """

    lines: list[CueLine]
    start: float
    end: float
    has_markup: bool = False


class ParsedTranscript(NamedTuple):
    """The contents of a transcript file or subtitle track.

    Attributes:
        cues: The spoken text in chronological order.
        is_timed: Whether the times of `cues` are meaningful. If False, each cue is a speaker turn.
        skipped: The location of each entry that has no valid time range, such as "line 6".
        name: The file name or subtitle track.
    """

    cues: list[TimedText]
    is_timed: bool = True
    skipped: Sequence[str] = ()
    name: str = ""


def extract_spoken_words(text: str) -> list[str]:
    """Splits text into words, removing non-speech annotations such as [Music].

    Args:
        text: Subtitle text or ASR output.

    Returns:
        The whitespace-separated words. A masked word is `CENSORED_WORD`, followed by its punctuation.
    """
    text = _CENSORED_WORD_PATTERN.sub(f" {CENSORED_WORD}", remove_invisible_characters(text))
    return _NON_SPEECH_PATTERN.sub(" ", text).split()


def remove_invisible_characters(text: str) -> str:
    """Removes ANSI color codes, control characters, direction marks and zero-width spaces.

    Args:
        text: Any text.

    Returns:
        The text without those characters. Whitespace is preserved.
    """
    return _INVISIBLE_CHARACTER_PATTERN.sub("", text)


def normalize_speaker_name(name: str | None) -> str | None:
    """Converts a speaker name from a file to one line of at most `MAX_SPEAKER_NAME_CHARACTERS` characters.

    Args:
        name: The untrusted name.

    Returns:
        The printable name, or None if it is empty.
    """
    printable_name = "".join(filter(str.isprintable, " ".join((name or "").split())))
    return printable_name[:MAX_SPEAKER_NAME_CHARACTERS].strip() or None


def parse_timestamp(timestamp: str) -> float:
    """Converts a timestamp to seconds.

    Args:
        timestamp: `[[HOURS:]MINUTES:]SECONDS`, with a period or a comma as the decimal separator.

    Returns:
        The time in seconds.

    Raises:
        ValueError: If a field is not a number.
    """
    seconds = 0.0
    for field in timestamp.replace(",", ".").split(":"):
        seconds = seconds * 60 + float(field)
    return seconds


def parse_cue_payload(payload: str, start: float, end: float, speaker: str | None = None) -> Cue:
    """Removes HTML-style tags, ASS override tags and ruby annotations from the text of a cue.

    Args:
        payload: The text with its markup.
        start: Start time in seconds.
        end: End time in seconds.
        speaker: The speaker of the text outside WebVTT voice spans (`<v Name>`).

    Returns:
        The cue, with the speaker of each line.
    """
    tokens = _MARKUP_PATTERN.split(payload)  # Text and tags alternate.
    spans = [(speaker, [tokens[0]])]
    is_ruby_annotation = False
    for tag, text in zip(tokens[1::2], tokens[2::2], strict=True):
        match = _TAG_PATTERN.match(tag)
        tag_name, annotation = (match[1].lower(), match[2]) if match else ("", "")
        if tag_name in ("rt", "rp", "/rt", "/rp", "/ruby"):
            is_ruby_annotation = not tag_name.startswith("/")
        elif tag_name in ("v", "/v"):
            spans.append((normalize_speaker_name(html.unescape(annotation)) or speaker, []))
        if not is_ruby_annotation:
            spans[-1][1].append(f"\n{text}" if tag_name == "br" else text)
    lines = []
    for span_speaker, fragments in spans:
        text = remove_invisible_characters(html.unescape("".join(fragments))).replace(r"\h", " ")
        lines += [CueLine(line.strip(), span_speaker) for line in _LINE_BREAK_PATTERN.split(text) if line.strip()]
    return Cue(lines, start, end, has_markup=len(tokens) > 1)


def describe_skipped_entries(name: str, locations: Sequence[str]) -> str:
    """Formats the note for the entries of a file that have no valid time range.

    Args:
        name: The file name.
        locations: The location of each entry, such as "line 6". Must not be empty.

    Returns:
        A message with the first location and the number of other entries.
    """
    if len(locations) == 1:
        return f"{locations[0]} of {name} has no valid time range, and was skipped"
    return f"{locations[0]} and {len(locations) - 1} more of {name} have no valid time range, and were skipped"
