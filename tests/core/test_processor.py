"""Tests of `MSAProcessor`."""

import numpy as np
import pytest
import torch
from factories import build_model
from transformers import AutoTokenizer

from hf_msa.common.errors import InputError
from hf_msa.common.feature_ops import compute_column_statistics
from hf_msa.core.processor import MSAProcessor, TruncationWarning
from hf_msa.data.sample import make_sample
from hf_msa.testing import TEST_SPLIT_SIZES


@pytest.fixture
def processor_factory(encoder):
    audio = {"kind": "covarep", "mean": [10.0, 0.0], "std": [2.0, 1.0]}
    return lambda **settings: MSAProcessor(AutoTokenizer.from_pretrained(encoder), {"audio": audio}, **settings)


def test_processor_normalizes_imputes_and_pads(processor_factory):
    frames = [[12, 1], [0, 0], [np.nan, np.inf], [8, -np.inf], [1e300, 1e30]]
    inputs = processor_factory()(["good", "awful plot"], [frames, None])
    assert inputs["audio_features"].tolist() == [[[1, 1], [-1, 10], [0, 10]], [[0, 0]] * 3]
    assert inputs["audio_mask"].tolist() == [[True] * 3, [False] * 3]
    assert inputs["attention_mask"].tolist() == [[1, 1, 1, 0], [1, 1, 1, 1]]


def test_single_clip_matches_batch_and_is_not_mutated(processor_factory):
    frames = np.array([[12, np.nan]], dtype=np.float32)
    expected = processor_factory()(["good"], [frames])
    for inputs in (
        processor_factory()("good", frames),
        processor_factory()("good", frames.tolist()),
        processor_factory()("good", torch.tensor(frames)),
    ):
        torch.testing.assert_close(dict(inputs), dict(expected))
    assert torch.equal(processor_factory()(audio_features=frames)["audio_features"], expected["audio_features"])
    assert np.isnan(frames[0, 1])


def test_statistics_use_only_training_split(encoder):
    _, processor = build_model("tmrn", encoder)
    frames = np.concatenate(make_sample(TEST_SPLIT_SIZES).splits["train"].with_format("numpy")[:]["audio_features"])
    np.testing.assert_allclose(processor.features["audio"]["mean"], frames.mean(0), rtol=1e-5)
    np.testing.assert_allclose(processor.features["audio"]["std"], frames.std(0), rtol=1e-5)


def test_statistics_skip_invalid_frames_and_handle_constant_columns():
    batches = [np.array([[1e6 + 1, 7], [0, 0]]), np.zeros((0, 2)), np.array([[1e6 + 5, 7]])]
    assert compute_column_statistics(batches) == {"mean": [1e6 + 3, 7], "std": [2, 1]}
    assert compute_column_statistics([np.zeros((3, 2))]) is None


def test_word_aligned_features_preserve_word_indices(processor_factory):
    processor = processor_factory(align="words", words=["good"], static_words=True)
    inputs = processor("GOOD, ZAP FILM", [[0, 0], [12, 1]])
    assert processor.tokenizer.convert_ids_to_tokens(inputs["input_ids"][0]) == ["good", "z", "##a", "##p", "film"]
    assert inputs["piece_words"].tolist() == [[0, 1, 1, 1, 2]]
    assert inputs["word_ids"].tolist() == [[1, 0, 0]]
    assert inputs["audio_mask"].tolist() == [[False, True]]


@pytest.mark.parametrize(
    ("column", "expected"),
    [([1, 3, 5, 7], [2, 6]), ([4], [4, 4]), ([1, 2, 3], [1.5, 2.5]), ([2, None, 4, 6], [2, 5])],
)
def test_uniform_alignment_averages_frames_per_word(processor_factory, column, expected):
    frames = [[0, 0] if value is None else [10, value] for value in column]
    assert processor_factory(align="uniform")("nice plot", frames)["audio_features"][0, :, 1].tolist() == expected


@pytest.mark.parametrize("align", [None, "words"])
def test_default_limits_do_not_truncate_longest_corpus_clips(processor_factory, align, recwarn):
    inputs = processor_factory(align=align)("good " * 309, np.ones((309 if align else 11_000, 2)))
    assert inputs["attention_mask"].sum() >= 309 and inputs["audio_mask"].sum() == (309 if align else 11_000)
    assert not recwarn


def test_truncation_warning_reports_clip_count(processor_factory):
    processor = processor_factory(max_tokens=5, max_frames=3)
    with pytest.warns(TruncationWarning, match="2 of 3 clips were truncated"):
        inputs = processor(["good " * 4, "good " * 3, "good"], [None, np.ones((3, 2)), np.ones((4, 2))])
    assert inputs["input_ids"].shape == (3, 5) and inputs["audio_features"].shape == (3, 3, 2)
    with pytest.warns(TruncationWarning, match="1 of 1"):
        inputs = processor_factory(max_tokens=5, align="words", static_words=True)("good " * 8, np.ones((8, 2)))
    assert inputs["word_mask"].shape == inputs["audio_mask"].shape == (1, 5)


def test_special_token_in_transcript_is_tokenized_as_text(processor_factory):
    processor = processor_factory()
    assert processor("good [SEP] film")["input_ids"][0].tolist().count(processor.tokenizer.sep_token_id) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"text": "a", "audio_features": np.ones((2, 3))},
            r"covarep, 2 dimensions.*unknown feature type, 3 dimensions",
        ),
        ({"text": "a", "audio_features": np.ones((1, 2)), "audio_kind": "mel"}, r"covarep, 2 .*mel, 2 "),
        ({"text": "a", "audio_features": [1.0, 2.0]}, r"must have shape \(frames, feature_dim\)"),
        ({"text": "a", "audio_features": [[1, 2], [3]]}, "same dimension in every frame"),
        ({"text": "a", "audio_features": np.ones((2, 2))}, "1 words has 2 audio frames.*--align uniform"),
        ({"text": ["a", "b"], "audio_features": [None]}, "same length for each"),
        ({"text": [3.5]}, "must be a string"),
        ({}, "one or more clips"),
    ],
)
def test_invalid_input_raises_descriptive_error(processor_factory, arguments, message):
    with pytest.raises(InputError, match=message):
        processor_factory(align="words")(**arguments)
