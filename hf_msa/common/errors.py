"""Exceptions for invalid user input, which the CLI reports without a traceback."""

import errno
import os
from collections.abc import Iterable
from difflib import get_close_matches

_WRITE_ERROR_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class InputError(ValueError):
    """Signals an invalid argument, setting or input file. The message is one line that states the cause."""


class MediaError(InputError):
    """Signals that one media file or its transcript is unusable. Callers can continue with other files.

    Args:
        path: The path or a description of the file.
        cause: The error message without the path.
    """

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path = path
        self.cause = cause


def build_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Builds the error for an unknown name.

    Args:
        category: What `name` identifies, such as "input".
        name: The unknown name.
        valid_names: The accepted names.

    Returns:
        An error that suggests the closest of `valid_names`, if one is similar.
    """
    message = f"unknown {category} {name!r}"
    matches = get_close_matches(name, list(valid_names), n=1)
    if matches:
        message += f"; did you mean {matches[0]!r}?"
    return InputError(message)


def find_write_error(error: BaseException | None) -> str | None:
    """Searches an exception chain for an error caused by a full or read-only file system.

    Args:
        error: Any exception. Libraries wrap `OSError` in other types, so messages are searched as well as `errno`.

    Returns:
        The lowercase `os.strerror` text of the error code, or None if the chain has no such error.
    """
    while error is not None:
        for code in _WRITE_ERROR_CODES:
            if getattr(error, "errno", None) == code or os.strerror(code) in str(error):
                return os.strerror(code).lower()
        error = error.__cause__ or error.__context__
    return None
