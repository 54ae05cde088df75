"""Mapping from a table's column names to the canonical column names."""

import re
from typing import Any

from hf_msa.common.errors import InputError
from hf_msa.common.features import get_column_modality
from hf_msa.data.options import LabelSelection
from hf_msa.data.parsing import format_examples
from hf_msa.data.tables.cells import is_number
from hf_msa.media.formats import has_media_suffix

MILLISECOND_SUFFIXES = ("_ms", "ms", "_(ms)", "(ms)", "_[ms]", "_msec", "_millis", "_milliseconds")
_SECOND_SUFFIXES = ("", "_s", "_(s)", "(s)", "_[s]", "_sec", "_seconds", "_(seconds)")


def _build_time_aliases(canonical_name: str, synonym: str) -> tuple[str, ...]:
    stems = [f"{word}{suffix}" for word in (canonical_name, synonym) for suffix in ("", "_time", "time")]
    names = [f"{stem}{unit}" for stem in stems for unit in (*_SECOND_SUFFIXES, *MILLISECOND_SUFFIXES)]
    return tuple(name for name in names if name != canonical_name)


# The keys are the canonical names. An alias is used only if the table has no column with the canonical name.
COLUMN_ALIASES = {
    "id": (),
    "video_id": ("video", "videoid"),
    "clip_id": ("clip", "clipid", "segment_id"),
    "text": ("raw_text", "transcript", "sentence", "utterance"),
    "label": ("labels", "sentiment", "score", "rating", "stars"),
    "split": ("mode",),
    "speaker": ("speaker_id", "speakerid", "speaker_name"),
    "start": _build_time_aliases("start", "begin"),
    "end": _build_time_aliases("end", "stop"),
    "media": ("media_path", "video_path", "audio_path", "path", "file", "filename", "file_name", "video", "audio"),
    "audio_features": ("audio",),
    "vision_features": ("vision",),
}
# These names identify the header of a clip table. Speaker columns are excluded, because a workbook may have a
# separate sheet that lists the speakers.
KNOWN_COLUMN_NAMES = {
    name for column, aliases in COLUMN_ALIASES.items() if column != "speaker" for name in (column, *aliases)
}
_FEATURE_FILE_SUFFIXES = (".npy", ".mat", ".csv", ".tsv", ".txt", ".arff")
# MELD's id columns are used only if both are present.
DIALOGUE_COLUMNS = {"video_id": "dialogue_id", "clip_id": "utterance_id"}


def normalize_column_name(name: str) -> str:
    """Normalizes a column name for comparison.

    Args:
        name: The name in the header.

    Returns:
        The stripped, lowercase name, with each run of whitespace and hyphens replaced by an underscore.
    """
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def resolve_columns(
    names: list[str], records: list[dict[str, Any]], infer_label: bool, require_label: bool
) -> dict[str, str]:
    """Matches a table's columns to the canonical columns.

    Args:
        names: The normalized column names of the table.
        records: The rows, which are inspected to detect columns of media paths.
        infer_label: Whether to look for a label column.
        require_label: Whether an ambiguous label column is an error. If False, it is omitted.

    Returns:
        A mapping from canonical names to names in `names`.

    Raises:
        InputError: If multiple aliases of one column are present.
    """
    media_columns = _find_media_columns(names, records)
    column_mapping = {}
    for column, aliases in COLUMN_ALIASES.items():
        # Names such as `path`, `video` and `audio` are aliases of `media` if and only if they contain media paths.
        if column in names:
            matches = [column]
        elif column == "media":
            matches = [alias for alias in aliases if alias in media_columns]
        else:
            matches = [alias for alias in aliases if alias in names and alias not in media_columns]
        if column == "label" and (not infer_label or (len(matches) > 1 and not require_label)):
            continue
        # Multiple aliases of these columns are redundant: a time in two units, or a speaker's id and name.
        if len(matches) > 1 and column not in ("start", "end", "speaker"):
            hint = ", or select one with --label_column" if column == "label" else ""
            raise InputError(f"ambiguous {column} columns: {format_examples(matches)}; rename one to {column}{hint}")
        if matches:
            column_mapping[column] = matches[0]
    for name in names:
        if name not in COLUMN_ALIASES and get_column_modality(name) and _has_feature_cell(name, records):
            column_mapping[name] = name
    if "video_id" not in column_mapping and set(DIALOGUE_COLUMNS.values()) <= set(names):
        column_mapping |= DIALOGUE_COLUMNS
        if "episode" in names:
            # The timestamps are relative to the episode and do not always follow the order of the dialogue.
            column_mapping.pop("start", None)
            column_mapping.pop("end", None)
    return column_mapping


def find_label_columns(names: list[str], selection: LabelSelection) -> list[str] | None:
    """Finds the requested label columns in a table.

    Args:
        names: The normalized column names of the table.
        selection: The labels to read.

    Returns:
        The normalized names of `selection.columns`, or None if none is requested or any is missing.

    Raises:
        InputError: If a column that the user requested is missing, or a column is requested twice.
    """
    if not selection.columns:
        return None
    missing_columns = [name for name in selection.columns if normalize_column_name(name) not in names]
    if missing_columns and selection.is_explicit:
        raise InputError(
            f"no column {missing_columns[0]!r} for --label_column; available columns: {format_examples(names, 20)}"
        )
    label_columns = [normalize_column_name(name) for name in selection.columns]
    if len(set(label_columns)) < len(label_columns):
        raise InputError(f"--label_column contains duplicate names: {' '.join(selection.columns)}")
    return None if missing_columns else label_columns


def _has_feature_cell(name: str, records: list[dict[str, Any]]) -> bool:
    """Distinguishes arrays and feature files from a text column with a name such as `product_features`."""
    cell = next((record[name] for record in records if record.get(name)), "")
    if isinstance(cell, str):
        return cell.lower().endswith(_FEATURE_FILE_SUFFIXES)
    while isinstance(cell, list) and cell:
        cell = cell[0]
    return cell is None or isinstance(cell, float) or is_number(str(cell))


def _find_media_columns(names: list[str], records: list[dict[str, Any]]) -> set[str]:
    """Returns the aliases of `media` that contain at least one media path."""
    if "media" in names:
        return set()
    media_columns = {
        alias
        for alias in COLUMN_ALIASES["media"]
        if alias in names and any(has_media_suffix(record.get(alias)) for record in records)
    }
    if len(media_columns) > 1:
        media_columns.discard("video")  # If another column has the media paths, `video` is the video id.
    return media_columns
