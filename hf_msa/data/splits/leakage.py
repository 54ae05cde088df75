"""Detects train/test leakage by comparing clip fingerprints."""

import hashlib
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product

import ftfy
import numpy as np
from datasets import Dataset, DatasetDict

from hf_msa.common.arrow import iterate_clips
from hf_msa.common.features import NONVERBAL_MODALITIES, get_column_modality
from hf_msa.data.schema import Corpus
from hf_msa.data.splits.sketches import SKETCH_SIZE, compute_sketch, find_close_pairs

UNKNOWN_HASH = 0

# Column indices of the `hashes` field.
TEXT_INDEX = 0
VIDEO_INDEX = 1
AUDIO_INDEX = 2
VISION_INDEX = 3
OTHER_MODALITIES_INDEX = 4
SPEAKER_INDEX = 5
FEATURE_COLUMN_COUNT = SPEAKER_INDEX - AUDIO_INDEX

# Treat videos as renamed if at least MIN_RENAMED_CLIPS and MIN_RENAMED_FRACTION of the clips match only without ids.
MIN_RENAMED_CLIPS = 5
MIN_RENAMED_FRACTION = 0.1
# This many matching nonzero feature values identify a clip regardless of its video and speaker ids.
MIN_IDENTIFYING_VALUES = 8
# The record type of seen_clips.npy.
FINGERPRINT_DTYPE = np.dtype(
    [
        ("hashes", "<u8", (6,)),  # UNKNOWN_HASH marks a column that the dataset does not have.
        ("raw_text_hash", "<u8"),  # The hash of the text without Unicode normalization.
        ("other_names_hash", "<u8"),  # The hash of the names of the modalities in OTHER_MODALITIES_INDEX.
        ("sketches", "<f4", (FEATURE_COLUMN_COUNT, SKETCH_SIZE)),
        ("tolerances", "<f4", (FEATURE_COLUMN_COUNT,)),
        ("value_counts", "<u4", (FEATURE_COLUMN_COUNT,)),
        ("is_legacy", "?"),  # True if converted from the legacy layout, which has only exact hashes.
        ("is_calibration", "?"),  # True if the clip was used by `hf-msa calibrate` and not for training.
    ]
)


def canonicalize_text(text: str) -> str:
    """Normalizes case and whitespace.

    Args:
        text: A transcript.

    Returns:
        The case-folded text, with single spaces between words.
    """
    return " ".join(text.casefold().split())


def hash_frames(frames: np.ndarray) -> bytes:
    """Hashes a feature array.

    Args:
        frames: An array of shape `(frames, feature_dim)`.

    Returns:
        The SHA-1 digest of the float32 values, with non-finite values replaced by 0.
    """
    return hashlib.sha1(_fill_missing_values(frames), usedforsecurity=False).digest()


def _fill_missing_values(frames: np.ndarray) -> np.ndarray:
    """Replaces non-finite values with 0, for compatibility with legacy fingerprints."""
    is_finite = np.isfinite(frames)
    if not is_finite.all():
        frames = np.where(is_finite, frames, 0)
    return np.ascontiguousarray(frames, np.float32)


def _hash_bytes(data: bytes | None) -> int:
    return UNKNOWN_HASH if data is None else int.from_bytes(hashlib.sha256(data).digest()[:8])


def _normalize_text(text: str) -> str:
    # ftfy is slow, so skip it for printable ASCII without HTML entities, which it does not modify.
    if not (text.isascii() and text.isprintable()) or "&" in text:
        text = unicodedata.normalize("NFKC", ftfy.fix_text(text))
    return canonicalize_text(text)


def compute_fingerprint(
    text: str, video_id: str | None, speaker: str | None, features: Mapping[str, np.ndarray]
) -> tuple:
    """Computes the fingerprint of one clip.

    Args:
        text: The transcript.
        video_id: The video id, or None if the clip has no video.
        speaker: The speaker id, or None if unknown.
        features: Frames by modality. A modality that the dataset does not have is absent.

    Returns:
        The fields of `FINGERPRINT_DTYPE`, in order.
    """
    feature_digests: list[bytes | None] = []
    sketch_results = []
    other_names = [name for name in sorted(features) if name not in NONVERBAL_MODALITIES and len(features[name])]
    other_values = np.concatenate([features[name].reshape(1, -1) for name in other_names], 1) if other_names else None
    for frames in (*map(features.get, NONVERBAL_MODALITIES), other_values):
        if frames is None:
            feature_digests.append(None)
            sketch_results.append(compute_sketch(np.zeros(0)))
        else:
            frames = _fill_missing_values(frames)
            feature_digests.append(hash_frames(frames))
            sketch_results.append(compute_sketch(frames))
    sketches, tolerances, value_counts = zip(*sketch_results, strict=True)

    hash_inputs = [
        _normalize_text(text).encode(),
        None if video_id is None else video_id.encode(),
        *feature_digests,
        _normalize_text(speaker).encode() if speaker else None,
    ]
    hashes = [_hash_bytes(data) for data in hash_inputs]
    raw_text_hash = _hash_bytes(canonicalize_text(text).encode())
    is_legacy = is_calibration = False
    other_names_hash = _hash_bytes(" ".join(other_names).encode() or None)
    return hashes, raw_text_hash, other_names_hash, sketches, tolerances, value_counts, is_legacy, is_calibration


def compute_fingerprints(splits: Iterable[Dataset]) -> np.ndarray:
    """Computes the fingerprints of all clips.

    Args:
        splits: Datasets in the corpus schema.

    Returns:
        An array of `FINGERPRINT_DTYPE` with one record per clip, in order.
    """
    fingerprints = (
        compute_fingerprint(
            clip["text"],
            None if clip["video_id"] == clip["id"] else clip["video_id"],
            clip.get("speaker"),
            {modality: frames for column, frames in clip.items() if (modality := get_column_modality(column))},
        )
        for split in splits
        for batch in iterate_clips(split)
        for clip in batch
    )
    return np.fromiter(fingerprints, FINGERPRINT_DTYPE)


def upgrade_fingerprints(stored: np.ndarray) -> np.ndarray:
    """Converts the contents of a seen_clips.npy file of any release to the current layout.

    Args:
        stored: An array of `FINGERPRINT_DTYPE`, with or without the other modalities, or a row of text, video, audio
            and vision hashes for each clip.

    Returns:
        An array of `FINGERPRINT_DTYPE`.

    Raises:
        ValueError: If `stored` has another layout.
    """
    if stored.dtype == FINGERPRINT_DTYPE:
        return stored
    upgraded = np.zeros(len(stored), FINGERPRINT_DTYPE)
    if set(stored.dtype.names or ()) == set(upgraded.dtype.names or ()) - {"other_names_hash"}:
        upgraded["hashes"] = np.insert(stored["hashes"], OTHER_MODALITIES_INDEX, UNKNOWN_HASH, axis=1)
        for name in ("raw_text_hash", "is_legacy", "is_calibration"):
            upgraded[name] = stored[name]
        for name in ("sketches", "tolerances", "value_counts"):
            upgraded[name][:, :-1] = stored[name]
        return upgraded
    if stored.dtype != np.uint64 or stored.shape[1:] != (OTHER_MODALITIES_INDEX,):
        raise ValueError(f"unknown fingerprint layout: dtype {stored.dtype}, shape {stored.shape}")
    upgraded["hashes"][:, :OTHER_MODALITIES_INDEX] = stored
    upgraded["raw_text_hash"] = stored[:, TEXT_INDEX]
    upgraded["is_legacy"] = True
    return upgraded


def find_overlap(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Finds the clips that also occur in a reference set, such as the training data.

    Two clips match if their text is equal and the other columns that both have are equal up to rounding.

    Args:
        queries: The clips to check, as an array of `FINGERPRINT_DTYPE`.
        references: The clips to search, as an array of `FINGERPRINT_DTYPE`.

    Returns:
        A boolean mask over `queries`.
    """
    is_match = _match_fingerprints(queries, references)

    # Different videos can have equal sentences. If MIN_RENAMED_CLIPS texts that are unique in `references` recur under
    # other ids, assume that the videos were renamed and ignore the ids.
    _, first_indices, text_counts = np.unique(
        references["hashes"][:, TEXT_INDEX], return_index=True, return_counts=True
    )
    unique_references = references[first_indices[text_counts == 1]]
    # Legacy fingerprints have no sketches to match rounded features with, so ignore their feature hashes as well.
    unique_references["hashes"][unique_references["is_legacy"], AUDIO_INDEX:SPEAKER_INDEX] = UNKNOWN_HASH
    queries_without_ids = queries.copy()
    queries_without_ids["hashes"][:, [VIDEO_INDEX, SPEAKER_INDEX]] = UNKNOWN_HASH
    is_renamed = _match_fingerprints(queries_without_ids, unique_references) & ~is_match
    if is_renamed.sum() >= max(MIN_RENAMED_CLIPS, MIN_RENAMED_FRACTION * len(queries)):
        return is_match | is_renamed | _match_fingerprints(queries_without_ids, references)
    return is_match


def _match_fingerprints(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    is_match = np.zeros(len(queries), bool)
    is_legacy = references["is_legacy"]
    for candidates, matcher in (
        (references[is_legacy], _match_legacy_hashes),
        (references[~is_legacy], _match_sketches),
    ):
        group_pairs = product(_group_by_known_columns(queries), _group_by_known_columns(candidates))
        for (query_rows, query_mask), (candidate_rows, candidate_mask) in group_pairs:
            column_mask = query_mask & candidate_mask
            if queries["other_names_hash"][query_rows[0]] != candidates["other_names_hash"][candidate_rows[0]]:
                column_mask[OTHER_MODALITIES_INDEX] = False
            is_match[query_rows] |= matcher(queries[query_rows], candidates[candidate_rows], column_mask)
    return is_match


def _group_by_known_columns(fingerprints: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns the row indices and the column mask of each combination of known columns and other modalities."""
    keys = np.column_stack([fingerprints["hashes"] != UNKNOWN_HASH, fingerprints["other_names_hash"]])
    unique_keys, key_indices = np.unique(keys, axis=0, return_inverse=True)
    return [(np.flatnonzero(key_indices == index), key[:-1] > 0) for index, key in enumerate(unique_keys)]


def _match_legacy_hashes(queries: np.ndarray, references: np.ndarray, column_mask: np.ndarray) -> np.ndarray:
    """Matches hashes exactly. A legacy hash is of the raw text, which may equal a query's raw or normalized text."""
    reference_keys = set(map(tuple, references["hashes"][:, column_mask].tolist()))
    rows = zip(queries["hashes"][:, column_mask].tolist(), queries["raw_text_hash"].tolist(), strict=True)
    return np.array(
        [tuple(key) in reference_keys or (raw_text_hash, *key[1:]) in reference_keys for key, raw_text_hash in rows]
    )


def _match_sketches(queries: np.ndarray, references: np.ndarray, column_mask: np.ndarray) -> np.ndarray:
    """Matches features up to rounding. Queries with few feature values must also have equal video and speaker ids."""
    modality_mask = column_mask[AUDIO_INDEX:SPEAKER_INDEX]
    is_identifiable = queries["value_counts"][:, modality_mask].sum(1) >= MIN_IDENTIFYING_VALUES
    id_columns = [column for column in (VIDEO_INDEX, SPEAKER_INDEX) if column_mask[column]]
    is_match = np.zeros(len(queries), bool)
    for row_mask, key_columns in ((is_identifiable, [TEXT_INDEX]), (~is_identifiable, [TEXT_INDEX, *id_columns])):
        rows = np.flatnonzero(row_mask)
        if len(rows):
            matched_indices, _ = find_duplicates(queries[rows], references, key_columns, modality_mask)
            is_match[rows[matched_indices]] = True
    return is_match


def find_duplicates(
    queries: np.ndarray, references: np.ndarray, key_columns: list[int], modalities: np.ndarray | slice = np.s_[:]
) -> np.ndarray:
    """Pairs clips with their duplicates in `references`.

    Args:
        queries: A non-empty array of `FINGERPRINT_DTYPE`.
        references: The non-empty array of `FINGERPRINT_DTYPE` to search.
        key_columns: The indices of the `hashes` columns that must be equal.
        modalities: A mask or slice of the modalities whose features must be equal up to rounding.

    Returns:
        Indices into `queries` and `references`, of shape `(2, pairs)`.
    """
    return find_close_pairs(
        queries["hashes"][:, key_columns],
        queries["sketches"][:, modalities],
        queries["tolerances"][:, modalities],
        references["hashes"][:, key_columns],
        references["sketches"][:, modalities],
    )


def drop_leaked_labels(corpus: Corpus, training_fingerprints: np.ndarray) -> Corpus:
    """Removes the labels of test clips that overlap the training data, so that they are predicted but not evaluated.

    Args:
        corpus: A corpus with a labeled test split.
        training_fingerprints: The fingerprints of the clips that the model was trained or validated on.

    Returns:
        The corpus, with the number of removed labels in `trained_on`.
    """
    test_split = corpus.splits["test"]
    labels = test_split["label"][:]
    leak_mask = find_overlap(compute_fingerprints([test_split]), training_fingerprints)
    masked_labels = [None if is_leaked else label for label, is_leaked in zip(labels, leak_mask, strict=True)]
    if masked_labels == labels:
        return corpus
    label_feature = test_split.features["label"]
    test_split = test_split.remove_columns("label").add_column("label", masked_labels, feature=label_feature)
    splits = DatasetDict(corpus.splits | {"test": test_split})
    return replace(corpus, splits=splits, trained_on=masked_labels.count(None) - labels.count(None))


def describe_leakage(clip_count: int) -> str:
    """Formats the notice about test clips that were excluded because of leakage.

    Args:
        clip_count: The number of excluded clips.

    Returns:
        A one-sentence message.
    """
    return (
        f"The test metrics exclude {clip_count:,} clips that overlap, or may overlap, the training or validation data."
    )
