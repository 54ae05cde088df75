"""Reader for clip tables, such as MMSA's label.csv, with optional inline features or feature file paths."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.common.features import get_column_modality, sort_modalities
from hf_msa.common.paths import is_file
from hf_msa.data.feature_validation import to_frame_array
from hf_msa.data.options import SourceOptions
from hf_msa.data.parsing import add_error_location, format_examples, parse_clip_id, parse_split_name, parse_text
from hf_msa.data.readers.feature_files import FeatureFile, read_feature_file
from hf_msa.data.records import ClipRecord, ParsedSource
from hf_msa.data.schema import METADATA_PREFIX, STANDARD_COLUMNS
from hf_msa.data.tables.cells import parse_seconds_cell
from hf_msa.data.tables.columns import normalize_column_name
from hf_msa.data.tables.table import Table

# An id such as `talk_7` is parsed as a video id and a clip number, unless its prefix is generic, as in `row_7`.
_GENERIC_ID_PREFIX_PATTERN = re.compile(
    r"(\w+/)?(r|row|id|idx|uid|no|item|entry|record|line|sample|ex|example|data|doc|file|clip|seg|segment|utt|utterance"
    r"|s|sent|sentence|text|rev|review|post|tweet|comment|msg|message|vid|video|audio|train|dev|val|valid|test)",
    re.IGNORECASE,
)


def read_clip_table(table: Table, options: SourceOptions) -> ParsedSource:
    """Reads a table of text and precomputed features.

    Args:
        table: The clip table.
        options: The source options. `feature_rows="words"` declares the features word-aligned.

    Returns:
        The parsed source, whose feature files are read lazily.

    Raises:
        InputError: If the table has neither text nor features, or a row is invalid.
    """
    has_features = bool(get_feature_modalities(table))
    if not has_features:
        table.require_columns("text")
    parsed = parse_table_source(table, options)
    parsed.aligned = has_features and options.feature_rows == "words"
    return add_features(parsed, table)


def needs_automatic_split(table: Table, options: SourceOptions) -> bool:
    """Checks whether the rows must be assigned to splits automatically.

    Args:
        table: The clip table.
        options: The source options.

    Returns:
        True if the table has labels but no split column, and `options.single_split` is not set.
    """
    return "label" in table.columns and "split" not in table.columns and not options.single_split


def get_feature_modalities(table: Table) -> list[str]:
    """Lists the modalities that have precomputed features.

    Args:
        table: The clip table.

    Returns:
        The modalities whose `<modality>_features` column is not empty.
    """
    return sort_modalities(filter(None, map(get_column_modality, table.columns)))


def parse_table_source(table: Table, options: SourceOptions) -> ParsedSource:
    """Parses the rows and metadata of a table, excluding the features.

    Args:
        table: The clip table.
        options: The source options.

    Returns:
        The parsed source. Unlabeled clips without a split are assigned to the test split.
    """
    clips = build_clip_records(table)
    notes = list(table.notes)
    has_speakers = "speaker" in table.columns
    metadata_columns = _add_metadata(clips, table, options.metadata_columns or ())
    if ignored_columns := [name for name in table.unused_columns if name not in metadata_columns]:
        notes.append(f"Ignored columns: {format_examples(ignored_columns, 10)}.")
    if needs_automatic_split(table, options):
        if has_speakers:
            grouping = "speaker"
        elif clips[0].has_video:
            grouping = "video"
        else:
            grouping = "content (add a speaker column if some clips share a speaker)"
        notes.append(f"The table has no split column, so training splits it about 80/10/10 by {grouping}.")
    elif "split" not in table.columns:
        clips = [replace(clip, split="test") for clip in clips]
    is_labeled = any(clip.label is not None for clip in clips)
    parsed = ParsedSource("table", clips, notes=notes, has_labels=is_labeled, labels=table.labels)
    return replace(parsed, has_speakers=has_speakers, metadata_columns=metadata_columns)


def _add_metadata(clips: list[ClipRecord], table: Table, requested_names: Iterable[str]) -> list[str]:
    """Copies the requested columns to `clips`, unless every dataset has them. Returns their normalized names."""
    names = [
        name for name in dict.fromkeys(map(normalize_column_name, requested_names)) if name not in STANDARD_COLUMNS
    ]
    source_names = {name for row in table.source_rows.values() for name in row} if names else set()
    for name in names:
        source_name = name if name in source_names else METADATA_PREFIX + name  # `load_data` adds this prefix.
        if source_name not in source_names:
            raise InputError(
                f"{table.path}: no column {name!r}; available columns: {format_examples(source_names, 20)}"
            )
        for clip in clips:
            clip.metadata[name] = str(table.source_rows[clip.location].get(source_name, "")) or None
    return names


def build_clip_records(table: Table) -> list[ClipRecord]:
    """Builds a record without features for each row.

    Args:
        table: The clip table.

    Returns:
        The records in row order. Clips without a clip_id are numbered from 1 within their video.

    Raises:
        InputError: If an id, split or timestamp is invalid.
    """
    clip_counts: Counter[str] = Counter()
    clips = []
    for row_number, (location, row) in enumerate(table.rows.items(), start=1):
        with add_error_location(location):
            explicit_id, video_id, clip_id = (_parse_id_cell(table, row, key) for key in ("id", "video_id", "clip_id"))
            if not video_id:
                inferred_ids = _infer_video_and_clip_ids(explicit_id, bool(row.get("media")))
                if inferred_ids:
                    video_id, clip_id = inferred_ids
                elif row.get("media"):
                    # Use the path as the video id, so that all clips of a media file are in the same split.
                    video_id = _convert_path_to_video_id(parse_text(row["media"]))
            has_video = bool(video_id)
            if not has_video:
                explicit_id = explicit_id or clip_id or str(row_number)
                video_id = explicit_id
            clip_counts[video_id] += 1
            clip_id = clip_id or str(clip_counts[video_id])
            split = parse_split_name(parse_text(row["split"])) if "split" in table.columns else ""
            clip = ClipRecord(location, split, video_id, clip_id, parse_text(row.get("text", "")))
            clip.explicit_id = explicit_id or None
            clip.has_video = has_video
            clip.speaker = str(row.get("speaker") or "").strip() or None
            clip.label = row["label"] if "label" in table.columns else None
            clip.span = _parse_span(table, row)
        clips.append(clip)
    return clips


def get_feature_paths(table: Table) -> list[Path]:
    """Lists the feature files that a table references.

    Args:
        table: The clip table.

    Returns:
        The paths in row order.

    Raises:
        InputError: If a file does not exist.
    """
    paths = []
    modalities = get_feature_modalities(table)
    for location, row in table.rows.items():
        for modality in modalities:
            cell = row.get(f"{modality}_features")
            if cell and isinstance(cell, str):
                path = table.resolve_path(cell)
                if not is_file(path):
                    raise InputError(f"{location}: feature file {str(path)!r} does not exist")
                paths.append(path)
    return paths


def add_features(parsed: ParsedSource, table: Table) -> ParsedSource:
    """Attaches the table's precomputed features, which are loaded as the clips are iterated.

    Args:
        parsed: The parsed source, which is modified in place.
        table: The table that `parsed` was built from.

    Returns:
        `parsed`.
    """
    first_features = {
        modality: _load_first_features(table, f"{modality}_features") for modality in get_feature_modalities(table)
    }
    parsed.kinds |= {modality: features.feature_type for modality, features in first_features.items()}
    parsed.clips = _load_clip_features(table, parsed.clips, first_features, parsed.aligned)
    return parsed


def _infer_video_and_clip_ids(explicit_id: str, has_media: bool) -> tuple[str, str] | None:
    """Parses `explicit_id` independently of other rows, so that adding a row cannot change this row's split."""
    video_id, clip_id = parse_clip_id(explicit_id)
    if video_id == explicit_id:
        return None
    if "$_$" not in explicit_id and (has_media or _GENERIC_ID_PREFIX_PATTERN.fullmatch(video_id)):
        return None
    return video_id, clip_id


def _parse_id_cell(table: Table, row: dict[str, Any], column: str) -> str:
    if column in table.columns and not row[column]:
        raise InputError(f"{column} is empty")
    if row.get(column) == "#NAME?":
        raise InputError(f"{column} is #NAME?; a spreadsheet program parsed an id that starts with '-' as a formula")
    return parse_text(row.get(column, ""))


def _parse_span(table: Table, row: dict[str, Any]) -> tuple[float | None, float | None] | None:
    if "media" in table.columns:
        # An empty start or end refers to the start or end of the media file.
        start = parse_seconds_cell(row["start"], "start") if row.get("start") else None
        end = parse_seconds_cell(row["end"], "end") if row.get("end") else None
        return (start, end) if table.columns & {"start", "end"} else None
    if {"start", "end"} <= table.columns:
        return parse_seconds_cell(row["start"], "start"), parse_seconds_cell(row["end"], "end")
    return None


def _convert_path_to_video_id(cell: str) -> str:
    """Shortens an absolute path to its last two components, because ids are published with the dataset."""
    path = PurePosixPath(cell.replace("\\", "/"))
    if path.is_absolute() or ":" in cell:
        return "/".join(path.parts[-2:]).lstrip("/")
    return str(path)


def _load_feature_cell(table: Table, cell: object) -> FeatureFile:
    """Loads features from a cell that contains either a file path or a nested list."""
    if isinstance(cell, str):
        return read_feature_file(table.resolve_path(cell))
    try:
        values = np.array(cell, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"inline features must be a rectangular array of numbers, got {cell!r:.60}") from None
    return FeatureFile(to_frame_array(values))


def _load_first_features(table: Table, column: str) -> FeatureFile:
    location, cell = next((location, row[column]) for location, row in table.rows.items() if row[column])
    with add_error_location(location):
        return _load_feature_cell(table, cell)


def _load_clip_features(
    table: Table, clips: Iterable[ClipRecord], first_features: dict[str, FeatureFile], aligned: bool
) -> Iterator[ClipRecord]:
    """Yields copies of `clips` with features, so that `clips` does not retain every loaded array in memory."""
    for clip in clips:
        features = dict(clip.features)
        for modality, expected in first_features.items():
            cell = table.rows[clip.location][f"{modality}_features"]
            with add_error_location(clip.location):
                actual = _load_feature_cell(table, cell) if cell else expected._replace(frames=expected.frames[:0])
                if actual.feature_type != expected.feature_type or actual.column_names != expected.column_names:
                    raise InputError(
                        f"{modality} feature columns differ from the first file in type, name or order: "
                        f"expected {expected.feature_type} {expected.column_names!r:.80}, "
                        f"got {actual.feature_type} {actual.column_names!r:.80}"
                    )
                if aligned:
                    _check_word_alignment(actual.frames, clip.text, modality)
            features[modality] = actual.frames
        yield replace(clip, features=dict(sorted(features.items())))


def _check_word_alignment(frames: np.ndarray, text: str, modality: str) -> None:
    word_count = len(text.split())
    if len(frames) not in (0, word_count):
        raise InputError(f"expected one {modality} frame per word, got {len(frames)} frames for {word_count} words")
