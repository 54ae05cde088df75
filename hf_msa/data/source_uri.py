"""Classifies a source as a path, URL or Hub id. Has no heavy imports, so that an invalid path fails fast."""

import re
from pathlib import Path

from hf_msa.common.errors import InputError
from hf_msa.common.paths import STANDARD_STREAM, exists, is_directory, is_file

SAMPLE_DATASET_NAME = "sample"
DATA_FILE_SUFFIXES = (".pkl", ".pickle", ".csd", ".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx")
_HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_hub_id(source: str) -> bool:
    """Checks whether a source is a Hub id, without network access.

    Args:
        source: The value of `--data`.

    Returns:
        True for `owner/name`, unless it has a data file suffix or `owner` exists locally. Those are treated as paths,
        so that a mistyped path does not cause a network request.
    """
    if not _HUB_ID_PATTERN.fullmatch(source) or source.lower().endswith(DATA_FILE_SUFFIXES):
        return False
    return not exists(Path(source).parent)


def is_local(source: str) -> bool:
    """Checks whether a source is a local path.

    Args:
        source: The value of `--data`.

    Returns:
        False for URLs, Hub ids, the synthetic sample and stdin; True otherwise, even if the path does not exist.
    """
    is_remote = source.startswith(("hf://", "http://", "https://")) or is_hub_id(source)
    return source not in (SAMPLE_DATASET_NAME, STANDARD_STREAM) and not is_remote


def resolve_existing_path(source: str) -> Path:
    """Converts a source to a path and checks that it exists.

    Args:
        source: A local path.

    Returns:
        The path, with `~` expanded.

    Raises:
        InputError: If `source` is not a file, a directory or a named pipe.
    """
    path = Path(source).expanduser()
    if not source or not (is_file(path) or is_directory(path) or path.is_fifo()):
        raise InputError(f"{source}: no such file or directory")
    return path
