"""Thread-scoped module hooks for models that are shared between threads."""

from collections.abc import Callable
from threading import get_ident
from typing import Any


def bind_to_current_thread(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Restricts a hook to the calling thread.

    Args:
        hook: A forward hook or forward pre-hook.

    Returns:
        A hook that has no effect on the forward passes of other threads.
    """
    thread_id = get_ident()
    return lambda *args: hook(*args) if get_ident() == thread_id else None
