"""Task inference and parsing for the label cells of a table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from hf_msa.common.errors import InputError
from hf_msa.data.options import LabelSelection
from hf_msa.data.parsing import add_error_location, format_examples, parse_text
from hf_msa.data.records import LabelSpec
from hf_msa.data.tables.cells import is_number, parse_number_cell

MAX_CLASS_COUNT = 500
# If the task is inferred, a class count above this must not exceed half the number of labeled rows.
MAX_INFERRED_CLASS_COUNT = 20
# If at least this many test labels are all -1, treat -1 as the unlabeled sentinel even if other splits have
# negative labels.
MIN_SENTINEL_LABEL_COUNT = 10
MISSING_VALUE_STRINGS = ("", "nan", "na", "n/a", "#n/a", "null")
_BINARY_LABEL_VALUES = {"true": 1.0, "yes": 1.0, "y": 1.0, "x": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}


def parse_labels(
    cells: Mapping[str, Any], selection: LabelSelection, columns: list[str] | None
) -> tuple[LabelSpec, dict[str, Any]]:
    """Parses label cells, and infers the task if `selection.task` is None.

    Args:
        cells: The label cell of each row by location. For several columns, a list with one cell per column.
        selection: The labels to read.
        columns: The label column names, or None if the column was detected automatically.

    Returns:
        The label specification, and each row's label: a score, a class id, a list with one value per column, or None
        if missing.

    Raises:
        InputError: If a cell or a column name is invalid for the task, or there are too many classes.
    """
    if selection.task == "multi-label":
        if not columns:
            raise InputError("multi-label classification requires --label_column with the names of the label columns")
        reserved_names = [name for name in columns if name == "none" or ";" in name]
        if reserved_names:
            raise InputError(
                f"label column {reserved_names[0]!r} conflicts with the multi-label output format (`a;b` or `none`); "
                "rename the column"
            )
        labels = _parse_cells(cells, lambda row: [parse_binary_label(cell) for cell in row])
        return LabelSpec(selection.task, columns, columns), labels
    if columns and len(columns) > 1:
        labels = _parse_cells(cells, lambda row: list(map(parse_number_cell, row, columns)))
        return LabelSpec("regression", columns, columns), labels
    if selection.task == "classes" or (selection.task is None and _are_class_labels(cells, selection.classes)):
        is_task_inferred = selection.task is None and not selection.classes
        return _encode_classes(_parse_cells(cells, parse_text), columns, is_task_inferred)
    return LabelSpec(label_columns=columns), _parse_cells(cells, lambda cell: parse_number_cell(cell, "label"))


def has_unlabeled_sentinel(cells: Mapping[str, Any], test_locations: Set[str]) -> bool:
    """Detects the Hub convention of setting every test label to -1 if the test labels are not published.

    Args:
        cells: The label cell, or list of cells, of each row by location.
        test_locations: The locations of the test rows.

    Returns:
        True if all test labels are -1, and either the other splits have only non-negative labels or there are at
        least `MIN_SENTINEL_LABEL_COUNT` test rows.
    """
    values_by_location = {location: _parse_numeric_values(cell) for location, cell in cells.items()}
    if any(set(values_by_location[location]) != {-1} for location in test_locations):
        return False
    other_values = [value for location in cells.keys() - test_locations for value in values_by_location[location]]
    return len(test_locations) >= MIN_SENTINEL_LABEL_COUNT or min(other_values, default=-1) >= 0


def resolve_blank_labels(cells: Mapping[str, Any], test_locations: Set[str]) -> dict[str, Any]:
    """Determines whether blank multi-label cells are negative labels or missing labels.

    A blank cell is negative only if the table has partially filled rows and no explicit negative value. In such a
    table, a test split that is entirely blank is unlabeled. In any other table, a row with a blank cell is unlabeled.

    Args:
        cells: The list of label cells of each row by location.
        test_locations: The locations of the test rows.

    Returns:
        A copy of `cells` in which each unlabeled row is an empty string.
    """
    distinct_values = {str(cell).lower() for row in cells.values() for cell in row} - {""}
    has_explicit_negatives = any(map(_is_explicit_negative, distinct_values))
    has_partial_rows = any("" in row and any(row) for row in cells.values())
    if has_explicit_negatives or not has_partial_rows:
        return {location: row if all(row) else "" for location, row in cells.items()}
    if any(any(cells[location]) for location in test_locations):
        return dict(cells)
    return {**cells, **dict.fromkeys(test_locations, "")}


def parse_binary_label(cell: Any) -> float:
    """Parses one value of a multi-label target.

    Args:
        cell: A non-negative intensity, a Boolean string such as `yes` or `x`, or an empty string.

    Returns:
        1.0 for an intensity above 0 or a true string, and 0.0 otherwise.

    Raises:
        InputError: If the cell is negative or cannot be parsed.
    """
    if isinstance(cell, str) and cell.lower() in ("", *_BINARY_LABEL_VALUES):
        return _BINARY_LABEL_VALUES.get(cell.lower(), 0.0)
    intensity = parse_number_cell(cell, "label")
    if intensity < 0:
        raise InputError(f"multi-label values must be 0 (absent) or > 0 (present), got {intensity:g}")
    return float(intensity > 0)


def _parse_numeric_values(cell: Any) -> list[float]:
    """Parses a cell or a list of cells, with 0 for each non-numeric value."""
    values = cell if isinstance(cell, list) else [cell]
    return [parse_number_cell(value, "label") if is_number(str(value)) else 0 for value in values]


def _is_explicit_negative(cell: str) -> bool:
    return _BINARY_LABEL_VALUES.get(cell) == 0 or (is_number(cell) and parse_number_cell(cell, "label") == 0)


def _parse_cells(cells: Mapping[str, Any], parse_cell: Callable[[Any], Any]) -> dict[str, Any]:
    labels = {}
    for location, cell in cells.items():
        with add_error_location(location):
            labels[location] = None if cell == "" else parse_cell(cell)
    return labels


def _are_class_labels(cells: Mapping[str, Any], known_classes: Sequence[str]) -> bool:
    """Returns True if all labels are words or all are known classes. A word among numbers is treated as a typo."""
    values = [cell for cell in cells.values() if str(cell).lower() not in MISSING_VALUE_STRINGS]
    if not values or not all(isinstance(value, str) for value in values):
        return False
    are_words = all(re.search(r"[^\W\d]", value) and not is_number(value) for value in values)
    return are_words or set(map(_normalize_class_name, values)) <= set(known_classes)


def _encode_classes(
    cells: dict[str, str | None], columns: list[str] | None, is_task_inferred: bool
) -> tuple[LabelSpec, dict[str, Any]]:
    """Maps class names to ids. Names that differ only in case are merged under the most frequent spelling."""
    names_by_location = {
        location: _normalize_class_name(cell)
        for location, cell in cells.items()
        if cell and cell.lower() not in MISSING_VALUE_STRINGS
    }
    name_counts = Counter(names_by_location.values())
    names_by_key: dict[str, str] = {}
    for name in sorted(name_counts, key=lambda name: (-name_counts[name], name)):
        names_by_key.setdefault(name.casefold(), name)

    class_count = len(names_by_key)
    row_count = len(names_by_location)
    max_class_count = MAX_CLASS_COUNT
    if is_task_inferred:
        max_class_count = min(MAX_CLASS_COUNT, max(MAX_INFERRED_CLASS_COUNT, row_count // 2))
    if class_count > max_class_count:
        examples = format_examples((name[:20] for name in names_by_key.values()), 3)
        hint = ", or pass --task classes" if is_task_inferred else ""
        raise InputError(
            f"too many classes: {class_count:,} distinct labels in {row_count:,} rows ({examples}); "
            f"the limit is {max_class_count}. Choose another --label_column{hint}"
        )

    # Numeric names are sorted by value and precede the other names.
    sorted_keys = sorted(names_by_key, key=lambda key: (0, float(key), "") if is_number(key) else (1, 0.0, key))
    class_ids = {key: class_id for class_id, key in enumerate(sorted_keys)}
    labels: dict[str, int | None] = dict.fromkeys(cells)
    for location, name in names_by_location.items():
        labels[location] = class_ids[name.casefold()]
    return LabelSpec("classes", [names_by_key[key] for key in sorted_keys], columns), labels


def _normalize_class_name(cell: str) -> str:
    """Normalizes whitespace, Unicode form and number format, and strips trailing periods."""
    name = " ".join(unicodedata.normalize("NFKC", cell).split())
    if is_number(name):
        return f"{parse_number_cell(name, 'label'):.15g}"
    return name.rstrip(".") or name
