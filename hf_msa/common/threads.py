"""Protection of torch's thread count from libraries that change it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def preserve_thread_count() -> Iterator[None]:
    """Restores torch's thread count when the context exits."""
    import torch  # Deferred, because reading a table imports this module but does not need torch.

    thread_count = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
