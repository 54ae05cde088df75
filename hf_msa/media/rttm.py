"""Reader for RTTM files, in which diarization tools store speaker turns."""

import math
from collections import defaultdict
from pathlib import Path

from hf_msa.common.errors import MediaError
from hf_msa.media.corpus_transcripts import select_recording
from hf_msa.media.decoding import MediaFile
from hf_msa.media.subtitles import TimedText, describe_skipped_entries, normalize_speaker_name, parse_timestamp
from hf_msa.media.transcripts import describe_unused_file, find_rttm_file, read_sidecar_text

_EXAMPLE_LINE = "SPEAKER call 1 0.50 2.25 <NA> <NA> agent <NA> <NA>"


def read_speaker_turns(media: MediaFile) -> list[TimedText]:
    """Reads the sidecar `NAME.rttm`. If it has several file ids, the one that matches `NAME` is used.

    Args:
        media: The open file. An unreadable RTTM file and skipped turns are reported in its `notes`.

    Returns:
        The turns, with empty text, sorted by start time and clamped to the duration. Turns can overlap. The list is
        empty if there is no readable file.
    """
    try:
        path = find_rttm_file(media.path)
        if path is None:
            return []
        turns, skipped = _parse_rttm(path, read_sidecar_text(path))
    except MediaError as error:
        media.add_note(describe_unused_file(error))
        return []
    if skipped:
        media.add_note(describe_skipped_entries(path.name, skipped))
    kept_turns = [turn._replace(end=min(turn.end, media.duration)) for turn in turns if turn.start < media.duration]
    if dropped_count := len(turns) - len(kept_turns):
        media.add_note(f"{dropped_count} of {len(turns)} turns in {path.name} lie past the end of the media")
    return kept_turns


def _parse_rttm(path: Path, text: str) -> tuple[list[TimedText], list[str]]:
    """Returns the turns and the locations of the invalid SPEAKER lines. Comments and other record types are ignored."""
    turns_by_id = defaultdict(list)
    skipped = []
    for line_number, line in enumerate(text.splitlines(), start=1):
        fields = line.replace("\ufeff", "").split()
        if not fields or fields[0].upper() != "SPEAKER":
            continue
        try:
            file_id, turn = _parse_speaker_record(fields)
        except ValueError:
            skipped.append(f"line {line_number}")
            continue
        turns_by_id[file_id].append(turn)
    if text.strip() and not turns_by_id:
        raise MediaError(path, f"no valid SPEAKER line found; expected a line such as {_EXAMPLE_LINE}")
    return [turn for turn in select_recording(path, turns_by_id) if turn.end > turn.start], skipped


def _parse_speaker_record(fields: list[str]) -> tuple[str, TimedText]:
    """Parses `SPEAKER FILE CHANNEL START DURATION <NA> <NA> NAME [<NA> [<NA>]]`. FILE and NAME can contain spaces."""
    # The two empty fields after DURATION locate the other fields.
    index = next((index for index in range(5, len(fields) - 2) if fields[index : index + 2] == ["<NA>", "<NA>"]), 5)
    start, duration, _, _, name, *extra_fields = fields[index - 2 :]
    start_seconds, duration_seconds = parse_timestamp(start), parse_timestamp(duration)
    end_seconds = start_seconds + duration_seconds
    if not (math.isfinite(end_seconds) and duration_seconds >= 0):
        raise ValueError(f"invalid start {start!r} or duration {duration!r}")
    speaker = None if name == "<NA>" else normalize_speaker_name(" ".join([name, *extra_fields[:-2]]))
    return " ".join(fields[1 : index - 3]), TimedText("", max(start_seconds, 0.0), round(end_seconds, 6), speaker)
