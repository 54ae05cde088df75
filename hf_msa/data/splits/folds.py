"""Grouped cross-validation."""

from dataclasses import replace

import numpy as np
from datasets import Dataset, DatasetDict, concatenate_datasets

from hf_msa.common.errors import InputError
from hf_msa.data.metadata import read_column
from hf_msa.data.schema import SPLITS, Corpus
from hf_msa.data.splits.grouping import group_related_clips
from hf_msa.data.splits.hash_split import HELD_OUT_FRACTION
from hf_msa.data.splits.leakage import compute_fingerprints

MAX_GROUP_FRACTION = 0.75


def assign_folds(groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Divides whole groups among folds of similar size: largest group first, into the smallest fold.

    Args:
        groups: The group of each clip.
        fold_count: The number of folds.
        seed: Orders the groups of equal size.

    Returns:
        The 0-based fold of each clip.
    """
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(group_sizes))
    fold_sizes = np.zeros(fold_count, int)
    group_folds = np.zeros(len(group_sizes), int)
    for group in order[np.argsort(-group_sizes[order], kind="stable")]:
        group_folds[group] = fold_sizes.argmin()
        fold_sizes[group_folds[group]] += group_sizes[group]
    return group_folds[group_indices]


def split_groups(groups: np.ndarray, fold_count: int, fold: int, seed: int) -> list[np.ndarray]:
    """Selects the clips of one fold for testing, and about `HELD_OUT_FRACTION` of the others for validation.

    Args:
        groups: The group of each clip.
        fold_count: The number of folds.
        fold: The test fold, counted from 1.
        seed: The random seed.

    Returns:
        The clip indices of each of `SPLITS`. No group is in two of them.

    Raises:
        InputError: If there are too few groups for three non-empty splits in every fold.
    """
    folds = assign_folds(groups, fold_count, seed)
    group_count = len(np.unique(groups))
    fold_group_counts = [len(np.unique(groups[folds == index])) for index in range(fold_count)]
    if group_count < fold_count or group_count - max(fold_group_counts) < 2:
        raise InputError(
            f"{group_count} groups are too few for --folds {fold_count} with a validation split; choose fewer folds or "
            "another --group_column"
        )
    other_indices = np.flatnonzero(folds != fold - 1)
    part_count = min(round(1 / HELD_OUT_FRACTION), group_count - fold_group_counts[fold - 1])
    # The last part never has the largest group.
    is_validation = assign_folds(groups[other_indices], part_count, seed + fold) == part_count - 1
    return [other_indices[~is_validation], other_indices[is_validation], np.flatnonzero(folds == fold - 1)]


def select_fold(corpus: Corpus, fold_count: int, fold: int, group_column: str | None, seed: int) -> Corpus:
    """Replaces the splits of a corpus with those of one cross-validation fold over all labeled clips.

    Args:
        corpus: A labeled corpus.
        fold_count: The number of folds.
        fold: The test fold, counted from 1.
        group_column: Clips with equal values are in one fold. None groups by speaker, video and duplicates.
        seed: The random seed.

    Returns:
        A corpus with train, validation and test splits.

    Raises:
        InputError: If `group_column` has an empty cell, or the groups are too few or too large.
    """
    clips = concatenate_datasets(list(corpus.splits.values()))
    clips = clips.select([index for index, label in enumerate(clips["label"][:]) if label is not None])
    groups = _read_groups(clips, group_column) if group_column else group_related_clips(compute_fingerprints([clips]))
    largest_group_size = np.unique(groups, return_counts=True)[1].max()
    if not group_column and largest_group_size > len(groups) * min(2 / fold_count, MAX_GROUP_FRACTION):
        raise InputError(
            f"speakers, videos and duplicates connect {largest_group_size:,} of {len(groups):,} clips, too many "
            f"for one of {fold_count} folds; pass a --group_column such as video_id"
        )
    indices = split_groups(groups, fold_count, fold, seed)
    splits = DatasetDict(zip(SPLITS, map(clips.select, indices), strict=True))
    return replace(corpus, splits=splits, info=replace(corpus.info, split_error=None), order=None, split_seed=None)


def _read_groups(clips: Dataset, column: str) -> np.ndarray:
    cells = read_column(clips, column)
    if None in cells:
        raise InputError(f"--group_column {column} is empty for the clip {clips['id'][cells.index(None)]!r}")
    return np.array([" ".join(str(cell).casefold().split()) for cell in cells], object)
