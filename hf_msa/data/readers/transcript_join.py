"""Join between clips without text and the rows of a label table. Each match is verified by comparing labels."""

from collections import defaultdict

from hf_msa.common.errors import InputError
from hf_msa.data.parsing import format_examples
from hf_msa.data.readers.table import build_clip_records
from hf_msa.data.records import ClipRecord
from hf_msa.data.tables.table import Table

LABEL_MATCH_TOLERANCE = 0.01
MAX_UNMATCHED_CLIP_PERCENT = 5


def add_transcripts(clips: list[ClipRecord], table: Table) -> list[str]:
    """Sets the text of each clip, and the clip_id of clips that are identified only by a time range.

    Args:
        clips: The clips, which are modified in place.
        table: The label table.

    Returns:
        Notes for the conversion summary.

    Raises:
        InputError: If the table has duplicate ids or does not match the clips.
    """
    table.require_columns("video_id", "text")
    records = build_clip_records(table)
    if all(clip.span for clip in clips):
        table.require_columns("label")
        return _join_by_order(clips, records, table.path.name)
    _join_by_id(clips, records, table.path.name)
    return []


def _has_same_label(clip: ClipRecord, record: ClipRecord) -> bool:
    return clip.label is None or record.label is None or abs(clip.label - record.label) < LABEL_MATCH_TOLERANCE


def _join_by_id(clips: list[ClipRecord], records: list[ClipRecord], table_name: str) -> None:
    records_by_id: dict[tuple[str, str], ClipRecord] = {}
    for record in records:
        if (record.video_id, record.clip_id) in records_by_id:
            raise InputError(f"{record.location}: duplicate id {record.id!r}")
        records_by_id[record.video_id, record.clip_id] = record
    for clip in clips:
        match = records_by_id.get((clip.video_id, clip.clip_id))
        if match is None:
            raise InputError(f"{clip.location}: {table_name} has no row for {clip.id!r}")
        if not _has_same_label(clip, match):
            raise InputError(f"{clip.location}: label {clip.label:g} differs from {match.label:g} at {match.location}")
        clip.text = match.text
        clip.span = None


def _join_by_order(clips: list[ClipRecord], records: list[ClipRecord], table_name: str) -> list[str]:
    """Joins MOSEI clips, which the pickle identifies by time range and label.csv numbers in chronological order."""
    clips_by_video = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: clip.span or ()):
        clips_by_video[clip.video_id].append(clip)
    records_by_video = defaultdict(list)
    for record in sorted(records, key=lambda record: (len(record.clip_id), record.clip_id)):
        records_by_video[record.video_id].append(record)

    unmatched_ids = []
    for video_id, video_clips in clips_by_video.items():
        # The pickle omits some clips. A match is unambiguous if the forward and backward passes agree.
        video_records = records_by_video[video_id]
        forward_matches = _match_subsequence(video_clips, video_records)
        backward_matches = _match_subsequence(video_clips[::-1], video_records[::-1])[::-1]
        for clip, forward_match, backward_match in zip(video_clips, forward_matches, backward_matches, strict=True):
            if forward_match is not None and forward_match is backward_match:
                clip.text = forward_match.text
                clip.clip_id = forward_match.clip_id
            else:
                unmatched_ids.append(clip.id)
    if not unmatched_ids:
        return []
    examples = format_examples(unmatched_ids)
    if len(unmatched_ids) > len(clips) * MAX_UNMATCHED_CLIP_PERCENT // 100:
        raise InputError(f"{table_name}: cannot match these clips to rows by order and label: {examples}")
    return [f"{len(unmatched_ids)} clips have no text because no row matches them unambiguously: {examples}."]


def _match_subsequence(clips: list[ClipRecord], records: list[ClipRecord]) -> list[ClipRecord | None]:
    """Greedily matches each clip to the next record with the same label. All results are None if any clip fails."""
    remaining_records = iter(records)
    matches = [next((record for record in remaining_records if _has_same_label(clip, record)), None) for clip in clips]
    return matches if all(matches) else [None] * len(clips)
