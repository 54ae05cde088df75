"""Garbage collector tuning that reduces the import time of a command."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspend_gc_for_imports() -> Iterator[None]:
    """Disables garbage collection inside the context, then freezes all tracked objects.

    Objects created by imports are referenced until the process exits, so scanning them frees no memory.
    """
    # If numpy is already imported, the caller is a running application whose objects must remain collectable.
    if "numpy" in sys.modules:
        yield
        return
    # atexit handlers run in reverse order of registration, so this one runs after those of the imported libraries.
    atexit.register(_discard_stderr_at_exit)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _discard_stderr_at_exit() -> None:
    """Suppresses triton's leak warnings about frozen objects, which would take two seconds to collect."""
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
