"""Zero-copy iteration over a `datasets.Dataset`, whose built-in formatters are slow on feature arrays and copy them."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def iterate_clips(dataset: Any, batch_size: int = 64) -> Iterator[list[dict[str, Any]]]:
    """Iterates over the rows of a dataset in batches.

    Args:
        dataset: A `datasets.Dataset`.
        batch_size: The maximum number of rows per batch.

    Yields:
        Lists of rows. Each `Array2D` value is a NumPy view of the Arrow buffer.
    """
    for table in dataset.with_format("arrow").iter(batch_size):
        column_names = table.column_names
        columns = [_convert_column(column) for column in table.columns]
        yield [dict(zip(column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def _convert_column(column: Any) -> list[Any]:
    if len(getattr(column.type, "shape", ())) != 2:
        return column.to_pylist()
    arrays = []
    for chunk in column.chunks:
        values = chunk.storage.flatten().flatten().to_numpy(zero_copy_only=False)
        frames = values.reshape(-1, column.type.shape[1])
        end_indices = np.cumsum(chunk.storage.value_lengths().fill_null(0).to_numpy())
        arrays += np.split(frames, end_indices)[:-1]
    return arrays
