"""Property-based tests of padding removal and subword pooling."""

from pathlib import Path

import data_layouts as layouts
import numpy as np
from data_layouts import FEATURE_DIMS, SUBWORDS_BY_WORD, Example
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hf_msa.data.options import SourceOptions
from hf_msa.data.readers.mmsa import read_mmsa
from hf_msa.data.readers.mult import read_mult
from hf_msa.data.tables.table import Table

HYPOTHESIS_SETTINGS = settings(max_examples=60, deadline=None, derandomize=True, database=None)
SOURCE_PATH = Path("generated.pkl")


@st.composite
def draw_example(draw, aligned):
    """Draws a clip with random all-zero frames, so that they occur at the start, in the middle and at the end."""
    words = draw(st.lists(st.sampled_from(list(SUBWORDS_BY_WORD)), min_size=1, max_size=8))
    features = {}
    for modality, feature_dim in FEATURE_DIMS.items():
        frame_count = len(words) if aligned else draw(st.integers(1, 16))
        values = draw(arrays("f4", (frame_count, feature_dim), elements=st.integers(-50, 50)))
        features[modality] = values * draw(arrays(bool, (frame_count, 1)))
    return Example("video", 1, "train", words, 1.0, **features)


def strip_zero_frames(frames, from_left):
    rows = frames.tolist()
    index = 0 if from_left else -1
    while rows and not any(rows[index]):
        rows.pop(index)
    return rows


def read_mult_clip(example, aligned):
    rows = {"line 2": {"video_id": "video", "text": example.text}}
    label_table = Table(SOURCE_PATH, rows, {"video_id", "text"}, [])
    content = layouts.build_mult_content([example], aligned=aligned)
    (clip,) = read_mult(SOURCE_PATH, content, label_table, SourceOptions()).clips
    return clip


@HYPOTHESIS_SETTINGS
@given(draw_example(aligned=False), st.booleans())
def test_explicit_lengths_restore_unpadded_frames(example, pad_left):
    example.audio[-1, 0] = 1  # An all-zero last frame would make the padding side ambiguous.
    (clip,) = read_mmsa(SOURCE_PATH, layouts.build_mmsa_content([example], pad_left), SourceOptions()).clips
    assert clip.features["audio"].tolist() == example.audio.tolist()


@HYPOTHESIS_SETTINGS
@given(draw_example(aligned=False))
def test_reader_without_lengths_strips_only_padding_side(example):
    (mmsa_clip,) = read_mmsa(
        SOURCE_PATH, layouts.build_mmsa_content([example], include_lengths=False), SourceOptions()
    ).clips
    assert mmsa_clip.features["vision"].tolist() == strip_zero_frames(example.vision, from_left=False)
    mult_clip = read_mult_clip(example, aligned=False)
    assert mult_clip.features["vision"].tolist() == strip_zero_frames(example.vision, from_left=True)


@HYPOTHESIS_SETTINGS
@given(draw_example(aligned=True))
def test_aligned_mult_preserves_leading_zero_frames(example):
    assert read_mult_clip(example, aligned=True).features["vision"].tolist() == example.vision.tolist()


@HYPOTHESIS_SETTINGS
@given(draw_example(aligned=True), st.integers(3, 26), st.booleans())
def test_word_features_equal_mean_of_subword_features(piece_tokenizer, example, length, repeat_frames):
    content = layouts.build_aligned_mmsa_content([example], length)
    word_indices = [index for index, word in enumerate(example.words) for _ in SUBWORDS_BY_WORD[word]][: length - 2]
    expected = example.audio[: word_indices[-1] + 1]
    if not repeat_frames:
        # Set every feature of subword k to k + 1.
        subword_values = np.arange(1, len(word_indices) + 1)
        content["train"]["audio"][0, 1 : len(word_indices) + 1] = subword_values[:, None]
        means = [subword_values[np.equal(word_indices, index)].mean() for index in range(len(expected))]
        expected = np.outer(means, np.ones(3))
    (clip,) = read_mmsa(SOURCE_PATH, content, SourceOptions(piece_tokenizer=piece_tokenizer)).clips
    assert clip.text == example.text
    assert clip.features["audio"].tolist() == expected.tolist()
