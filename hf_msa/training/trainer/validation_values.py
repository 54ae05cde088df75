"""Stores each checkpoint's validation predictions, which the reloaded checkpoint must reproduce."""

from pathlib import Path

import numpy as np

from hf_msa.common.paths import is_file

VALIDATION_VALUES_FILE = "validation_values.npy"  # saved in intermediate checkpoints only


def save_validation_values(checkpoint: str, values: np.ndarray) -> None:
    """Writes the predictions of the validation that preceded a checkpoint.

    Args:
        checkpoint: The checkpoint directory.
        values: (clips, task.width) scores or probabilities, in the order of the validation split.
    """
    np.save(Path(checkpoint, VALIDATION_VALUES_FILE), values)


def load_validation_values(checkpoint: Path) -> np.ndarray | None:
    """Loads the predictions that `save_validation_values` wrote.

    Args:
        checkpoint: The checkpoint directory.

    Returns:
        The predictions, or None if the checkpoint has none.
    """
    path = checkpoint / VALIDATION_VALUES_FILE
    return np.load(path) if is_file(path) else None
