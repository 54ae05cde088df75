"""Reads and atomically writes result tables."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from hf_msa.common.atomic_io import open_atomically

OUTPUT_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")
# Spreadsheets evaluate a cell with one of these prefixes as a formula. The apostrophe is the escape character, and is
# included to make escaping reversible.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> int:
    """Streams rows to a file atomically.

    Args:
        path: The output file, whose suffix selects the format as in `write_rows`.
        columns: The keys to write, in order.
        rows: The rows, each of which contains all of `columns`.

    Returns:
        The number of rows written.
    """
    with open_atomically(path) as file:
        return write_rows(file, path.suffix.lower(), columns, rows)


def write_rows(file: IO[str], suffix: str, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> int:
    """Streams rows to an open file. CSV and TSV cells are escaped against formula injection.

    Args:
        file: A text file.
        suffix: ".json", ".jsonl", ".ndjson" or ".tsv". Any other suffix selects CSV.
        columns: The keys to write, in order.
        rows: The rows, each of which contains all of `columns`.

    Returns:
        The number of rows written.
    """
    if suffix == ".json":
        return _write_json_rows(file, columns, rows, opening="[\n", separator=",\n", closing="\n]\n")
    if suffix in (".jsonl", ".ndjson"):
        return _write_json_rows(file, columns, rows, opening="", separator="\n", closing="\n")

    delimiter = "\t" if suffix == ".tsv" else ","
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerow(columns)
    writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    row_count = 0
    for row in rows:
        writer.writerow(_format_cell(row[column]) for column in columns)
        row_count += 1
    return row_count


def read_table(path: Path) -> list[dict[str, str]]:
    """Reads a CSV file that `write_table` wrote.

    Args:
        path: The CSV file.

    Returns:
        The rows, with formula escaping removed.
    """
    with path.open(encoding="utf-8", newline="") as file:
        return [{column: cell.removeprefix("'") for column, cell in row.items()} for row in csv.DictReader(file)]


def _write_json_rows(
    file: IO[str], columns: Sequence[str], rows: Iterable[Mapping[str, Any]], opening: str, separator: str, closing: str
) -> int:
    file.write(opening)
    row_count = 0
    for row in rows:
        if row_count:
            file.write(separator)
        file.write(json.dumps({column: row[column] for column in columns}))
        row_count += 1
    file.write(closing)
    return row_count


def _format_cell(cell: Any) -> Any:
    if isinstance(cell, list):
        return json.dumps(cell)
    if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES):
        return f"'{cell}"
    return cell
