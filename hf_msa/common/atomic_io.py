"""Atomic file writes."""

import errno
import io
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from hf_msa.common.paths import STANDARD_STREAM, exists, is_file


def write_text_atomically(path: Path, text: str) -> None:
    """Writes a UTF-8 text file with `open_atomically`.

    Args:
        path: The output path.
        text: The file content.
    """
    with open_atomically(path) as file:
        file.write(text)


def is_standard_output(path: Path) -> bool:
    """Checks whether a path refers to stdout.

    Args:
        path: An output path.

    Returns:
        True for "-" and for the device paths of stdout, which would resolve to the target of a shell redirection.
    """
    return str(path) in (STANDARD_STREAM, "/dev/stdout", "/dev/fd/1")


@contextmanager
def open_atomically(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """Opens a temporary file that replaces `path` when the context exits without an exception.

    Symbolic links and existing file permissions are preserved. Stdout, pipes and devices are written directly.

    Args:
        path: The output path. Missing parent directories are created.
        binary: Whether to open the file in binary mode instead of UTF-8 text mode.

    Yields:
        A writable file object.

    Raises:
        PermissionError: `path` or its directory is not writable.
    """
    open_options: dict[str, Any] = {"mode": "wb"} if binary else {"mode": "w", "encoding": "utf-8", "newline": ""}
    if is_standard_output(path):
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # Use the same encoding as for files, regardless of locale.
        yield sys.stdout
        sys.stdout.flush()
        return
    if exists(path) and not is_file(path):
        with path.open(**open_options) as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    if not all(os.access(target, os.W_OK) for target in (path, path.parent) if exists(target)):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    # The random name prevents concurrent processes from writing to the same temporary file.
    temporary_path = path.with_name(f".{uuid4().hex}.partial")
    try:
        with temporary_path.open(**open_options) as file:
            if exists(path):
                shutil.copymode(path, temporary_path)
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
