"""Streams the embeddings of prediction rows to a NumPy file."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.lib.format import write_array_header_1_0

from hf_msa.common.atomic_io import open_atomically

EMBEDDING_DTYPE = "<f4"


def write_embeddings(path: Path, rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Moves the `hidden_states` of each row to a .npy file, which is written after the last row.

    Args:
        path: The output file. Its array has shape (rows, embedding_size). It is not written if there are no rows.
        rows: Prediction rows.

    Yields:
        Each row, without `hidden_states`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    row_count = 0
    with TemporaryFile(dir=path.parent) as buffer:  # The header needs the row count.
        for row in rows:
            embedding = np.array(row.pop("hidden_states"), EMBEDDING_DTYPE)
            buffer.write(embedding.tobytes())
            row_count += 1
            yield row
        if row_count:
            buffer.seek(0)
            with open_atomically(path, binary=True) as file:
                shape = (row_count, embedding.size)
                write_array_header_1_0(file, {"descr": EMBEDDING_DTYPE, "fortran_order": False, "shape": shape})
                shutil.copyfileobj(buffer, file)
