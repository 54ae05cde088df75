"""Parser for TTML and DFXP subtitles, for which FFmpeg has no demuxer."""

import html
import math
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from hf_msa.common.errors import MediaError
from hf_msa.media.speaker_labels import convert_subtitle_cues
from hf_msa.media.subtitles import Cue, ParsedTranscript, normalize_speaker_name, parse_cue_payload, parse_timestamp

_OFFSET_TIME_PATTERN = re.compile(r"([\d.]++)(h|ms|m|s|f|t)")
_WHITESPACE_PATTERN = re.compile(r"\s+")


def parse_ttml(path: Path, text: str) -> ParsedTranscript:
    """Parses TTML. Each paragraph is a cue, and its `ttm:agent` is the speaker.

    Args:
        path: Path of the file, for error messages.
        text: Contents of the file.

    Returns:
        The transcript.

    Raises:
        MediaError: If the file is not well-formed TTML.
    """
    try:
        document = _Document(ElementTree.fromstring(text.lstrip()))
        if document.root.tag != "tt":
            raise MediaError(path, "the root element is not <tt>")
        cues = list(document.iterate_cues(document.root, 0, math.inf, None))
    except MediaError:
        raise
    except (ElementTree.ParseError, ValueError, ZeroDivisionError, RecursionError) as error:
        raise MediaError(path, f"invalid TTML ({str(error)[:100]})") from None
    return ParsedTranscript(convert_subtitle_cues(cues), skipped=document.skipped)


class _Document:
    def __init__(self, root: ElementTree.Element) -> None:
        for element in root.iter():  # The namespaces differ between versions of the standard.
            element.tag = element.tag.rpartition("}")[2]
            element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
        self.root = root
        self.skipped: list[str] = []
        self._paragraph_count = 0
        self._agent_names = {agent.get("id"): agent.findtext("name") for agent in root.iter("agent")}
        numerator, denominator = map(float, root.get("frameRateMultiplier", "1 1").split())
        frame_rate = float(root.get("frameRate", 30)) * numerator / denominator
        tick_rate = float(root.get("tickRate", frame_rate if root.get("frameRate") else 1))
        self._seconds_by_unit = {"h": 3600, "m": 60, "s": 1, "ms": 0.001, "f": 1 / frame_rate, "t": 1 / tick_rate}

    def iterate_cues(self, element: ElementTree.Element, start: float, end: float, agent: str | None) -> Iterator[Cue]:
        """Yields the paragraphs under `element`. `start`, `end` and `agent` are inherited from its parent."""
        self._paragraph_count += element.tag == "p"
        agent = element.get("agent", agent)
        try:
            start, end = self._resolve_times(element, start, end)
        except ValueError:
            if element.tag != "p":
                raise
            self.skipped.append(f"paragraph {self._paragraph_count}")
            return
        if element.tag != "p":
            for child in element:
                yield from self.iterate_cues(child, start, end, agent)
        elif element.get("begin") is None and element.find("span[@begin]") is not None:
            for span in element.iterfind("span"):
                yield self._build_cue(span, *self._resolve_times(span, start, end), span.get("agent", agent))
        else:
            yield self._build_cue(element, start, end, agent)

    def _build_cue(self, element: ElementTree.Element, start: float, end: float, agent: str | None) -> Cue:
        speaker = normalize_speaker_name(self._agent_names.get(agent) or agent)
        return parse_cue_payload("".join(_iterate_text(element)), start, end, speaker)

    def _resolve_times(self, element: ElementTree.Element, offset: float, end: float) -> tuple[float, float]:
        start = offset + self._parse_time(element.get("begin", "0"))
        if expression := element.get("end"):
            end = offset + self._parse_time(expression)
        elif expression := element.get("dur"):
            end = start + self._parse_time(expression)
        if not (0 <= start <= end and math.isfinite(start)):
            raise ValueError(f"invalid time range from {start:g} s to {end:g} s")
        return start, end

    def _parse_time(self, expression: str) -> float:
        if match := _OFFSET_TIME_PATTERN.fullmatch(expression.strip()):
            return float(match[1]) * self._seconds_by_unit[match[2]]
        if expression.count(":") == 3:
            clock_time, _, frames = expression.rpartition(":")
            return parse_timestamp(clock_time) + float(frames) * self._seconds_by_unit["f"]
        return parse_timestamp(expression)


def _iterate_text(element: ElementTree.Element) -> Iterator[str]:
    """Yields the text of `element` as a cue payload, without ruby annotations and metadata."""
    yield "\n" if element.tag == "br" else _escape_text(element.text)
    for child in element:
        if child.tag in ("span", "br") and child.get("ruby") not in ("text", "textContainer", "delimiter"):
            yield from _iterate_text(child)
        yield _escape_text(child.tail)


def _escape_text(text: str | None) -> str:
    return html.escape(_WHITESPACE_PATTERN.sub(" ", text or ""))
