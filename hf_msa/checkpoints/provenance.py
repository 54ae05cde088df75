"""Tracks the data that a checkpoint was trained and calibrated on, for leakage detection."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hf_msa.checkpoints.loading import load_results
from hf_msa.common.atomic_io import open_atomically
from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_file
from hf_msa.core.serialization import TRAINING_FINGERPRINTS_FILE
from hf_msa.data.schema import Corpus
from hf_msa.data.splits.leakage import compute_fingerprints, upgrade_fingerprints

_DATASET_METADATA_KEYS = ("name", "sha256", "clips", "split_seed")


@dataclass
class Provenance:
    """Describes the training and calibration data of a checkpoint.

    Attributes:
        training_fingerprints: The fingerprints of the training and validation clips.
        unrecorded: The results.json metadata of training datasets whose fingerprints are unavailable.
        calibration_fingerprints: The fingerprints of the clips that `hf-msa calibrate` used.
    """

    training_fingerprints: np.ndarray = field(default_factory=lambda: compute_fingerprints([]))
    unrecorded: list[dict[str, Any]] = field(default_factory=list)
    calibration_fingerprints: np.ndarray = field(default_factory=lambda: compute_fingerprints([]))

    def add_run(self, corpus: Corpus) -> "Provenance":
        """Adds the clips of a training run. Validation clips are included, because model selection uses them.

        Args:
            corpus: The corpus of the run.

        Returns:
            A new instance without calibration fingerprints.
        """
        fingerprints = compute_fingerprints(corpus.splits[split] for split in ("train", "validation"))
        return Provenance(np.concatenate([self.training_fingerprints, fingerprints]), self.unrecorded)

    def may_overlap_test_split(self, corpus: Corpus) -> bool:
        """Checks for leakage that fingerprints cannot detect.

        Args:
            corpus: The corpus with all its splits.

        Returns:
            Whether `corpus` matches the metadata of a dataset in `unrecorded` but is split differently.
        """
        return any(
            _matches_dataset(corpus, metadata) and not _has_same_split(corpus, metadata) for metadata in self.unrecorded
        )


def load_provenance(checkpoint: str | None) -> Provenance:
    """Loads the provenance of a checkpoint.

    Args:
        checkpoint: A checkpoint directory or Hub id, or None for a newly initialized model.

    Returns:
        The provenance. Checkpoints from the Hub or from earlier releases have no fingerprints, so their training
        dataset is listed in `unrecorded`.

    Raises:
        InputError: The fingerprint file is corrupt.
    """
    if checkpoint is None:
        return Provenance()
    metadata = load_results(checkpoint).get("data", {})
    path = Path(checkpoint, TRAINING_FINGERPRINTS_FILE)
    fingerprints = _read_fingerprints(path)
    training_fingerprints = fingerprints[~fingerprints["is_calibration"]]
    calibration_fingerprints = fingerprints[fingerprints["is_calibration"]]

    # Calibrating a downloaded checkpoint creates a file with only calibration fingerprints. For an untrained
    # checkpoint from `hf-msa start`, such a file is complete.
    has_only_calibration = len(calibration_fingerprints) > 0 and len(training_fingerprints) == 0
    is_untrained = bool(metadata) and "clips" not in metadata
    unrecorded = metadata.get("unrecorded", [])
    if not is_file(path) or (has_only_calibration and not is_untrained):
        unrecorded = [*unrecorded, {key: metadata[key] for key in _DATASET_METADATA_KEYS if key in metadata}]
    return Provenance(training_fingerprints, unrecorded, calibration_fingerprints)


def save_calibration_fingerprints(checkpoint: str, fingerprints: np.ndarray) -> None:
    """Replaces the calibration entries in `TRAINING_FINGERPRINTS_FILE`, which is never uploaded.

    Args:
        checkpoint: A checkpoint directory.
        fingerprints: The fingerprints of all clips that the calibration is fitted on.
    """
    training_fingerprints = load_provenance(checkpoint).training_fingerprints
    records = np.concatenate([training_fingerprints, fingerprints])
    records["is_calibration"][len(training_fingerprints) :] = True
    with open_atomically(Path(checkpoint, TRAINING_FINGERPRINTS_FILE), binary=True) as file:
        np.save(file, records)


def is_training_corpus(corpus: Corpus, checkpoint: str) -> bool:
    """Compares a corpus with the dataset metadata in a checkpoint's results.json.

    Args:
        corpus: The corpus with all its splits.
        checkpoint: A checkpoint directory or Hub id.

    Returns:
        Whether `corpus` has the splits of the checkpoint's training run.
    """
    metadata = load_results(checkpoint).get("data", {})
    if metadata.get("clips") != corpus.splits.num_rows or metadata.get("split_seed") != corpus.split_seed:
        return False
    return corpus.split_seed is None or metadata["sha256"] == corpus.info.sha256


def _read_fingerprints(path: Path) -> np.ndarray:
    if not is_file(path):
        return compute_fingerprints([])
    try:
        return upgrade_fingerprints(np.load(path, allow_pickle=False))
    except (ValueError, EOFError):
        raise InputError(f"{path} is corrupt: copy it again from the run directory") from None


def _matches_dataset(corpus: Corpus, metadata: dict[str, Any]) -> bool:
    """Compares the clip count and the name as well as the checksum, which changes when rows are reordered."""
    has_same_size = sum(metadata.get("clips", {}).values()) == sum(corpus.splits.num_rows.values())
    has_same_name = metadata.get("name") == corpus.info.name
    if corpus.split_seed is not None:
        return has_same_size or has_same_name
    return has_same_size and (has_same_name or metadata["sha256"] == corpus.info.sha256)


def _has_same_split(corpus: Corpus, metadata: dict[str, Any]) -> bool:
    if corpus.split_seed is None:
        return metadata["clips"].get("test") == corpus.splits.num_rows.get("test")
    # Adding or removing rows preserves the split assignment only if it depends on the per-clip hash alone.
    split_sizes = metadata.get("clips", {})
    is_resized = sum(split_sizes.values()) != sum(corpus.splits.num_rows.values())
    is_unchanged = split_sizes == corpus.splits.num_rows or (is_resized and not corpus.is_regrouped)
    return is_unchanged and metadata.get("split_seed") == corpus.split_seed
