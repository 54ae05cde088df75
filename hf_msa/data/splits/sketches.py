"""Fixed-size random projections of feature arrays, for comparing arrays up to rounding error."""

import hashlib
from functools import cache

import numpy as np

SKETCH_SIZE = 16
MAX_NEIGHBORS = 8
# The next two constants bound the RMS difference between two arrays after the transform in `compute_sketch`.
MAX_ROUNDING_ERROR = 0.005  # Covers float16, bfloat16, and rounding to 3 significant digits or decimals.
MAX_RELATIVE_ERROR = 0.02  # A fraction of the norm of the values; applies when all features are close to 0.
# Lowers the tolerance for arrays of 1 or 2 values, which would otherwise produce frequent false matches.
_COLLISION_PROBABILITY = 1e-6


def compute_sketch(frames: np.ndarray) -> tuple[np.ndarray, float, int]:
    """Projects `frames` to `SKETCH_SIZE` numbers with a count sketch, which approximately preserves distances.

    A symmetric log transform, linear on [-1, 1], is applied first. It bounds both relative and absolute rounding
    errors, and prevents feature dimensions with large values from dominating the distance.

    Args:
        frames: Finite feature values of any shape.

    Returns:
        The sketch, the Euclidean distance within which the sketch of a rounded copy lies, and the number of nonzero
        values.
    """
    padding_size = -frames.size % SKETCH_SIZE
    values = np.zeros(frames.size + padding_size, np.float32)
    magnitudes = np.maximum(np.abs(frames), 1)
    transformed_frames = frames.clip(-1, 1) * (1 + np.log(magnitudes))
    values[: frames.size] = transformed_frames.ravel()
    value_count = int(np.count_nonzero(values))
    if value_count == 0:
        return np.zeros(SKETCH_SIZE), 0.0, 0
    values *= _generate_signs(values.size.bit_length())[: values.size]
    max_error = min(MAX_ROUNDING_ERROR, _COLLISION_PROBABILITY ** (1 / value_count))
    tolerance = min(max_error * value_count**0.5, MAX_RELATIVE_ERROR * float(np.linalg.norm(values)))
    return values.reshape(-1, SKETCH_SIZE).sum(0), tolerance, value_count


@cache
def _generate_signs(log2_count: int) -> np.ndarray:
    """Derives the signs from a hash, because sketches are stored and NumPy's RNG streams may change across versions."""
    return np.sign(np.frombuffer(hashlib.shake_128(b"hf_msa").digest(2**log2_count), np.int8) | 1)


def find_close_pairs(
    keys: np.ndarray,
    sketches: np.ndarray,
    tolerances: np.ndarray,
    reference_keys: np.ndarray,
    reference_sketches: np.ndarray,
) -> np.ndarray:
    """Finds the rows of two collections that have equal keys and, in every modality, close sketches.

    Args:
        keys: Integers of shape (rows, key columns).
        sketches: Shape (rows, modalities, SKETCH_SIZE). There may be no modalities.
        tolerances: Maximum distances, of shape (rows, modalities).
        reference_keys: `keys` of the collection to search.
        reference_sketches: `sketches` of the collection to search.

    Returns:
        Row indices and the matching reference row indices, of shape (2, pairs). Only the `MAX_NEIGHBORS` nearest
        matches of a row are returned, so the number of pairs is linear even if thousands of rows are duplicates.
    """
    from scipy.spatial import KDTree  # Imported lazily to reduce startup time.

    max_distance = float(np.linalg.norm(tolerances, axis=1).max()) + 1e-9
    # Add the key index as a coordinate, scaled so that rows with different keys are more than max_distance apart.
    key_indices = np.unique(np.concatenate([keys, reference_keys]), axis=0, return_inverse=True)[1]
    vectors = np.concatenate([sketches, reference_sketches]).reshape(len(key_indices), -1)
    points = np.column_stack([key_indices * (2 * max_distance + 1), vectors])
    reference_points, first_rows = np.unique(points[len(keys) :], axis=0, return_index=True)
    distances, neighbors = KDTree(reference_points).query(
        points[: len(keys)], k=MAX_NEIGHBORS, distance_upper_bound=max_distance
    )
    in_range = np.isfinite(distances)
    rows = np.nonzero(in_range)[0]
    reference_rows = first_rows[neighbors[in_range]]
    is_close = np.linalg.norm(sketches[rows] - reference_sketches[reference_rows], axis=-1) <= tolerances[rows]
    return np.stack([rows, reference_rows])[:, is_close.all(1)]
