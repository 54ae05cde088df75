"""Row access for the structure that MMSA and MulT pickles share: a dict of splits, each a dict of columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.common.features import NONVERBAL_MODALITIES
from hf_msa.data.feature_validation import to_frame_array
from hf_msa.data.parsing import SPLITS_BY_ALIAS, add_error_location, format_examples, parse_split_name


@dataclass
class SplitRow:
    """The values of one clip in all columns of its split.

    Attributes:
        location: The file, split and index, for error messages.
        split: The normalized split name.
        cells: The unparsed values by column key.
    """

    location: str
    split: str
    cells: dict[str, Any]

    def parse_features(self) -> dict[str, np.ndarray]:
        """Parses the nonverbal features.

        Returns:
            The padded frames of each modality that the row has.
        """
        return {modality: self.parse_frames(modality) for modality in NONVERBAL_MODALITIES if modality in self.cells}

    def parse_frames(self, key: str) -> np.ndarray:
        """Parses one cell as a 2-D numeric array.

        Args:
            key: The column key.

        Returns:
            The validated array.
        """
        with add_error_location(key):
            return to_frame_array(self.cells[key])


def get_splits(content: dict) -> dict[str, Any]:
    """Selects the splits of an unpickled dict.

    Args:
        content: The top-level dict of a pickle.

    Returns:
        The items whose keys are split names, ignoring case.
    """
    return {key: value for key, value in content.items() if str(key).lower() in SPLITS_BY_ALIAS}


def iterate_rows(
    path: Path, splits: dict[str, dict], required_keys: list[str], optional_keys: list[str]
) -> Iterator[SplitRow]:
    """Validates the columns of each split and iterates over its rows.

    Args:
        path: The pickle file, for error messages.
        splits: The columns of each split.
        required_keys: The columns that every split must have.
        optional_keys: The columns that must be present in either all splits or none.

    Yields:
        One row per clip.

    Raises:
        InputError: If a column is missing, is not a sequence or has a different length from the first column.
    """
    keys = required_keys + [key for key in optional_keys if any(key in columns for columns in splits.values())]
    for split_name, columns in splits.items():
        split_location = f"{path}, {split_name}"
        with add_error_location(split_location):
            _check_columns(columns, keys)
        for index in range(len(columns[keys[0]])):
            cells = {key: columns[key][index] for key in keys}
            yield SplitRow(f"{split_location}[{index}]", parse_split_name(split_name), cells)


def _check_columns(columns: dict, keys: list[str]) -> None:
    for key in keys:
        if key not in columns:
            raise InputError(f"key {key!r} is missing; available keys: {format_examples(map(str, columns), 12)}")
        column = columns[key]
        if not isinstance(column, list | tuple) and not getattr(column, "ndim", 0):
            raise InputError(f"{key!r} must be a list or an array, got {type(column).__name__}")
        expected_length = len(columns[keys[0]])
        if len(column) != expected_length:
            raise InputError(f"{key!r} has {len(column)} entries, but {keys[0]!r} has {expected_length}")
