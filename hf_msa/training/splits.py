"""Completes the splits of a training corpus, and excludes leaked clips from its test metrics."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np
from datasets import DatasetDict

from hf_msa.checkpoints.provenance import load_provenance
from hf_msa.common.errors import InputError
from hf_msa.data.schema import SPLITS, Corpus
from hf_msa.data.splits.grouping import group_related_clips
from hf_msa.data.splits.hash_split import (
    HELD_OUT_FRACTION,
    compute_group_draws,
    describe_split_error,
    hash_to_unit_interval,
)
from hf_msa.data.splits.leakage import (
    OTHER_MODALITIES_INDEX,
    SPEAKER_INDEX,
    UNKNOWN_HASH,
    VIDEO_INDEX,
    compute_fingerprints,
    describe_leakage,
    drop_leaked_labels,
)

logger = logging.getLogger(__name__)


def ensure_splits(corpus: Corpus, split_seed: int) -> Corpus:
    """Ensures that a corpus has train and validation splits.

    Args:
        corpus: The loaded corpus.
        split_seed: The seed for holding out a validation split from the train split, if the corpus has none.

    Returns:
        The corpus with both splits.

    Raises:
        InputError: If the corpus has no train split, or cannot be split without leakage.
    """
    if corpus.info.split_error:
        raise InputError(f"{corpus.info.name} cannot be split automatically: {corpus.info.split_error}")
    if "train" not in corpus.splits:
        raise InputError(f"{corpus.info.name} has no train split: {_describe_largest_video(corpus)}")
    if "validation" not in corpus.splits:
        corpus = _add_validation_split(corpus, split_seed)
    return corpus


def exclude_leaked_test_labels(corpus: Corpus, checkpoint: str | None) -> Corpus:
    """Removes the labels of test clips that overlap the training data, and logs a warning if there are any.

    Args:
        corpus: The training corpus.
        checkpoint: The initial checkpoint, whose training data also counts as overlap, or None.

    Returns:
        The corpus without the labels of the leaked test clips, which excludes them from the test metrics.
    """
    if "test" in corpus.splits:
        provenance = load_provenance(checkpoint).add_run(corpus)
        if provenance.may_overlap_test_split(corpus):
            leaked_fingerprints = compute_fingerprints([corpus.splits["test"]])
        else:
            leaked_fingerprints = provenance.training_fingerprints
        corpus = drop_leaked_labels(corpus, leaked_fingerprints)
    if corpus.trained_on:
        logger.warning(describe_leakage(corpus.trained_on))
    return corpus


def _add_validation_split(corpus: Corpus, seed: int) -> Corpus:
    """Holds out about `HELD_OUT_FRACTION` of the train split, without dividing any group of related clips."""
    train_split = corpus.splits["train"]
    fingerprints = compute_fingerprints([train_split])
    groups = group_related_clips(fingerprints)
    by_speaker = corpus.info.has_speakers
    if describe_split_error(np.bincount(groups), 2, by_speaker) and _has_train_test_speaker_overlap(corpus):
        # Speakers connect nearly all clips, as in MELD. The provided test split is not speaker-independent either, so
        # group the clips without speakers.
        fingerprints["hashes"][:, SPEAKER_INDEX] = UNKNOWN_HASH
        by_speaker = False
        groups = group_related_clips(fingerprints)
    group_sizes = np.bincount(groups)
    if error := describe_split_error(group_sizes, 2, by_speaker):
        raise InputError(f"{corpus.info.name} has no validation split, and its train split cannot be divided: {error}")

    end_index = SPEAKER_INDEX if fingerprints["other_names_hash"].any() else OTHER_MODALITIES_INDEX
    hash_columns = [fingerprints["raw_text_hash"], fingerprints["hashes"][:, VIDEO_INDEX:end_index]]
    content_hashes = np.column_stack(hash_columns).tolist()
    clip_draws = []
    for video_id, clip_id, hashes in zip(train_split["video_id"][:], train_split["id"][:], content_hashes, strict=True):
        key = hashes if video_id == clip_id else video_id
        clip_draws.append(hash_to_unit_interval(f"validation {key}", seed))
    draws = compute_group_draws(groups, fingerprints, np.array(clip_draws), seed, "validation ")
    draws[2 * group_sizes > len(train_split)] = 1  # a group with over half of the clips stays in the train split
    # Hold out at least one group, and never all groups.
    is_group_held_out = (draws < min(HELD_OUT_FRACTION, draws.max())) | (draws == draws.min())
    is_held_out = is_group_held_out[groups]
    logger.warning(f"{corpus.info.name} has no validation split; holding out {is_held_out.sum():,} training clips")
    splits = corpus.splits | {
        "train": train_split.select(np.flatnonzero(~is_held_out)),
        "validation": train_split.select(np.flatnonzero(is_held_out)),
    }
    return replace(corpus, splits=DatasetDict({split: splits[split] for split in SPLITS if split in splits}))


def _has_train_test_speaker_overlap(corpus: Corpus) -> bool:
    if not corpus.info.has_speakers or "test" not in corpus.splits:
        return False
    train_speakers = set(corpus.splits["train"]["speaker"][:])
    test_speakers = set(corpus.splits["test"]["speaker"][:])
    return bool((train_speakers & test_speakers) - {None})


def _describe_largest_video(corpus: Corpus) -> str:
    clip_counts = Counter(video_id for split in corpus.splits.values() for video_id in split["video_id"][:])
    video_id, count = clip_counts.most_common(1)[0]
    return f"{count:,} of {clip_counts.total():,} clips have video_id {video_id!r}; add a split or a video_id column"
