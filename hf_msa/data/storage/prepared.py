"""Reads and writes prepared dataset directories: Parquet files, a dataset card and a JSON manifest."""

import glob
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict
from datasets.exceptions import DatasetsError
from pyarrow import ArrowException

from hf_msa.common.errors import InputError, find_write_error
from hf_msa.common.features import NONVERBAL_MODALITIES, FeatureSpec
from hf_msa.common.paths import is_file
from hf_msa.data.checksums import compute_checksum
from hf_msa.data.parsing import format_one_line
from hf_msa.data.schema import SPLITS, Corpus, CorpusInfo, build_features, get_feature_type_columns
from hf_msa.data.storage.card import build_dataset_card

# Version 2 adds classification and multi-label tasks. Version 3 adds speakers, metadata columns, other modalities and
# several regression targets. A dataset is written with the lowest version that can represent it.
MAX_FORMAT_VERSION = 3
MANIFEST_FILE = "hf_msa_dataset.json"
SPLIT_FILES = {split: f"data/{split}.parquet" for split in SPLITS}
# These CorpusInfo fields are stored at the top level of the manifest, because 0.1.0 rejects unknown keys in `info`.
_TOP_LEVEL_FIELDS = ("scale", "task", "label_names", "label_columns", "has_speakers", "split_error", "metadata_columns")
# Manifests written by 0.1.0 record an inferred scale only as a note that contains this text. Do not reword it.
_LEGACY_INFERRED_SCALE_NOTE = "scale was inferred"


def is_prepared_dataset(directory: Path) -> bool:
    """Checks whether a path is a prepared dataset.

    Args:
        directory: The path to check.

    Returns:
        True if it contains `MANIFEST_FILE`.
    """
    return is_file(directory / MANIFEST_FILE)


def write_dataset_metadata(directory: Path, info: CorpusInfo, split_sizes: dict[str, int], summary: str) -> None:
    """Writes the manifest and the dataset card.

    Args:
        directory: The dataset directory, which must already contain the Parquet files.
        info: The dataset metadata.
        split_sizes: The number of clips in each non-empty split.
        summary: The conversion summary, for the card.
    """
    info_fields = asdict(info)
    top_level_fields = {name: info_fields.pop(name) for name in _TOP_LEVEL_FIELDS}
    manifest = {
        "format_version": _select_format_version(info),
        **top_level_fields,
        "info": info_fields,
        "clips": split_sizes,
    }
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")

    split_files = {split: SPLIT_FILES[split] for split in split_sizes}
    files_sha256 = compute_checksum([directory / name for name in split_files.values()])
    card = build_dataset_card(info, split_files, files_sha256, summary)
    (directory / "README.md").write_text(card, encoding="utf-8")


def load_prepared_dataset(directory: Path) -> Corpus:
    """Loads a prepared dataset and validates it against its manifest.

    Args:
        directory: The dataset directory.

    Returns:
        The corpus, with memory-mapped splits.

    Raises:
        InputError: If a file is missing or corrupt, or the format version is unsupported.
    """
    info, split_sizes = _read_manifest(directory / MANIFEST_FILE)
    paths = [directory.absolute() / SPLIT_FILES[split] for split in split_sizes]
    splits = DatasetDict()
    for (split, expected_size), path in zip(split_sizes.items(), paths, strict=True):
        try:
            clips = Dataset.from_parquet(glob.escape(str(path)), split=split)
        except (FileNotFoundError, ArrowException, DatasetsError) as error:
            if find_write_error(error):  # Writing the `datasets` cache failed, so `path` is not the cause.
                raise
            raise InputError(f"{path}: file is missing or corrupt; run hf-msa prepare again") from None
        # Drop the feature type columns: `info` has the same values, and options can override them there.
        redundant_columns = [name for name in get_feature_type_columns(info) if name in clips.column_names]
        splits[split] = clips.remove_columns(redundant_columns)
        if len(clips) != expected_size or splits[split].features != build_features(info):
            raise InputError(
                f"{path}: row count or schema does not match {MANIFEST_FILE} (expected {expected_size} rows, "
                f"got {len(clips)} with columns {clips.column_names}); run hf-msa prepare again"
            )
    return Corpus(splits, info, parquet_files=paths, files=[directory / MANIFEST_FILE, *paths])


def _select_format_version(info: CorpusInfo) -> int:
    has_several_targets = info.label_range and info.label_names
    if info.has_speakers or info.metadata_columns or has_several_targets or info.features.keys() - NONVERBAL_MODALITIES:
        return 3
    if info.label_names:
        return 2
    return 1


def _read_manifest(path: Path) -> tuple[CorpusInfo, dict[str, int]]:
    """Returns the dataset metadata and the number of clips in each split."""
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
        version = manifest["format_version"]
        if version <= MAX_FORMAT_VERSION:
            info = _parse_corpus_info(manifest)
            return info, {split: manifest["clips"][split] for split in SPLITS if split in manifest["clips"]}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: manifest is corrupt ({format_one_line(error)}); run hf-msa prepare again") from None
    raise InputError(f"{path}: unsupported format version {version} (maximum: {MAX_FORMAT_VERSION}); upgrade hf-msa")


def _parse_corpus_info(manifest: dict[str, Any]) -> CorpusInfo:
    fields = manifest["info"]
    fields["features"] = {modality: FeatureSpec(**spec) for modality, spec in fields["features"].items()}
    if fields["label_range"]:
        fields["label_range"] = tuple(fields["label_range"])
    is_scale_inferred = any(_LEGACY_INFERRED_SCALE_NOTE in note for note in fields.get("notes", ()))
    fields["scale"] = "inferred" if is_scale_inferred else "stated"
    fields |= {name: manifest[name] for name in _TOP_LEVEL_FIELDS if name in manifest}
    return CorpusInfo(**fields)
