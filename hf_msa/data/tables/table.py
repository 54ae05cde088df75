"""Loading of a clip table with canonical column names, from one file or from one file per split."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from hf_msa.common.errors import InputError
from hf_msa.common.features import get_column_modality
from hf_msa.data.options import DEFAULT_LABEL_SELECTION, LabelSelection
from hf_msa.data.parsing import SPLITS_BY_ALIAS, add_error_location
from hf_msa.data.records import LabelSpec
from hf_msa.data.tables.cells import is_number, parse_number_cell
from hf_msa.data.tables.columns import (
    COLUMN_ALIASES,
    DIALOGUE_COLUMNS,
    MILLISECOND_SUFFIXES,
    find_label_columns,
    resolve_columns,
)
from hf_msa.data.tables.formats import DUPLICATE_COLUMN_SUFFIX, read_records
from hf_msa.data.tables.labels import has_unlabeled_sentinel, parse_labels, resolve_blank_labels

# A spoken word lasts more than 30 ms and less than 30 s, so a higher median duration implies milliseconds.
MAX_WORD_SECONDS = 30
_SPLIT_NAME_PATTERN = re.compile(rf"(?<![a-z])({'|'.join(SPLITS_BY_ALIAS)})(?![a-z])")
_SHARD_SUFFIX_PATTERN = re.compile(r"[-_]?\d+(-of-\d+.*)?$")


class SplitPath(NamedTuple):
    """The split that a file path encodes.

    Attributes:
        split: The normalized split name.
        pattern: The path with `*` for the split name and without suffixes. It is equal for all files of a dataset.
    """

    split: str
    pattern: str


@dataclass
class Table:
    """The rows of a clip table, with canonical column names.

    Attributes:
        path: The file, or the common directory of multiple files.
        rows: The rows by location, which is used in error messages. Cells are strings, except for inline features
            and parsed labels.
        columns: The canonical columns that have a value in at least one row.
        unused_columns: The source columns that map to no canonical column.
        base_directory: The directory against which relative paths in cells are resolved.
        notes: Messages for the conversion summary.
        labels: The task, class names and label columns.
        has_dialogues: Whether the ids come from MELD's dialogue and utterance columns.
        source_rows: The cells of each row by location, with the normalized names of all source columns.
    """

    path: Path
    rows: dict[str, dict[str, Any]]
    columns: set[str]
    unused_columns: list[str]
    base_directory: Path = Path()
    notes: list[str] = field(default_factory=list)
    labels: LabelSpec = field(default_factory=LabelSpec)
    has_dialogues: bool = False
    source_rows: dict[str, dict[str, Any]] = field(default_factory=dict)

    def require_columns(self, *columns: str) -> None:
        """Checks that the table has values in each column.

        Args:
            *columns: Canonical column names.

        Raises:
            InputError: If a column is missing or empty.
        """
        for column in columns:
            if column not in self.columns:
                names = " or ".join((column, *COLUMN_ALIASES[column]))
                raise InputError(f"{self.path}: no column named {names}, or the column is empty")

    def parse_label_cells(self, selection: LabelSelection) -> None:
        """Replaces the label cells with parsed values, and sets `labels`.

        Args:
            selection: The labels to read. If `selection.required` is False, invalid labels drop the label column.

        Raises:
            InputError: If a required label is invalid or missing. Only an entire test split may be unlabeled.
        """
        cells = {location: row["label"] for location, row in self.rows.items()} if "label" in self.columns else {}
        test_locations = {
            location
            for location, row in self.rows.items()
            if SPLITS_BY_ALIAS.get(str(row.get("split")).lower()) == "test"
        }
        if test_locations and cells and has_unlabeled_sentinel(cells, test_locations):
            cells |= dict.fromkeys(test_locations, "")
            self.notes.append("Every test label is -1, so the test split is treated as unlabeled.")
        has_label_lists = selection.has_label_lists(self.labels.label_columns)
        if has_label_lists and selection.task == "regression":
            cells = {location: row if any(row) else "" for location, row in cells.items()}
        elif has_label_lists:
            selection = replace(selection, task="multi-label")
            cells = resolve_blank_labels(cells, test_locations)
        if not cells:
            self.labels = LabelSpec()
            return
        try:
            self.labels, values = parse_labels(cells, selection, self.labels.label_columns)
        except InputError:
            if selection.required:
                raise
            self.labels = LabelSpec()
            self.columns.discard("label")
            return
        if selection.required:
            _check_missing_labels(values, test_locations)
        for location, value in values.items():
            self.rows[location]["label"] = value

    def resolve_path(self, cell: str) -> Path:
        """Resolves a path cell against `base_directory`.

        Args:
            cell: A relative or absolute path, with forward slashes or backslashes.

        Returns:
            The path.
        """
        return self.base_directory / cell.replace("\\", "/")


def read_table(path: Path, label_selection: LabelSelection = DEFAULT_LABEL_SELECTION) -> Table:
    """Reads a table from one file.

    Args:
        path: A CSV, TSV, JSON, JSON Lines, Parquet or Excel file.
        label_selection: The labels to read.

    Returns:
        The table, with parsed labels.

    Raises:
        InputError: If the file is malformed or has invalid labels.
    """
    table = _read_cells(path, label_selection)
    table.parse_label_cells(label_selection)
    return table


def read_split_tables(paths: Sequence[Path], label_selection: LabelSelection) -> Table:
    """Reads one file per split or shard, and merges them into one table.

    Args:
        paths: Files whose paths encode their split. See `parse_split_from_path`.
        label_selection: The labels to read.

    Returns:
        The merged table, with parsed labels. Ids that are numbered per split are prefixed with the split name.

    Raises:
        InputError: If a file is malformed or has invalid labels.
    """
    tables = [_read_split_file(path, label_selection) for path in paths]
    base_directory = Path(os.path.commonpath([path.absolute().parent for path in paths]))
    columns = set.union(*(table.columns for table in tables)) | {"split"}
    unused_columns = sorted({name for table in tables for name in table.unused_columns})
    merged = Table(base_directory, {}, columns, unused_columns, base_directory)
    merged.labels = next((table.labels for table in tables if table.labels.label_columns), LabelSpec())
    merged.has_dialogues = all(table.has_dialogues for table in tables)
    ids = [str(row["id"]) for table in tables for row in table.rows.values() if row.get("id")]
    has_duplicate_ids = len(set(ids)) < len(ids)  # Duplicates indicate that the numbering restarts in each split.
    for table in tables:
        split = _get_split_name(table.path)
        merged.source_rows |= table.source_rows
        merged.notes += [note for note in table.notes if note not in merged.notes]
        for location, source_row in table.rows.items():
            row = dict.fromkeys(columns, "") | source_row
            row["split"] = source_row.get("split") or split
            for column in ("media", *filter(get_column_modality, columns)):
                if row.get(column) and isinstance(row[column], str):
                    row[column] = os.path.relpath(table.resolve_path(row[column]), base_directory)
            if has_duplicate_ids and row["id"]:
                row["id"] = f"{split}/{row['id']}"
            if table.has_dialogues and row["video_id"]:  # Dialogue ids restart in each split.
                row["video_id"] = f"{split}/{row['video_id']}"
            merged.rows[location] = row
    merged.parse_label_cells(label_selection)
    return merged


def parse_split_from_path(path: Path) -> SplitPath | None:
    """Infers the split of a file from its name or from the name of its directory.

    Args:
        path: The file. A Hub shard suffix such as `-00000-of-00002` is ignored.

    Returns:
        The split and the path pattern, or None if the path does not identify one split.
    """
    stem = _SHARD_SUFFIX_PATTERN.sub("", path.stem.lower())
    matches = _SPLIT_NAME_PATTERN.findall(stem)
    if len(matches) == 1:
        return SplitPath(SPLITS_BY_ALIAS[matches[0]], f"{path.parent}/{_SPLIT_NAME_PATTERN.sub('*', stem)}")
    directory_name = path.parent.name.lower()
    if directory_name in SPLITS_BY_ALIAS:
        return SplitPath(SPLITS_BY_ALIAS[directory_name], f"{path.parent.parent}/*/{stem}")
    return None


def _get_split_name(path: Path) -> str:
    split_path = parse_split_from_path(path)
    return split_path.split if split_path else ""


def _check_missing_labels(labels: dict[str, Any], test_locations: set[str]) -> None:
    unlabeled_locations = [location for location, label in labels.items() if label is None]
    if unlabeled_locations and set(unlabeled_locations) != test_locations:
        non_test_locations = (location for location in unlabeled_locations if location not in test_locations)
        location = next(non_test_locations, unlabeled_locations[0])
        raise InputError(f"{location}: the label is missing; only an entire test split may be unlabeled")


def _read_cells(path: Path, label_selection: LabelSelection) -> Table:
    """Reads a table without parsing its label cells."""
    with add_error_location(path):
        records = dict(read_records(path, label_selection.task))
        if not records:
            raise InputError("the table has no rows")
        names = list(dict.fromkeys(name for record in records.values() for name in record))
        label_columns = find_label_columns(names, label_selection)
        duplicate_names = [name for name in label_columns or () if name + DUPLICATE_COLUMN_SUFFIX in names]
        if duplicate_names:
            raise InputError(f"two columns are named {duplicate_names[0]}")
        other_names = [name for name in names if name not in (label_columns or ())]
        column_mapping = resolve_columns(
            other_names, list(records.values()), infer_label=not label_columns, require_label=label_selection.required
        )
    rows = {}
    for location, record in records.items():
        row = {column: record.get(name, "") for column, name in column_mapping.items()}
        if label_columns:
            label_cells = [record.get(name, "") for name in label_columns]
            row["label"] = label_cells if label_selection.has_label_lists(label_columns) else label_cells[0]
        rows[f"{path}, {location}"] = row
    # pandas writes an integer column as floats if the column has ever contained a missing value.
    if all(re.fullmatch(r"\d+\.0", str(row.get("clip_id"))) for row in rows.values()):
        for row in rows.values():
            row["clip_id"] = row["clip_id"].removesuffix(".0")
    table = Table(
        path,
        rows,
        columns={column for row in rows.values() for column, cell in row.items() if cell},
        unused_columns=[name for name in other_names if name not in column_mapping.values()],
        base_directory=path.parent,
        labels=LabelSpec(label_columns=label_columns),
        has_dialogues=column_mapping.get("video_id") == DIALOGUE_COLUMNS["video_id"],
        source_rows=dict(zip(rows, records.values(), strict=True)),
    )
    _convert_times_to_seconds(table, column_mapping)
    return table


def _read_split_file(path: Path, label_selection: LabelSelection) -> Table:
    """Reads the cells of one split. The requested label columns are optional in the test split."""
    if _get_split_name(path) != "test":
        return _read_cells(path, label_selection)
    table = _read_cells(path, replace(label_selection, is_explicit=False))
    if label_selection.is_explicit and not table.labels.label_columns:
        # Discard any automatically detected label column, since it is not the requested one.
        table.columns.discard("label")
        table.rows = {location: row | {"label": ""} for location, row in table.rows.items()}
    return table


def _convert_times_to_seconds(table: Table, column_mapping: dict[str, str]) -> None:
    """Converts `start` and `end` in place if the column name or the speech rate indicates milliseconds."""
    columns = [column for column in ("start", "end") if column_mapping.get(column, "").endswith(MILLISECOND_SUFFIXES)]
    if not columns and _has_implausible_word_duration(table):
        columns = ["start", "end"]
        table.notes.append(
            f"start and end were read as milliseconds: the median duration per word exceeds {MAX_WORD_SECONDS} s "
            "otherwise."
        )
    cells = [(row, column, str(row[column])) for row in table.rows.values() for column in columns]
    # In milliseconds, `1,500` has a thousands separator, unless another cell such as `0,5` has a decimal separator.
    has_decimals = any(re.fullmatch(r"(0|\d{4,})[.,]\d+", cell) for _, _, cell in cells)
    for row, column, cell in cells:
        if not has_decimals and re.fullmatch(r"\d{1,3}([.,\s]\d{3})+", cell):
            cell = re.sub(r"\D", "", cell)
        if is_number(cell):
            row[column] = str(parse_number_cell(cell, column) / 1000)


def _has_implausible_word_duration(table: Table) -> bool:
    if not {"start", "end", "text"} <= table.columns:
        return False
    word_durations = []
    for row in table.rows.values():
        word_count = len(str(row["text"]).split())
        if word_count and is_number(str(row["start"])) and is_number(str(row["end"])):
            duration = parse_number_cell(row["end"], "end") - parse_number_cell(row["start"], "start")
            word_durations.append(duration / word_count)
    return bool(word_durations) and median(word_durations) > MAX_WORD_SECONDS
