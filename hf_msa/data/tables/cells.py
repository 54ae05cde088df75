"""Parsers for numbers and timestamps in table cells."""

import re

from hf_msa.common.errors import InputError
from hf_msa.data.parsing import parse_number, parse_text

_MAX_NUMBER_CHARACTERS = 99
_NUMBER_PATTERN = re.compile(r"[+\N{MINUS SIGN}-]?(\d+[.,]?\d*|[.,]\d+)([eE][+\N{MINUS SIGN}-]?\d+)?")


def is_number(cell: str) -> bool:
    """Checks whether a cell is a decimal number. A decimal comma and a Unicode minus sign are accepted.

    Args:
        cell: The text of the cell.

    Returns:
        True if the cell has the syntax of a number.
    """
    return len(cell) <= _MAX_NUMBER_CHARACTERS and bool(_NUMBER_PATTERN.fullmatch(cell.strip()))


def parse_number_cell(cell: object, field_name: str) -> float:
    """Parses a number. A comma is always a decimal separator, as labels and seconds have no thousands separators.

    Args:
        cell: A string or a numeric scalar.
        field_name: The name of the value, for error messages.

    Returns:
        The finite value.

    Raises:
        InputError: If the cell is not a finite number.
    """
    if isinstance(cell, str):
        if not is_number(cell):
            raise InputError(f"the {field_name} {cell[:40]!r} is not a number")
        cell = cell.replace("\N{MINUS SIGN}", "-").replace(",", ".")
    return parse_number(cell, field_name)


def parse_seconds_cell(cell: object, field_name: str) -> float:
    """Parses a timestamp.

    Args:
        cell: Text of the form `[[hours:]minutes:]seconds`, such as `1:02:03.5`.
        field_name: The name of the value, for error messages.

    Returns:
        The time in seconds.

    Raises:
        InputError: If a component is not a number.
    """
    components = reversed(parse_text(cell).split(":", 2))
    return sum(parse_number_cell(component, field_name) * 60**power for power, component in enumerate(components))
