"""Parser for the line-based transcripts of CMU-MOSEI and IEMOCAP."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from hf_msa.common.errors import MediaError
from hf_msa.media.subtitles import ParsedTranscript, TimedText, extract_spoken_words

_SECONDS_REGEX = r"-?\d{1,6}(?:\.\d++)?"
_LINE_PATTERNS = (
    # A YouTube id can contain and end with underscores.
    re.compile(
        rf"(?P<id>.{{1,200}}?)___\d{{1,6}}___(?P<start>{_SECONDS_REGEX})___(?P<end>{_SECONDS_REGEX})___(?P<text>.*)"
    ),
    re.compile(
        r"(?P<id>Ses\d\d\w{1,60})_(?P<speaker>[FM])[\dX]{3,4}\s++"
        rf"\[(?P<start>{_SECONDS_REGEX})-(?P<end>{_SECONDS_REGEX})\]:(?P<text>.*)"
    ),
)


def parse_corpus_lines(path: Path, lines: list[str]) -> ParsedTranscript | None:
    """Parses `VIDEO___CLIP___START___END___TEXT` or `Ses01F_impro01_F000 [START-END]: TEXT` lines.

    Args:
        path: Path of the file. Its name selects the recording if the file has several.
        lines: The stripped lines of the file.

    Returns:
        The transcript, or None if fewer than half of the lines have either format.

    Raises:
        MediaError: If the file has several recordings and none matches its name.
    """
    matches = {
        index: _LINE_PATTERNS[0].match(line) or _LINE_PATTERNS[1].match(line)
        for index, line in enumerate(lines)
        if line
    }
    if sum(map(bool, matches.values())) < max(1, len(matches) / 2):
        return None
    cues_by_id = defaultdict(list)
    skipped = []
    for index, match in matches.items():
        # MOSEI has start times slightly below zero.
        if not match or (start := max(0.0, float(match["start"]))) > (end := float(match["end"])):
            skipped.append(f"line {index + 1}")
            continue
        text = " ".join(extract_spoken_words(match["text"]))
        cues_by_id[match["id"]].append(TimedText(text, start, end, match.groupdict().get("speaker")))
    return ParsedTranscript([cue for cue in select_recording(path, cues_by_id) if cue.text], skipped=skipped)


def select_recording(path: Path, entries_by_id: Mapping[str, list[TimedText]]) -> list[TimedText]:
    """Selects the entries of one recording from a sidecar file that can describe several.

    Args:
        path: Path of the sidecar file.
        entries_by_id: The entries of each recording id in the file.

    Returns:
        The entries of the only id, or of the id that matches the file name, sorted by start time.

    Raises:
        MediaError: If there are several ids and none matches.
    """
    ids = list(entries_by_id)
    if len(ids) > 1:
        stem = _normalize_id(path.stem)
        # An id can be a path, with either separator. A sidecar name can have a language tag.
        ids = (
            [name for name in ids if name == path.stem]
            or [name for name in ids if stem in map(_normalize_id, (name, PureWindowsPath(name).stem))]
            or [name for name in ids if _normalize_id(name) == stem.rpartition(".")[0]]
        )
        if not ids:
            raise MediaError(path, f"none of its {len(entries_by_id)} file ids is {path.stem!r}")
    return sorted(entries_by_id[ids[0]], key=lambda entry: entry.start) if ids else []


def _normalize_id(name: str) -> str:
    return name.replace(" ", "_").casefold()
