"""Reads named columns of a corpus, and encodes them as the `encoded_metadata` input of a model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from datasets import Dataset, DatasetDict, List, Value

from hf_msa.common.errors import InputError
from hf_msa.data.options import SourceOptions
from hf_msa.data.parsing import format_examples
from hf_msa.data.schema import METADATA_PREFIX, STANDARD_COLUMNS, Corpus
from hf_msa.data.tables.cells import is_number, parse_number_cell
from hf_msa.data.tables.columns import normalize_column_name
from hf_msa.data.tables.labels import MISSING_VALUE_STRINGS

UNKNOWN_CATEGORY = -100  # The default `ignore_index` of `cross_entropy`.
_CATEGORICAL_COLUMNS = ("id", "video_id", "clip_id", "text", "speaker")


def request_columns(options: SourceOptions, names: Iterable[str]) -> SourceOptions:
    """Makes a source store more columns.

    Args:
        options: The source options.
        names: Column names.

    Returns:
        `options`, with `names` added to `metadata_columns`.
    """
    return replace(options, metadata_columns=tuple(dict.fromkeys([*(options.metadata_columns or ()), *names])) or None)


def check_columns(corpus: Corpus, names: Iterable[str]) -> None:
    """Checks that `read_column` can read each name.

    Args:
        corpus: The corpus.
        names: Column names.

    Raises:
        InputError: If the corpus lacks a column.
    """
    stored_names = next(iter(corpus.splits.values())).column_names
    available_names = [*(name for name in STANDARD_COLUMNS if name in stored_names), *corpus.info.metadata_columns]
    for name in names:
        if normalize_column_name(name) not in available_names:
            raise InputError(
                f"{corpus.info.name} has no column {name!r}; it has {format_examples(available_names, 20)}. To store "
                "another column of a table, pass --metadata_columns to `hf-msa prepare`"
            )


def get_stored_name(name: str) -> str:
    """Converts the name of a source column to the name of the dataset column.

    Args:
        name: A column name in any case.

    Returns:
        The normalized name, with `METADATA_PREFIX` unless it is in `STANDARD_COLUMNS`.
    """
    name = normalize_column_name(name)
    return name if name in STANDARD_COLUMNS else METADATA_PREFIX + name


def read_column(split: Dataset, name: str) -> list[Any]:
    """Reads a standard or metadata column.

    Args:
        split: A split of a corpus that passed `check_columns`.
        name: The column name in the source.

    Returns:
        The value of each clip, or None for an empty cell.
    """
    return split[get_stored_name(name)][:]


def get_metadata_sizes(corpus: Corpus, names: Sequence[str]) -> dict[str, int]:
    """Computes the config field `metadata_sizes`.

    Args:
        corpus: A corpus with a train split.
        names: The metadata columns.

    Returns:
        The number of categories of each column in the train split, or 0 for a numeric column.
    """
    return {name: len(_index_categories(corpus, name)) for name in names}


def encode_metadata(corpus: Corpus, names: Sequence[str]) -> Corpus:
    """Adds the column `encoded_metadata`, with one number per name for each clip.

    Args:
        corpus: The corpus. Its train split defines the categories.
        names: The metadata columns. If empty, `corpus` is returned unchanged.

    Returns:
        A corpus with the encoding that `Batch.metadata` describes.
    """
    names = list(dict.fromkeys(names))
    if not names or "train" not in corpus.splits:
        return corpus
    categories = {name: _index_categories(corpus, name) for name in names}
    splits = DatasetDict()
    for split_name, split in corpus.splits.items():
        columns = [[_encode_cell(cell, categories[name]) for cell in read_column(split, name)] for name in names]
        rows = list(map(list, zip(*columns, strict=True)))
        splits[split_name] = split.add_column("encoded_metadata", rows, feature=List(Value("float32")))
    return replace(corpus, splits=splits)


def _index_categories(corpus: Corpus, name: str) -> dict[str, int]:
    """Returns the index of each training value, or an empty dict for a numeric column."""
    cells = [cell for cell in read_column(corpus.splits["train"], name) if cell is not None]
    if not cells:
        raise InputError(f"the column {name!r} is empty in the train split of {corpus.info.name}")
    if get_stored_name(name) not in _CATEGORICAL_COLUMNS:
        present_cells = [str(cell) for cell in cells if str(cell).lower() not in MISSING_VALUE_STRINGS]
        other_cells = [cell for cell in present_cells if not is_number(cell)]
        if present_cells and not other_cells:
            return {}
        if 2 * len(other_cells) < len(present_cells):
            raise InputError(f"the column {name!r} is mostly numeric, but has the cell {other_cells[0][:40]!r}")
    return {value: index for index, value in enumerate(sorted(set(cells)))}


def _encode_cell(cell: Any, categories: dict[str, int]) -> float:
    if categories:
        return float(categories.get(cell, UNKNOWN_CATEGORY))
    return parse_number_cell(str(cell), "metadata") if cell is not None and is_number(str(cell)) else math.nan
