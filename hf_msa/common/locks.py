"""Per-object locks for shared objects that are not thread-safe."""

from contextlib import AbstractContextManager
from threading import RLock
from weakref import WeakKeyDictionary

# Stored outside the objects, so that the objects can still be copied and pickled.
_locks: WeakKeyDictionary[object, AbstractContextManager] = WeakKeyDictionary()


def get_lock(resource: object) -> AbstractContextManager:
    """Returns the reentrant lock that guards `resource`. Do not hold it across a `yield`.

    Args:
        resource: A hashable object that supports weak references, such as a tokenizer or a model.

    Returns:
        The same lock for every call with this `resource`.
    """
    return _locks.setdefault(resource, RLock())
