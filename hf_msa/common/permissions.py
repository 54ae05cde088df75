"""File modes for files that a library creates with mode 0600."""

import stat
from os import PathLike
from pathlib import Path
from uuid import uuid4


def apply_umask(*paths: str | PathLike) -> None:
    """Sets each file to the default mode of new files in its directory. safetensors always writes mode 0600.

    Args:
        *paths: Existing files.
    """
    for path in map(Path, paths):
        # os.umask() can only be read by setting it, which races with other threads.
        probe = path.with_name(f".{uuid4().hex}.partial")
        probe.touch()
        try:
            mode = stat.S_IMODE(probe.stat().st_mode)
        finally:
            probe.unlink()
        if stat.S_IMODE(path.stat().st_mode) != mode:  # File systems with fixed modes reject chmod.
            path.chmod(mode)
