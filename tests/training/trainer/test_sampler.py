"""Tests for the length-grouped sampler."""

import numpy as np
import pytest

from hf_msa.training.trainer.sampler import LengthSampler


def sample_indices(lengths, epoch=0, seed=0):
    return list(LengthSampler(lengths, 32, seed, lambda: epoch))


@pytest.mark.parametrize("clip_count", [1, 31, 32, 33, 1000])
def test_sampler_yields_each_index_once(clip_count):
    assert sorted(sample_indices(np.arange(clip_count) + 1)) == list(range(clip_count))


def test_sampling_order_depends_only_on_seed_and_epoch():
    lengths = np.arange(200) % 9 + 1
    assert sample_indices(lengths) == sample_indices(lengths)
    assert sample_indices(lengths, epoch=1) != sample_indices(lengths) != sample_indices(lengths, seed=1)


def test_per_process_batches_have_low_padding():
    lengths = np.random.default_rng(0).integers(3, 60, 1024)
    shards = lengths[sample_indices(lengths)].reshape(-1, 8)
    assert shards.max(1).sum() * 8 < 1.1 * lengths.sum()
    assert abs(np.corrcoef(shards.mean(1), np.arange(len(shards)))[0, 1]) < 0.5
