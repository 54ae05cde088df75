"""Reader for MulT and MultiBench pickles, which are left-padded and store no lengths or transcripts."""

from pathlib import Path

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.common.features import NONVERBAL_MODALITIES
from hf_msa.data.feature_validation import strip_left_padding
from hf_msa.data.options import SourceOptions
from hf_msa.data.parsing import add_error_location, parse_clip_id, parse_label, parse_number, parse_text
from hf_msa.data.readers.split_dict import SplitRow, iterate_rows
from hf_msa.data.readers.transcript_join import add_transcripts
from hf_msa.data.records import ClipRecord, ParsedSource
from hf_msa.data.tables.table import Table


def read_mult(path: Path, splits: dict[str, dict], label_table: Table | None, options: SourceOptions) -> ParsedSource:
    """Parses a MulT pickle and joins it with the transcripts in a label table.

    Args:
        path: The pickle file, for error messages.
        splits: The columns of each split.
        label_table: The table that provides the transcripts.
        options: The source options. `feature_rows="frames"` disables the detection of word alignment.

    Returns:
        The parsed source, with the padding removed.

    Raises:
        InputError: If the pickle is malformed, or `label_table` is None or does not match it.
    """
    rows = list(iterate_rows(path, splits, ["id", "labels"], [*NONVERBAL_MODALITIES, "text"]))
    if label_table is None:
        raise InputError(f"{path}: a MulT pickle has no transcripts; pass its label.csv with --label_table")
    label_table.require_columns("video_id")
    video_ids = {str(row["video_id"]) for row in label_table.rows.values()}
    clips = [_parse_clip(row, video_ids) for row in rows]
    parsed = ParsedSource("MulT pickle", clips, notes=add_transcripts(clips, label_table))
    if options.feature_rows != "frames":
        frame_counts = [_count_aligned_frames(row) for row in rows]
        if None not in frame_counts:
            parsed.set_alignment(
                frame_count == len(clip.text.split()) for frame_count, clip in zip(frame_counts, clips, strict=True)
            )
    for clip in clips:
        for modality, frames in clip.features.items():
            first_word_index = len(frames) - len(clip.text.split())
            clip.features[modality] = frames[first_word_index:] if parsed.aligned else strip_left_padding(frames)
    return parsed


def _parse_clip(row: SplitRow, video_ids: set[str]) -> ClipRecord:
    with add_error_location(row.location):
        id_fields = np.ravel(np.asarray(row.cells["id"], dtype=object)).tolist()
        name = parse_text(id_fields[0] if id_fields else None)
        video_id, clip_id = parse_clip_id(name)
        span = None
        # MOSEI ids have the form (video_id, start, end).
        if len(id_fields) == 3 and (name in video_ids or video_id not in video_ids):
            span = (parse_number(id_fields[1], "start"), parse_number(id_fields[2], "end"))
            video_id = name
            clip_id = f"{span[0]:g}-{span[1]:g}s"
        label = parse_label(row.cells["labels"])
        return ClipRecord(row.location, row.split, video_id, clip_id, "", label, row.parse_features(), span)


def _count_aligned_frames(row: SplitRow) -> int | None:
    """Returns the unpadded length, or None unless the word vectors and features have the same padded length."""
    with add_error_location(row.location):
        arrays = [row.parse_frames(key) for key in ("text", *NONVERBAL_MODALITIES) if key in row.cells]
    if "text" not in row.cells or len({len(frames) for frames in arrays}) > 1:
        return None
    return max(len(strip_left_padding(frames)) for frames in arrays)
