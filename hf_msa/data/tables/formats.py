"""Record readers for CSV, TSV, JSON, Parquet and Excel files. Scalar cells are returned as strings."""

import json
import re
import warnings
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import ClassLabel, Features

from hf_msa.common.errors import InputError
from hf_msa.common.features import get_column_modality
from hf_msa.data.labels.ordinal import are_ordinal_names, is_score_column
from hf_msa.data.parsing import SPLITS_BY_ALIAS, add_error_location, format_examples, format_one_line
from hf_msa.data.tables.columns import COLUMN_ALIASES, KNOWN_COLUMN_NAMES, normalize_column_name
from hf_msa.data.tables.delimited import MAX_HEADER_SEARCH_LINES, find_header, read_delimited

INPUT_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
# This suffix is appended to a column name that repeats an earlier one.
DUPLICATE_COLUMN_SUFFIX = " (again)"
PARQUET_MAGIC = b"PAR1"
ZIP_MAGIC = b"PK\x03\x04"
_MAX_JSON_DETECTION_LINES = 30
_PARQUET_BATCH_SIZE = 256
_MODEL_INPUT_COLUMNS = ("text", "media", "file_name", *COLUMN_ALIASES["text"])

# Each item is the location of a record in its file, and its cells by normalized column name.
type Records = Iterator[tuple[str, dict[str, Any]]]


def read_records(path: Path, task: str | None) -> Records:
    """Reads the records of a table file. The format is detected from the content.

    Args:
        path: The file.
        task: The requested task. "classes" decodes ordinal Parquet `ClassLabel` columns to their names too.

    Returns:
        An iterator of `(location, cells)` pairs, with locations such as `line 3`.

    Raises:
        InputError: If the file is malformed. The error can also be raised during iteration.
    """
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == PARQUET_MAGIC:
        return _read_parquet_records(path, task)
    if magic == ZIP_MAGIC:
        return _read_workbook_records(path)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
    except UnicodeDecodeError:
        raise InputError("file is not UTF-8 text; save the table as CSV UTF-8") from None
    if re.match(r"\s*\[\s*\{", "".join(lines[:_MAX_JSON_DETECTION_LINES])):
        return _parse_json_array("".join(lines))
    return _parse_json_lines(lines) if _is_json(lines) else _parse_csv_records(lines)


def find_score_columns(path: Path) -> set[str]:
    """Finds the columns that a table declares to be scores, by their name or by an ordinal `ClassLabel`.

    Args:
        path: A readable table with at least one row.

    Returns:
        The normalized column names.
    """
    _, first_record = next(read_records(path, None))
    score_columns = set(filter(is_score_column, first_record))
    with path.open("rb") as file:
        is_parquet = file.read(4) == PARQUET_MAGIC
    if is_parquet:
        for name, feature in Features.from_arrow_schema(pq.read_schema(path)).items():
            if isinstance(feature, ClassLabel) and are_ordinal_names(feature.names):
                score_columns.add(normalize_column_name(name))
    return score_columns


def is_clip_table(path: Path, prefix: bytes) -> bool:
    """Checks whether a file is an input table of clips.

    Args:
        path: The file.
        prefix: The first bytes of the file.

    Returns:
        True if the file has a text, media or feature column and is not a predictions file written by this package.
    """
    is_parquet = prefix.startswith(PARQUET_MAGIC)
    if is_parquet or prefix.startswith(ZIP_MAGIC):
        try:
            if is_parquet:
                names = pq.read_schema(path).names
            else:
                _, first_record = next(_read_workbook_records(path))
                names = list(first_record)
        except (InputError, StopIteration, pa.ArrowException):
            # Accept a corrupt Parquet shard, so that reading it raises an error instead of silently omitting rows.
            return is_parquet
    else:
        names = _detect_text_column_names(path, prefix)
    columns = set(map(normalize_column_name, names))
    is_predictions_file = "prediction" in columns and not columns.isdisjoint({"polarity", "probability"})
    has_input = not columns.isdisjoint(_MODEL_INPUT_COLUMNS) or any(map(get_column_modality, columns))
    return has_input and not is_predictions_file


def _detect_text_column_names(path: Path, prefix: bytes) -> list[str]:
    lines = prefix.decode("utf-8-sig", errors="replace").splitlines()
    if not _is_json(lines):
        return find_header(lines, KNOWN_COLUMN_NAMES).names
    # A .json file with a single top-level object is a configuration file.
    if path.suffix.lower() == ".json" and not re.match(r"\s*(\[|\{.*\}\s*\n\s*\{)", "\n".join(lines)):
        return []
    return re.findall(r'"([^"]*)"\s*:', "".join(lines))


def _build_record(names: Iterable[str], cells: Iterable[Any]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for name, cell in zip(names, cells, strict=False):
        if not name:
            continue
        if name in record:
            if name in KNOWN_COLUMN_NAMES:
                raise InputError(f"two columns are named {name}")
            name += DUPLICATE_COLUMN_SUFFIX
        record[name] = _normalize_cell(cell)
    return record


def _normalize_cell(cell: Any) -> Any:
    """Converts a scalar to a stripped string. Lists, dicts and bytes are returned unchanged."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, list | dict | bytes):
        return cell
    if cell is None or cell != cell:  # pandas stores an empty cell as NaN.
        return ""
    return str(cell.total_seconds() if isinstance(cell, timedelta) else cell)


def _parse_csv_records(lines: list[str]) -> Records:
    names, rows = read_delimited(iter(lines), KNOWN_COLUMN_NAMES)
    if not KNOWN_COLUMN_NAMES.intersection(names):
        raise InputError("no header row; expected column names such as video_id, clip_id, text and label")
    for line_number, cells in rows:
        yield f"line {line_number}", _build_record(names, cells)


def _is_json(lines: list[str]) -> bool:
    return re.match(r"[\s\[]*\{", "".join(lines[:_MAX_JSON_DETECTION_LINES])) is not None


def _decode_json(text: str) -> Any:
    """Decodes JSON with numbers as strings, so that an id such as 1e5 does not become 100000.0."""
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda name: None if name == "NaN" else name)


def _parse_json_lines(lines: list[str]) -> Records:
    for line_number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                value = _decode_json(line)
            except (ValueError, RecursionError):
                value = None
            yield _build_json_record(f"line {line_number}", value)


def _parse_json_array(text: str) -> Records:
    try:
        values = _decode_json(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"file is not valid JSON ({format_one_line(error)})") from None
    return (_build_json_record(f"item {number}", value) for number, value in enumerate(values, start=1))


def _build_json_record(location: str, value: Any) -> tuple[str, dict[str, Any]]:
    with add_error_location(location):
        if not isinstance(value, dict):
            raise InputError(
                "record is not a JSON object; expected an array of objects or one object per line, "
                f"got {type(value).__name__}"
            )
        return location, _build_record(map(normalize_column_name, value), value.values())


def _read_parquet_records(path: Path, task: str | None) -> Records:
    try:
        with pq.ParquetFile(path) as file:
            class_names = _get_class_names_by_column(Features.from_arrow_schema(file.schema_arrow), task)
            names = list(map(normalize_column_name, file.schema_arrow.names))
            rows = (row for batch in file.iter_batches(_PARQUET_BATCH_SIZE) for row in batch.to_pylist())
            for row_number, row in enumerate(rows, start=1):
                for column, names_by_id in class_names.items():
                    row[column] = names_by_id.get(row[column])
                yield f"row {row_number}", _build_record(names, row.values())
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"file is truncated or corrupt ({format_one_line(error)}); download it again") from None


def _get_class_names_by_column(features: Features, task: str | None) -> dict[str, dict[int, str]]:
    """Returns the `ClassLabel` columns to decode. Ids that are ordered from negative to positive can stay numeric."""
    return {
        name: dict(enumerate(feature.names))
        for name, feature in features.items()
        if isinstance(feature, ClassLabel)
        and normalize_column_name(name) not in ("id", "video_id", "clip_id")
        and (task == "classes" or not are_ordinal_names(feature.names))
    }


def _read_workbook_records(path: Path) -> Records:
    """Yields the records of a workbook that has either one sheet of clips or one sheet per split."""
    records_by_sheet = {}
    for title, rows in _load_sheets(path).items():
        records = _parse_sheet_records(rows)
        if records:
            records_by_sheet[title] = records
    if not records_by_sheet:
        raise InputError("no sheet has a header row; expected column names such as video_id, clip_id, text and label")
    has_multiple_sheets = len(records_by_sheet) > 1
    if has_multiple_sheets and not all(normalize_column_name(title) in SPLITS_BY_ALIAS for title in records_by_sheet):
        raise InputError(
            f"sheets {format_examples(records_by_sheet)} all contain clips; keep one, or name each after its split"
        )
    for title, records in records_by_sheet.items():
        default_cells = {"split": normalize_column_name(title)} if has_multiple_sheets else {}
        for location, record in records:
            yield f"sheet {title}, {location}", default_cells | record


def _load_sheets(path: Path) -> dict[str, list[tuple]]:
    # openpyxl is imported lazily because it is slow to import and rarely needed.
    from openpyxl import load_workbook

    try:
        # Suppress openpyxl's warnings about unsupported styles and extensions.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # Some programs write a row count that is too low.
            return {sheet.title: list(sheet.values) for sheet in sheets}
    except Exception:  # zipfile, the XML parser and openpyxl raise unrelated exception types.
        raise InputError("file is a zip archive or a corrupt workbook; extract it, or save it again as .xlsx") from None


def _parse_sheet_records(rows: list[tuple]) -> list[tuple[str, dict[str, Any]]]:
    """Returns the non-empty records below the header, or an empty list if the sheet has no header."""
    header_candidates = [
        [normalize_column_name(str(cell or "")) for cell in row] for row in islice(rows, MAX_HEADER_SEARCH_LINES)
    ]
    names = max(header_candidates, key=lambda candidate: len(KNOWN_COLUMN_NAMES.intersection(candidate)), default=[])
    if not KNOWN_COLUMN_NAMES.intersection(names):
        return []
    first_data_index = header_candidates.index(names) + 1
    records = []
    for row_number, row in enumerate(rows[first_data_index:], start=first_data_index + 1):
        record = _build_record(names, row)
        if any(record.values()):
            records.append((f"row {row_number}", record))
    return records
