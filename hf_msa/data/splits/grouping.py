"""Groups clips that are not statistically independent, and detects duplicates."""

from collections.abc import Hashable, Sequence

import numpy as np

from hf_msa.data.splits.leakage import (
    MIN_IDENTIFYING_VALUES,
    SPEAKER_INDEX,
    TEXT_INDEX,
    UNKNOWN_HASH,
    VIDEO_INDEX,
    find_duplicates,
)


def group_related_clips(fingerprints: np.ndarray) -> np.ndarray:
    """Groups the clips that must be in one split: those with the same speaker or video, and duplicates.

    Args:
        fingerprints: A non-empty array of `FINGERPRINT_DTYPE`.

    Returns:
        The group index of each clip.
    """
    id_hashes = fingerprints["hashes"][:, [VIDEO_INDEX, SPEAKER_INDEX]]
    # Equal text alone does not make clips of different videos or speakers duplicates: "Yeah." would merge their groups.
    has_no_ids = (id_hashes == UNKNOWN_HASH).all(1)
    has_identifying_features = fingerprints["value_counts"].sum(1) >= MIN_IDENTIFYING_VALUES
    comparable_rows = np.flatnonzero(has_no_ids | has_identifying_features)
    edges = []
    if len(comparable_rows):
        comparable = fingerprints[comparable_rows]
        edges.append(comparable_rows[find_duplicates(comparable, comparable, [TEXT_INDEX])])
    for column in id_hashes.T:
        rows = np.flatnonzero(column != UNKNOWN_HASH)
        _, first_indices, id_indices = np.unique(column[rows], return_index=True, return_inverse=True)
        edges.append(np.stack([rows, rows[first_indices[id_indices]]]))
    return _label_connected_components(np.concatenate(edges, axis=1), len(fingerprints))


def find_distinct_rows(fingerprints: np.ndarray, labels: Sequence[Hashable]) -> list[int]:
    """Selects the first clip of each set of duplicates.

    Duplicates have the same text and features, and also the same label or the same video and speaker.

    Args:
        fingerprints: An array of `FINGERPRINT_DTYPE`.
        labels: The label of each clip.

    Returns:
        Indices into `fingerprints`, in ascending order.
    """
    if not len(fingerprints):
        return []
    duplicate_pairs = find_duplicates(fingerprints, fingerprints, [TEXT_INDEX])
    content_ids = _label_connected_components(duplicate_pairs, len(fingerprints)).tolist()
    id_hashes = map(tuple, fingerprints["hashes"][:, [VIDEO_INDEX, SPEAKER_INDEX]].tolist())
    visited_id_keys: set[Hashable] = set()
    visited_label_keys: set[Hashable] = set()
    distinct_rows = []
    for row, (content_id, clip_hashes, label) in enumerate(zip(content_ids, id_hashes, labels, strict=True)):
        id_key = (content_id, clip_hashes)
        label_key = (content_id, label)
        if id_key not in visited_id_keys and label_key not in visited_label_keys:
            distinct_rows.append(row)
        visited_id_keys.add(id_key)
        visited_label_keys.add(label_key)
    return distinct_rows


def _label_connected_components(edges: np.ndarray, node_count: int) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph  # Imported lazily to reduce startup time.

    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(node_count, node_count))
    return csgraph.connected_components(graph, directed=False)[1]
