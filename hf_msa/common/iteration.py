"""Iterator utilities for bundled code, which also runs on Python 3.11."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def batched(items: Iterable[Item], batch_size: int) -> Iterator[tuple[Item, ...]]:
    """Groups items into batches, like `itertools.batched` in Python 3.12.

    Args:
        items: Any iterable.
        batch_size: The number of items per batch.

    Yields:
        Tuples of `batch_size` items. The last tuple can be shorter.
    """
    iterator = iter(items)
    while batch := tuple(islice(iterator, batch_size)):
        yield batch
