"""Hash-based group splitting, in which the split of a clip does not depend on unrelated rows."""

import hashlib
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from hf_msa.data.records import ClipRecord
from hf_msa.data.schema import SPLITS
from hf_msa.data.splits.grouping import group_related_clips
from hf_msa.data.splits.leakage import (
    FINGERPRINT_DTYPE,
    SPEAKER_INDEX,
    UNKNOWN_HASH,
    canonicalize_text,
    compute_fingerprint,
    hash_frames,
)

HELD_OUT_FRACTION = 0.1  # Applies to the validation split and to the test split separately.
# Speakers that appear in the same videos can connect nearly all clips into one group, leaving too few to hold out.
MAX_GROUP_FRACTION = 0.9
_TRAIN_INDEX = SPLITS.index("train")
_VALIDATION_INDEX = SPLITS.index("validation")
_TEST_INDEX = SPLITS.index("test")


@dataclass
class AutomaticSplitter:
    """Splits a source that has no explicit splits. `assign_splits` sets `error` and `is_regrouped`.

    Attributes:
        seed: The seed of the hash.
        error: The reason that the splits are unusable for training, if any. They remain usable for prediction.
        is_regrouped: Whether grouping or rebalancing moved a clip out of the split that its video or content hashes to.
    """

    seed: int
    error: str | None = None
    is_regrouped: bool = False

    def assign_splits(self, clips: Iterable[ClipRecord], scratch_directory: Path) -> Iterator[ClipRecord]:
        """Consumes all of `clips`, then yields them in order with `split` set.

        Args:
            clips: All cleaned clips of a source.
            scratch_directory: The directory in which to buffer the clips, whose features may not fit in memory.

        Yields:
            A copy of each clip.
        """
        with TemporaryFile(dir=scratch_directory) as buffer:
            draws = []
            fingerprints = []
            for clip in clips:
                pickle.dump(clip, buffer)
                draws.append(hash_to_unit_interval(_get_split_key(clip), self.seed))
                video_id = clip.video_id if clip.has_video else None
                fingerprints.append(compute_fingerprint(clip.text, video_id, clip.speaker, clip.features))
            split_indices = self._choose_splits(np.array(fingerprints, FINGERPRINT_DTYPE), np.array(draws))
            buffer.seek(0)
            for index in split_indices:
                yield replace(pickle.load(buffer), split=SPLITS[index])

    def _choose_splits(self, fingerprints: np.ndarray, draws: np.ndarray) -> np.ndarray:
        groups = group_related_clips(fingerprints)
        group_sizes = np.bincount(groups)
        group_draws = compute_group_draws(groups, fingerprints, draws, self.seed)
        has_speakers = bool(fingerprints["hashes"][:, SPEAKER_INDEX].any())
        self.error = describe_split_error(group_sizes, len(SPLITS), has_speakers)
        group_splits = _bin_draws(group_draws)
        if len(group_sizes) >= len(SPLITS):
            _rebalance_splits(group_splits, group_sizes, group_draws)
        self.is_regrouped = bool((group_splits[groups] != _bin_draws(draws)).any())
        return group_splits[groups]


def _get_split_key(clip: ClipRecord) -> str:
    """Returns the string to hash. Changing it leaks training clips of released checkpoints into their test split."""
    if clip.has_video:
        return clip.video_id
    feature_hashes = [hash_frames(clip.features[modality]).hex() for modality in sorted(clip.features)]
    return "\n".join([canonicalize_text(clip.text), *feature_hashes])


def compute_group_draws(
    groups: np.ndarray, fingerprints: np.ndarray, draws: np.ndarray, seed: int, prefix: str = ""
) -> np.ndarray:
    """Assigns each group a pseudorandom number that is independent of the row order.

    Args:
        groups: The group index of each clip.
        fingerprints: The `FINGERPRINT_DTYPE` record of each clip.
        draws: A number in [0, 1) for each clip, derived from its video or content.
        seed: The seed for groups that have speakers.
        prefix: A salt that makes the numbers of those groups independent of other draws with the same seed.

    Returns:
        A number in [0, 1) for each group: from its first speaker in hash order, or else from one of its clips.
    """
    speaker_hashes = fingerprints["hashes"][:, SPEAKER_INDEX]
    # Select each group's clip by the low-order bits of its draw. The minimum draw would favor test for large groups.
    low_order_bits = draws * 2**24 % 1
    order = np.lexsort((draws, low_order_bits, speaker_hashes, speaker_hashes == UNKNOWN_HASH))
    _, first_indices = np.unique(groups[order], return_index=True)
    group_draws = []
    for row in order[first_indices]:
        if speaker_hashes[row] == UNKNOWN_HASH:
            group_draws.append(draws[row])
        else:
            group_draws.append(hash_to_unit_interval(f"{prefix}{speaker_hashes[row]}", seed))
    return np.array(group_draws)


def describe_split_error(group_sizes: np.ndarray, split_count: int, has_speakers: bool) -> str | None:
    """Builds the error message for groups that cannot be divided into `split_count` splits.

    Args:
        group_sizes: The number of clips in each group.
        split_count: The number of splits.
        has_speakers: Whether the grouping used a speaker column.

    Returns:
        The cause and the fix, or None if the groups can be split.
    """
    clip_count = group_sizes.sum()
    max_group_size = group_sizes.max()
    if len(group_sizes) < split_count:
        cause = (
            f"{split_count} splits need {split_count} independent groups, "
            f"but its {clip_count:,} clips form {len(group_sizes)}"
        )
    elif has_speakers and max_group_size > MAX_GROUP_FRACTION * clip_count:
        cause = f"{max_group_size:,} of its {clip_count:,} clips form one group (limit: {MAX_GROUP_FRACTION:.0%})"
    else:
        return None
    message = (
        f"{cause}. Clips with the same speaker, video or content are assigned to one split. "
        "Add a split column with train and validation rows"
    )
    if has_speakers:
        message += ", or rename the speaker column to allow a speaker in several splits"
    return message


def _bin_draws(draws: np.ndarray) -> np.ndarray:
    """Maps numbers in [0, 1) to indices into `SPLITS`."""
    conditions = [draws < HELD_OUT_FRACTION, draws < 2 * HELD_OUT_FRACTION]
    return np.select(conditions, [_TEST_INDEX, _VALIDATION_INDEX], _TRAIN_INDEX)


def _rebalance_splits(group_splits: np.ndarray, group_sizes: np.ndarray, group_draws: np.ndarray) -> None:
    """Reassigns groups in place if train has under half of the clips or a split is empty. Requires 3 or more groups."""
    groups_by_size = np.lexsort((group_draws, group_sizes))
    while 2 * group_sizes[group_splits == _TRAIN_INDEX].sum() < group_sizes.sum():
        held_out_groups = groups_by_size[group_splits[groups_by_size] != _TRAIN_INDEX]
        group_splits[held_out_groups[-1]] = _TRAIN_INDEX
    for split_index in (_TEST_INDEX, _VALIDATION_INDEX):
        if split_index not in group_splits:
            source_index = next(index for index in range(len(SPLITS)) if (group_splits == index).sum() > 1)
            # Exclude the largest group of the source split from the candidates.
            candidates = groups_by_size[group_splits[groups_by_size] == source_index][:-1]
            group_splits[candidates[group_draws[candidates].argmin()]] = split_index


def hash_to_unit_interval(key: str, seed: int) -> float:
    """Maps a string to a pseudorandom number with SHA-256, which is stable across library versions.

    Args:
        key: The string to hash.
        seed: The seed.

    Returns:
        A number in [0, 1).
    """
    return int.from_bytes(hashlib.sha256(f"{seed} {key}".encode()).digest()[:6]) / 2**48
