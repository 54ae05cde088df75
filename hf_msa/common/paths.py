"""Path predicates that raise on errors such as a denied permission, where `pathlib` would return False."""

import errno
import stat
from os import PathLike
from pathlib import Path

STANDARD_STREAM = "-"  # As a path argument, this value selects stdin or stdout.


def exists(path: str | PathLike) -> bool:
    """Checks whether a path exists.

    Args:
        path: Any path. Symbolic links are followed.

    Returns:
        True for a file system entry of any type.
    """
    return bool(_get_file_mode(path))


def is_file(path: str | PathLike) -> bool:
    """Checks whether a path is a regular file.

    Args:
        path: Any path. Symbolic links are followed.

    Returns:
        False if `path` does not exist or has another type.
    """
    return stat.S_ISREG(_get_file_mode(path))


def is_directory(path: str | PathLike) -> bool:
    """Checks whether a path is a directory.

    Args:
        path: Any path. Symbolic links are followed.

    Returns:
        False if `path` does not exist or has another type.
    """
    return stat.S_ISDIR(_get_file_mode(path))


def _get_file_mode(path: str | PathLike) -> int:
    """Returns `st_mode`, or 0 if `path` does not exist. Other errors, such as `PermissionError`, propagate."""
    try:
        return Path(path).stat().st_mode
    except ValueError:  # `path` contains an invalid character, such as a null byte.
        return 0
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL):
            return 0
        raise
