"""Reassigns nonverbal features to other clips, as a control for their contribution to a model."""

from dataclasses import replace

import numpy as np
from datasets import Dataset, DatasetDict, concatenate_datasets

from hf_msa.common.errors import InputError
from hf_msa.data.schema import Corpus


def shuffle_features(corpus: Corpus) -> Corpus:
    """Gives each clip the features of a random other clip of its split. The permutation is the same in every call.

    All modalities of a clip move together. Word-aligned features move only between clips of equal word count, so a
    clip with a unique word count keeps its features.

    Args:
        corpus: The corpus, which is not modified.

    Returns:
        A corpus with the same order of clips, texts and labels.

    Raises:
        InputError: If the corpus has no nonverbal features.
    """
    columns = [f"{modality}_features" for modality in corpus.info.features]
    if not columns:
        raise InputError(f"--shuffle_features requires nonverbal features, but {corpus.info.name} has only text")
    splits = {name: _shuffle_split(split, columns, corpus.info.aligned) for name, split in corpus.splits.items()}
    test_corpora = [shuffle_features(other) if other.info.features else other for other in corpus.test_corpora]
    return replace(corpus, splits=DatasetDict(splits), test_corpora=test_corpora, unshuffled=corpus)


def _shuffle_split(split: Dataset, columns: list[str], is_aligned: bool) -> Dataset:
    if not len(split):
        return split
    groups = np.array([len(text.split()) if is_aligned else 0 for text in split["text"][:]])
    order = np.random.default_rng(0).permutation(len(split))
    source_indices = np.arange(len(split))
    for group in np.unique(groups):
        cycle = order[groups[order] == group]  # A cyclic permutation has no fixed points.
        source_indices[cycle] = np.roll(cycle, 1)
    # Concatenation copies a dataset with an indices mapping, so reorder the small columns and then restore the order.
    other_columns = split.remove_columns(columns).select(source_indices.argsort()).flatten_indices(keep_in_memory=True)
    shuffled = concatenate_datasets([other_columns, split.select_columns(columns)], axis=1)
    return shuffled.select_columns(split.column_names).select(source_indices)
