"""Validates that the training labels vary and cover the labels of the other splits."""

from collections.abc import Collection

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.data.parsing import format_examples
from hf_msa.data.schema import Corpus


def check_training_labels(corpus: Corpus, pretrained_names: Collection[str] = ()) -> None:
    """Validates the labels of the train split.

    Args:
        corpus: A corpus whose train split is fully labeled.
        pretrained_names: The class or label names of the initial checkpoint, which need not occur in the train split.

    Raises:
        InputError: If the train split has a constant label, or is missing a class or label of another split.
    """
    info = corpus.info
    labels = np.array(corpus.splits["train"]["label"][:])
    train_names = _get_present_names(corpus, "train")
    if (labels == labels[0]).all() and (info.label_names or len(labels) > 1):
        value = repr(format_examples(train_names) or "none") if not info.label_range else _format_scores(labels[0])
        raise InputError(
            f"every label in the train split of {info.name} is {value}: training requires at least 2 distinct labels"
        )
    for split in corpus.splits:
        missing_names = _get_present_names(corpus, split) - train_names - set(pretrained_names)
        if missing_names:
            message = (
                f"the {split} split of {info.name} has labels that never occur in the train split: "
                f"{format_examples(map(repr, missing_names))}. "
                "Correct or remove them, or add training clips with these labels"
            )
            if corpus.split_seed is not None:
                message += ", or change --split_seed"
            raise InputError(message)


def _format_scores(label: np.ndarray) -> str:
    return ", ".join(f"{score:g}" for score in np.ravel(label))


def _get_present_names(corpus: Corpus, split: str) -> set[str]:
    """Returns the classes that occur in `split`, or the multi-label columns that have a positive example."""
    if corpus.info.label_range:
        return set()
    labels = np.array([label for label in corpus.splits[split]["label"][:] if label is not None])
    indices = np.flatnonzero(labels.any(0)) if labels.ndim == 2 else np.unique(labels)
    return {corpus.info.label_names[index] for index in indices}
