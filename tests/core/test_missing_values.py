"""Tests that NaN, infinity and float32 overflow in features are treated as missing values, not as zeros."""

import numpy as np
import pytest
from transformers import AutoTokenizer

from hf_msa.common.feature_ops import compute_column_statistics, pool_frames
from hf_msa.core.processor import MSAProcessor

parametrize_missing_values = pytest.mark.parametrize("missing", [np.nan, np.inf, -np.inf, 1e300, None])


@pytest.fixture
def processor_factory(encoder):
    audio = {"kind": None, "mean": [200.0, 0.0], "std": [10.0, 1.0]}
    return lambda **settings: MSAProcessor(AutoTokenizer.from_pretrained(encoder), {"audio": audio}, **settings)


@parametrize_missing_values
def test_statistics_exclude_missing_values(missing):
    frames = np.random.default_rng(0).normal([1e6, 200, 0], [1, 20, 1], (60, 3)).astype(np.float32).astype(float)
    frames[:25, 0] = frames[::3, 1] = np.nan  # Column 0 has no valid value in the first batch.
    statistics = compute_column_statistics(np.split(np.where(np.isnan(frames), missing, frames), 3))
    np.testing.assert_allclose(statistics["mean"], np.nanmean(frames, 0), rtol=1e-9)
    np.testing.assert_allclose(statistics["std"], np.nanstd(frames, 0), rtol=1e-6)


def test_statistics_of_column_without_valid_values_are_finite():
    assert compute_column_statistics([np.array([[np.nan, 1], [np.nan, 5]])]) == {"mean": [0, 3], "std": [1, 2]}


@parametrize_missing_values
def test_missing_value_preserves_clip_mean(processor_factory, missing):
    clips = [[[220, 1], [missing, 2], [240, 3]], [[missing, 1]]]
    features = processor_factory()(["good", "good"], clips)["audio_features"]
    assert features[0].tolist() == [[2, 1], [3, 2], [4, 3]]
    assert features[1, 0].tolist() == [0, 1]  # A feature without valid values is set to the training mean.


@parametrize_missing_values
def test_uniform_alignment_excludes_missing_values(processor_factory, missing):
    frames = [[220, 1], [missing, 3], [240, missing], [260, 5]]
    assert processor_factory(align="uniform")("nice plot", frames)["audio_features"].tolist() == [[[2, 2], [5, 5]]]


def test_word_aligned_features_accept_nan_padding(processor_factory):
    inputs = processor_factory(align="words")("nice long plot", [[220, 1], [np.nan] * 2, [np.nan, 3], [np.nan] * 2])
    assert inputs["audio_mask"].tolist() == [[True, False, True]]
    assert inputs["audio_features"].tolist() == [[[2, 1], [0, 0], [2, 3]]]


def test_pooling_excludes_missing_values():
    frames = np.array([[200, 1], [np.nan, 3], [0, 0], [np.nan, np.nan]], np.float32)
    groups = [np.arange(4), np.array([1]), np.array([2, 3]), np.array([], int)]
    np.testing.assert_array_equal(pool_frames(frames, groups), [[200, 2], [np.nan, 3], [0, 0], [0, 0]])
