"""CSV and TSV parser that detects the delimiter and the header, and skips title lines and empty rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Set
from itertools import chain, islice
from typing import NamedTuple

from hf_msa.common.errors import InputError
from hf_msa.data.parsing import SPLITS_BY_ALIAS
from hf_msa.data.tables.cells import is_number
from hf_msa.data.tables.columns import normalize_column_name

CANDIDATE_DELIMITERS = ",;\t|"
MAX_HEADER_SEARCH_LINES = 30
MAX_HEADER_CHARACTERS = 100_000
MAX_CELL_CHARACTERS = 20_000_000
# In MMSA's label.csv, the `mode` column follows these at a position that depends on the dataset.
MMSA_LEADING_COLUMNS = ["video_id", "clip_id", "text", "label"]

# Each item is the line number and the cells of one row.
type Rows = Iterator[tuple[int, list[str]]]


class Header(NamedTuple):
    """The header of a delimited file.

    Attributes:
        line_number: The 1-based line number, or 0 if the file has no header line.
        delimiter: The cell delimiter.
        names: The normalized column names.
    """

    line_number: int
    delimiter: str
    names: list[str]


def find_header(lines: Iterable[str], known_names: Set[str]) -> Header:
    """Finds the line and delimiter that yield the most known column names.

    Args:
        lines: The lines of the file. Only the first `MAX_HEADER_SEARCH_LINES` are read.
        known_names: The normalized column names to look for.

    Returns:
        The best candidate. Ties are resolved by the earliest line, then by the highest column count.
    """
    candidates = [
        Header(line_number, delimiter, _parse_column_names(line[:MAX_HEADER_CHARACTERS], delimiter))
        for line_number, line in enumerate(islice(lines, MAX_HEADER_SEARCH_LINES), start=1)
        for delimiter in CANDIDATE_DELIMITERS
    ]
    if candidates and candidates[0].names == ["text"]:
        # The first line is either a title or the header of a single column, whose cells may contain column names.
        candidates = [candidate for candidate in candidates if "text" in candidate.names]

    def rank_candidate(candidate: Header) -> tuple[int, int, int]:
        return len(known_names & set(candidate.names)), -candidate.line_number, len(candidate.names)

    header = max(candidates, key=rank_candidate, default=Header(0, ",", []))
    if len(known_names & set(header.names)) < 2 and known_names >= set(MMSA_LEADING_COLUMNS):
        first_row_candidates = [candidate for candidate in candidates if any(candidate.names)]
        for candidate in first_row_candidates[: len(CANDIDATE_DELIMITERS)]:
            mmsa_header = _infer_mmsa_header(candidate)
            if mmsa_header:
                header = mmsa_header
                break
    while header.names and not header.names[-1]:
        header.names.pop()
    return header


def read_delimited(lines: Iterator[str], known_names: Set[str]) -> tuple[list[str], Rows]:
    """Parses delimited text.

    Args:
        lines: The lines of the file, including their line endings.
        known_names: The normalized column names that identify the header.

    Returns:
        The normalized column names, and a lazy iterator of rows that raises `InputError` at a malformed row.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    first_lines = list(islice(lines, MAX_HEADER_SEARCH_LINES))
    header = find_header(first_lines, known_names)
    return header.names, _parse_rows(chain(first_lines[header.line_number :], lines), header)


def _infer_mmsa_header(first_row: Header) -> Header | None:
    """Infers the columns of a headerless copy of MMSA's label.csv. Returns None if `first_row` does not match."""
    trailing_names = [
        "mode" if cell in SPLITS_BY_ALIAS else f"column_{column_number}"
        for column_number, cell in enumerate(first_row.names[4:], start=5)
        if cell
    ]
    # `normalize_column_name` has replaced the minus sign of a negative label with an underscore.
    if trailing_names.count("mode") == 1 and is_number(first_row.names[3].removeprefix("_")):
        return Header(0, first_row.delimiter, MMSA_LEADING_COLUMNS + trailing_names)
    return None


def _parse_column_names(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [normalize_column_name(cell) for cell in cells]


def _parse_rows(lines: Iterator[str], header: Header) -> Rows:
    row_lines: list[str] = []  # `_strip_spaces_after_quotes` appends the raw lines of the current row.
    stripped_lines = _strip_spaces_after_quotes(lines, header.delimiter, row_lines)
    reader = csv.reader(stripped_lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    column_count = len(header.names)
    while True:
        line_number = header.line_number + 1 + reader.line_num
        row_lines.clear()
        try:
            cells = next(reader, None)
            if cells and len(row_lines) > 1 and _has_merged_rows(row_lines, cells, header):
                raise csv.Error(
                    f'the cell merges the next {len(row_lines) - 1} rows; quote the cell and escape inner quotes as ""'
                )
        except csv.Error as error:
            # csv.Error has no subclasses or error codes, so only its message identifies this case.
            if "field limit" in str(error):
                raise InputError(
                    f"line {line_number}: cell exceeds the limit of {MAX_CELL_CHARACTERS:,} characters"
                ) from None
            if column_count > 1 or len(row_lines) > 1:
                raise InputError(f"line {line_number}: misplaced quote ({error})") from None
            cells = row_lines.copy()
        if cells is None:
            return

        has_extra_cells = bool("".join(cells[column_count:]).strip())
        if column_count == 1 and has_extra_cells:
            # In a single-column table, the delimiter is part of the text.
            yield line_number, ["".join(row_lines)]
        elif column_count == 1 and row_lines[0].strip() == '""':
            yield line_number, [""]
        elif "".join(cells).strip() and not _is_repeated_header(cells, header):
            if len(cells) < column_count or has_extra_cells:
                hint = f"; quote cells that contain {header.delimiter!r}" if has_extra_cells else ""
                raise InputError(f"line {line_number}: expected {column_count} cells, got {len(cells)}{hint}")
            yield line_number, cells[:column_count]


def _strip_spaces_after_quotes(lines: Iterator[str], delimiter: str, consumed_lines: list[str]) -> Iterator[str]:
    """Yields `lines` without spaces after closing quotes, and appends each original line to `consumed_lines`."""
    spaces_pattern = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|\r?$)')
    for line in lines:
        consumed_lines.append(line)
        yield spaces_pattern.sub("", line) if '" ' in line else line


def _has_merged_rows(lines: list[str], cells: list[str], header: Header) -> bool:
    """Detects whether a multiline cell consists of separate rows between two unescaped quotes."""
    delimiter_count = len(header.names) - 1
    lines_match_header = delimiter_count > 0 and all(line.count(header.delimiter) == delimiter_count for line in lines)
    # Commas are too common in natural text for their count to be sufficient evidence.
    if lines_match_header and header.delimiter != ",":
        return True

    # If `lines` are separate rows, the cells before `multiline_index` have the same types as the leading cells of
    # `lines[-1]`, and the cells after it have the same types as the trailing cells of `lines[0]`.
    multiline_index = next((index for index, cell in enumerate(cells) if "\n" in cell or "\r" in cell), 0)
    first_line_cells = lines[0].strip().split(header.delimiter)
    last_line_cells = lines[-1].strip().split(header.delimiter)
    if min(len(first_line_cells), len(last_line_cells)) <= delimiter_count:
        return False
    leading_cells = cells[:multiline_index]
    trailing_cells = cells[multiline_index + 1 : delimiter_count + 1]
    cell_pairs = [
        *zip(leading_cells, last_line_cells, strict=False),
        *zip(reversed(trailing_cells), reversed(first_line_cells), strict=False),
    ]
    type_pairs = [(_classify_cell(row_cell), _classify_cell(line_cell)) for row_cell, line_cell in cell_pairs]
    if any(row_type != line_type for row_type, line_type in type_pairs):
        return False
    multiline_cell = cells[multiline_index]
    ends_with_inch_mark = bool(re.search(r" \d+(\.\d)?$", multiline_cell)) and '"' not in multiline_cell
    has_typed_cells = any(row_type for row_type, _ in type_pairs)
    return ends_with_inch_mark or (lines_match_header and delimiter_count > 1) or has_typed_cells


def _classify_cell(cell: str) -> str | None:
    """Returns "number", "class" or "id", or None for free text."""
    if is_number(cell):
        return "number"
    if cell.strip().lower() in (*SPLITS_BY_ALIAS, "positive", "negative", "neutral"):
        return "class"
    return "id" if re.fullmatch(r"\S*[\d_]\S*", cell.strip()[:200]) else None


def _is_repeated_header(cells: list[str], header: Header) -> bool:
    if not len(cells) >= len(header.names) > 1:
        return False
    return all(normalize_column_name(cell) == name for cell, name in zip(cells, header.names, strict=False))
