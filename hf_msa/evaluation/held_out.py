"""Selects evaluation clips, and excludes test clips that overlap a checkpoint's training data."""

import logging
from dataclasses import replace

import numpy as np
from datasets import Dataset, DatasetDict, concatenate_datasets

from hf_msa.checkpoints.loading import load_results
from hf_msa.checkpoints.provenance import Provenance, is_training_corpus, load_provenance
from hf_msa.common.errors import InputError
from hf_msa.data.schema import Corpus
from hf_msa.data.splits.leakage import compute_fingerprints, describe_leakage, drop_leaked_labels, find_overlap
from hf_msa.evaluation.data import select_splits

logger = logging.getLogger(__name__)


def select_held_out_clips(corpus: Corpus, checkpoint: str, split: str | None) -> tuple[Corpus, str]:
    """Selects the labeled clips to evaluate a checkpoint on.

    Args:
        corpus: The corpus with all its splits.
        checkpoint: A checkpoint directory or Hub id.
        split: The split to evaluate. None selects the test split, or all held-out clips of automatically split data.

    Returns:
        A single-split corpus, whose `in_sample_ids` are the clips that the checkpoint was trained or calibrated on,
        and a prefix for the dataset name in a report title, such as "the test split of ".

    Raises:
        InputError: No labeled held-out clip remains, or leakage is likely and cannot be checked.
    """
    split_name = split or "test"
    title_prefix = f"the {split_name} split of "
    provenance = load_provenance(checkpoint)
    if split_name == "test" and provenance.may_overlap_test_split(corpus):
        raise InputError(
            f"{corpus.info.name} matches the name or size of the checkpoint's training data but is split differently, "
            "and the training fingerprints are unavailable; see results.json for the test metrics, or add "
            "--single_split test if the clips do not overlap the training data"
        )
    is_split_in_sample = _is_fitted_without_fingerprints(corpus, checkpoint, split_name, provenance)

    # Merging requires complete fingerprints. Without them, only the test split is known to be held out.
    if split is None and corpus.split_seed is not None and not provenance.unrecorded:
        corpus = _merge_into_test_split(corpus, provenance.training_fingerprints)
        title_prefix = ""
    select_splits(corpus, split_name)  # Raises InputError if the split is missing.
    if split_name == "test":
        corpus = drop_leaked_labels(corpus, provenance.training_fingerprints)
        if provenance.unrecorded:
            logger.warning("The leakage check is incomplete: some training fingerprints are unavailable.")
    clips = _select_labeled_clips(corpus, split_name)

    in_sample_ids = np.array(clips["id"][:], object)
    if not is_split_in_sample:
        fitted_fingerprints = provenance.calibration_fingerprints
        if split_name != "test":  # `drop_leaked_labels` has already excluded training clips from a test split.
            fitted_fingerprints = np.concatenate([provenance.training_fingerprints, fitted_fingerprints])
        if len(fitted_fingerprints):
            in_sample_ids = in_sample_ids[find_overlap(compute_fingerprints([clips]), fitted_fingerprints)]
        else:
            in_sample_ids = in_sample_ids[:0]
    corpus = replace(corpus, splits=DatasetDict({split_name: clips}), in_sample_ids=frozenset(in_sample_ids))
    return corpus, title_prefix


def _select_labeled_clips(corpus: Corpus, split: str) -> Dataset:
    clips = corpus.splits[split]
    labeled_indices = [index for index, label in enumerate(clips["label"][:]) if label is not None]
    if not labeled_indices and corpus.trained_on:
        raise InputError(
            f"all labeled test clips of {corpus.info.name} ({corpus.trained_on:,}) overlap the training data; pass "
            "--single_split train --split train to evaluate on them"
        )
    if not labeled_indices:
        raise InputError(f"the {split} split of {corpus.info.name} has no labels: use `hf-msa predict`")
    if corpus.trained_on:
        logger.warning(describe_leakage(corpus.trained_on))
    return clips if len(labeled_indices) == len(clips) else clips.select(labeled_indices)


def _is_fitted_without_fingerprints(corpus: Corpus, checkpoint: str, split: str, provenance: Provenance) -> bool:
    """Returns whether results.json shows that a checkpoint without fingerprints was fitted on `split` of `corpus`."""
    if split != "test" and provenance.unrecorded and is_training_corpus(corpus, checkpoint):
        return True
    if len(provenance.calibration_fingerprints):
        return False
    return any(
        source["sha256"] == corpus.info.sha256 and source["split"] in (None, split)
        for source in load_results(checkpoint).get("calibration_data", ())
    )


def _merge_into_test_split(corpus: Corpus, training_fingerprints: np.ndarray) -> Corpus:
    """Merges all splits, excluding videos with a training clip, and their speakers if another speaker remains."""
    clips = concatenate_datasets(list(corpus.splits.values()))
    video_ids = np.array(clips["video_id"][:])
    is_training_clip = find_overlap(compute_fingerprints([clips]), training_fingerprints)
    is_excluded = np.isin(video_ids, video_ids[is_training_clip])
    if corpus.info.has_speakers:
        speakers = np.array([speaker or "" for speaker in clips["speaker"][:]])
        has_training_speaker = is_excluded | np.isin(speakers, speakers[is_excluded & (speakers != "")])
        if not has_training_speaker.all():
            is_excluded = has_training_speaker
    held_out_indices = np.flatnonzero(~is_excluded)
    if 0 < len(held_out_indices) < len(clips):
        corpus = replace(corpus, trained_on=len(clips) - len(held_out_indices))
        clips = clips.select(held_out_indices)
    return replace(corpus, splits=DatasetDict(test=clips))
