"""File checksums, cache keys and cache directories."""

import hashlib
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import NamedTuple

from datasets import config

from hf_msa.common.features import FeatureSpec
from hf_msa.data.schema import SENTIMENT_RANGE
from hf_msa.media.config import ExtractorSettings

# Checksums of larger files are cached on disk, so that a run does not start by reading gigabytes.
MAX_UNCACHED_FILE_BYTES = 64 * 2**20
_SHA256_HEX_LENGTH = 64
_CACHE_KEY_LENGTH = 32

# These tags are a stored format: they are hashed into the paths of feature caches and into the corpus checksum in
# run.json. Do not change a tag when its class is renamed.
_SERIALIZATION_TAGS = {ExtractorSettings: "ExtractorSettings", FeatureSpec: "FeatureSpec"}


class OfficialFile(NamedTuple):
    """Metadata of a published benchmark file.

    Attributes:
        name: The dataset name to show in results and cards.
        label_range: The minimum and maximum of the label scale.
    """

    name: str
    label_range: tuple[float, float] = SENTIMENT_RANGE


# The checksums are published at https://github.com/thuiar/MMSA.
OFFICIAL_FILES_BY_SHA256 = {
    "d3994fd25681f9c7ad6e9c6596a6fe9b4beb85ff7d478ba978b124139002e5f9": OfficialFile(
        "CMU-MOSI, MMSA's official aligned_50.pkl"
    ),
    "78e0f8b5ef8ff71558e7307848fc1fa929ecb078203f565ab22b9daab2e02524": OfficialFile(
        "CMU-MOSI, MMSA's official unaligned_50.pkl"
    ),
    "45eccfb748a87c80ecab9bfac29582e7b1466bf6605ff29d3b338a75120bf791": OfficialFile(
        "CMU-MOSEI, MMSA's official aligned_50.pkl"
    ),
    "ad8b23d50557045e7d47959ce6c5b955d8d983f2979c7d9b7b9226f6dd6fec1f": OfficialFile(
        "CMU-MOSEI, MMSA's official unaligned_50.pkl"
    ),
    "c9e20c13ec0454d98bb9c1e520e490c75146bfa2dfeeea78d84de047dbdd442f": OfficialFile(
        "CH-SIMS, MMSA's official unaligned pickle", (-1.0, 1.0)
    ),
}


def get_cache_directory(name: str) -> Path:
    """Returns a subdirectory of this package's cache, and creates it if necessary.

    Args:
        name: The path of the subdirectory, relative to `HF_DATASETS_CACHE/hf_msa`.

    Returns:
        The directory.
    """
    directory = Path(config.HF_DATASETS_CACHE, "hf_msa", name)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def compute_cache_key(*values: object) -> str:
    """Hashes values into a key that does not depend on the class name or `repr` of any dataclass.

    Args:
        *values: Scalars and paths, or tuples, lists, dicts and dataclasses of them. The order of dict items and of
            dataclass fields affects the key.

    Returns:
        The first 32 hexadecimal digits of the SHA-256 of the serialized values.
    """
    return hashlib.sha256(_serialize_value(values).encode()).hexdigest()[:_CACHE_KEY_LENGTH]


def compute_checksum(files: list[Path]) -> str:
    """Computes the checksum of the contents of `files`.

    Args:
        files: The files to hash. Their order affects the result.

    Returns:
        The SHA-256 of a single file, or else the SHA-256 of the concatenated hexadecimal digests of the files.
    """
    digests = [_get_file_checksum(path) for path in files]
    if len(digests) == 1:
        return digests[0]
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def _serialize_value(value: object) -> str:
    """Serializes `value` in Python syntax. Any change to the output invalidates existing feature caches."""
    if is_dataclass(value):
        tag = next((tag for tagged_class, tag in _SERIALIZATION_TAGS.items() if isinstance(value, tagged_class)), "")
        items = [f"{field.name}={_serialize_value(getattr(value, field.name))}" for field in fields(value)]
        return f"{tag}({', '.join(items)})"
    if isinstance(value, dict):
        items = [f"{_serialize_value(key)}: {_serialize_value(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_serialize_value, value))}]"
    if isinstance(value, tuple):
        trailing_comma = "," if len(value) == 1 else ""
        return f"({', '.join(map(_serialize_value, value))}{trailing_comma})"
    return repr(value)


def _get_file_checksum(path: Path) -> str:
    """Returns the SHA-256 of `path`. A large file's digest is cached until its size or timestamps change."""
    stat = path.stat()
    if stat.st_size <= MAX_UNCACHED_FILE_BYTES:
        return _compute_sha256(path)
    cache_key = compute_cache_key(path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    cache_file = get_cache_directory("checksums") / cache_key
    if cache_file.exists():
        digest = cache_file.read_text()
        if len(digest) == _SHA256_HEX_LENGTH:
            return digest
    digest = _compute_sha256(path)
    cache_file.write_text(digest)
    return digest


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
