"""Formats errors caused by user input or the environment as single-line messages."""

import errno
import os
from pathlib import Path

from safetensors import SafetensorError

from hf_msa.common.errors import InputError, find_write_error


def format_error(error: Exception) -> str | None:
    """Formats an expected error for display without a traceback.

    Args:
        error: The exception.

    Returns:
        A single-line message, or None for an unexpected error, whose traceback should be displayed.
    """
    message = " ".join(str(error).splitlines())
    if cache_directory := _find_unwritable_cache(error):
        return f"cannot write to the cache in {cache_directory}: set HF_HOME to a writable directory"
    if write_error := find_write_error(error):
        if write_error in message.lower():
            return message
        return f"cannot write ({write_error}): free disk space, or choose another output directory or HF_HOME"
    if isinstance(error, SafetensorError):
        return f"model weights are truncated or corrupt ({message}): copy or download them again"
    if isinstance(error, InputError | OSError | ImportError):
        return message
    return None


def get_cache_home() -> Path:
    """Resolves the Hugging Face cache directory without importing a Hugging Face library.

    Returns:
        `HF_HOME`, or its default under `XDG_CACHE_HOME`.
    """
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    return Path(os.environ.get("HF_HOME", default)).expanduser()


def _find_unwritable_cache(error: BaseException | None) -> Path | None:
    """Returns the cache directory if the exception chain contains a permission or read-only error for it."""
    cache_directory = get_cache_home()
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS) and error.filename:
            failed_path = Path(os.fsdecode(error.filename))
            if failed_path.is_relative_to(cache_directory) or cache_directory.is_relative_to(failed_path):
                return cache_directory
        error = error.__cause__ or error.__context__
    return None
