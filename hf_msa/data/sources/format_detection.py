"""File format detection from magic bytes, and discovery of the source files in a directory."""

import logging
import re
from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import Literal

from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_file
from hf_msa.data.parsing import SPLITS_BY_ALIAS, format_examples
from hf_msa.data.storage.prepared import is_prepared_dataset
from hf_msa.data.tables.formats import INPUT_TABLE_SUFFIXES, PARQUET_MAGIC, ZIP_MAGIC, is_clip_table
from hf_msa.data.tables.table import parse_split_from_path
from hf_msa.media.formats import has_media_suffix

logger = logging.getLogger(__name__)

type FileFormat = Literal["pickle", "csd", "table"]

_FILE_PREFIX_BYTES = 16_384
# The last pattern matches the Hub's CONFIG/SPLIT/0000.parquet layout.
_SOURCE_GLOB_PATTERNS = ("*", "*/*", "*/*/*.parquet")
_ERROR_MESSAGES_BY_PREFIX_PATTERN = {
    rb"\Z": "file is empty; download or save it again",
    rb"version https://git-lfs": "file is a Git LFS pointer; run `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": "file is an HTML page; the download failed",
    rb"\xd0\xcf\x11\xe0": "legacy or encrypted Excel workbooks are not supported; save the file as .xlsx",
    rb"\x1f\x8b": "file is gzip-compressed; decompress it",
    rb"\xff\xfe|\xfe\xff": "file is encoded as UTF-16; save the table as CSV UTF-8",
    rb"\x93NUMPY|MATLAB": "file has the features of one clip; list it in audio_features or vision_features of a table",
}


def detect_file_format(path: Path) -> FileFormat:
    """Detects the format of a source file from its first bytes.

    Args:
        path: The file.

    Returns:
        The format. Unrecognized text is assumed to be a table.

    Raises:
        InputError: If the file cannot be a dataset, such as a media file, a web page or a Git LFS pointer.
    """
    if has_media_suffix(path):
        raise InputError(f"{path}: is a media file; pass it to `predict`, or list it in a table's media column")
    prefix = _read_prefix(path)
    if re.match(rb"\x80[\x02-\x05]", prefix):
        return "pickle"
    if prefix.startswith(b"\x89HDF\r\n\x1a\n"):
        return "csd"
    if prefix.startswith((PARQUET_MAGIC, ZIP_MAGIC)):
        return "table"
    for pattern, message in _ERROR_MESSAGES_BY_PREFIX_PATTERN.items():
        if re.match(pattern, prefix):
            raise InputError(f"{path}: {message}")
    if b"\0" in prefix or path.suffix.lower() in (".pkl", ".pickle", ".csd"):
        raise InputError(f"{path}: is not a pickle (protocols 2 to 5), an SDK .csd file or a table")
    return "table"


def find_source_files(path: Path, label_table_path: Path | None) -> tuple[FileFormat, list[Path]]:
    """Finds the files of the single source at `path`.

    Args:
        path: A file or directory. A .csd file selects all .csd files in its directory.
        label_table_path: The --label_table file, which is excluded from the search.

    Returns:
        The format and the files.

    Raises:
        InputError: If `path` contains no source or multiple sources.
    """
    if path.is_file():
        file_format = detect_file_format(path)
        if file_format != "csd":
            return file_format, [path]
        siblings = list_visible_files(path.parent, "*")
        return file_format, [file for file in siblings if file == path or _is_sdk_file(file)]

    sources = _group_source_files(path, label_table_path)
    if not sources:
        raise InputError(f"{path}: directory contains no pickle, .csd file or table with a text column")
    multi_file_tables = [
        files for (file_format, _), files in sources.items() if file_format == "table" and len(files) > 1
    ]
    if len(multi_file_tables) == 1:
        split_files = multi_file_tables[0]
        other_files = [file for files in sources.values() if files is not split_files for file in files]
        if other_files and all(_is_sibling_without_split(file, split_files[0]) for file in other_files):
            file_names = format_examples(file.name for file in other_files)
            logger.warning(f"Ignoring files without a split name: {file_names}")
            return "table", split_files
    if len(sources) > 1:
        names = [str(files[0]) if key == str(path) else key for (_, key), files in sources.items()]
        raise InputError(f"{path}: directory contains multiple sources; specify one of {format_examples(names, 12)}")
    (file_format, _), files = sources.popitem()
    return file_format, files


def contains_dataset(directory: Path) -> bool:
    """Checks whether a directory is a prepared dataset or contains a source file.

    Args:
        directory: The directory. Its .txt files are ignored, because they may be transcripts of media files.

    Returns:
        True if a dataset is present.
    """
    if is_prepared_dataset(directory):
        return True
    files = list_visible_files(directory, *_SOURCE_GLOB_PATTERNS)
    return any(_detect_candidate_format(file) for file in files if file.suffix.lower() != ".txt")


def list_visible_files(directory: Path, *patterns: str) -> list[Path]:
    """Lists the files that match any glob pattern, excluding hidden paths and the files of prepared datasets.

    Args:
        directory: The directory to search.
        *patterns: Glob patterns relative to `directory`.

    Returns:
        The sorted paths.
    """
    files = []
    for path in chain.from_iterable(directory.glob(pattern) for pattern in patterns):
        is_hidden = any(component.startswith(".") for component in path.relative_to(directory).parts)
        if not is_hidden and not path.is_dir() and not is_prepared_dataset(path.parent):
            files.append(path)
    return sorted(files)


def _group_source_files(directory: Path, label_table_path: Path | None) -> dict[tuple[FileFormat, str], list[Path]]:
    sources: dict[tuple[FileFormat, str], list[Path]] = defaultdict(list)
    for file in list_visible_files(directory, *_SOURCE_GLOB_PATTERNS):
        file_format = _detect_candidate_format(file)
        if file_format and not (label_table_path and file.samefile(label_table_path)):
            sources[file_format, _get_source_key(file, file_format)].append(file)
    return sources


def _get_source_key(file: Path, file_format: FileFormat) -> str:
    """Returns a key that is equal for all files of one source."""
    if file_format == "table":
        split_path = parse_split_from_path(file)
        if split_path:
            return f"{split_path.pattern}{file.suffix}"
    if file_format == "csd" or (file_format == "pickle" and file.stem.lower() in SPLITS_BY_ALIAS):
        return str(file.parent)
    return str(file)


def _is_sibling_without_split(file: Path, split_file: Path) -> bool:
    """Detects extra files in the directory of the split files, such as a Hub dataset's `unsupervised` shard."""
    return file.parent == split_file.parent and file.suffix == split_file.suffix and not parse_split_from_path(file)


def _is_sdk_file(file: Path) -> bool:
    return file.suffix.lower() not in (".h5", ".hdf5") and _detect_candidate_format(file) == "csd"


def _detect_candidate_format(path: Path) -> FileFormat | None:
    """Returns None for unrelated files. Raises for an invalid .pkl or .csd file, so that no data is silently lost."""
    if not is_file(path):
        return None
    suffix = path.suffix.lower()
    try:
        file_format = detect_file_format(path)
    except InputError:
        if suffix in (".pkl", ".csd"):
            raise
        return None
    if file_format == "table" and not (suffix in INPUT_TABLE_SUFFIXES and is_clip_table(path, _read_prefix(path))):
        return None
    return file_format


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_FILE_PREFIX_BYTES)
