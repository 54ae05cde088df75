"""The Viterbi search of the forced aligner."""

from itertools import groupby, product

import numpy as np
import pytest

from hf_msa.media.forced_alignment import find_word_spans


@pytest.mark.parametrize("seed", range(6))
def test_viterbi_alignment_matches_exhaustive_search(seed):
    blank = 0
    gap = 3
    frame_count = 7
    emissions = np.random.default_rng(seed).normal(size=(frame_count, 4))
    # Enumerate the frame label sequences that collapse to the words "ab" and "b", with no gap inside a word.
    valid_sequences = {(1, 2, gap, 2), (1, blank, 2, gap, 2)}
    paths = [
        path
        for path in product(range(4), repeat=frame_count)
        if tuple(np.trim_zeros(np.array([label for label, _ in groupby(path)]) - gap) + gap) in valid_sequences
    ]
    best = max(paths, key=lambda path: emissions[range(frame_count), path].sum())
    word_edges = np.diff(np.r_[0, np.array(best) != gap, 0])
    assert (
        find_word_spans(emissions, [[1, 2], [2]], blank, True).ravel().tolist() == np.flatnonzero(word_edges).tolist()
    )


def test_partial_alignment_returns_spoken_prefix():
    emissions = np.log(np.eye(4)[[3, 1, 1, 3, 2, 3, 3, 3]] + 1e-3)
    assert find_word_spans(emissions, [[1], [2], [1, 2]], 0, False).tolist() == [[1, 3], [4, 5]]
    assert find_word_spans(emissions, [[1, 2]] * 5, 0, True) is None
