"""Tests that every supported layout of the same clips converts to the same dataset."""

import pickle

import data_layouts as layouts
import numpy as np
import pytest
from data_layouts import (
    build_example_lists,
    build_mult_content,
    get_expected_rows,
    make_examples,
    read_rows,
    write_pickle,
    write_sdk,
    write_split_files,
    write_table,
)
from factories import MODELS, parametrize_representative_models, train_model

from hf_msa.common.features import FeatureSpec


def make_pickle_writer(build_content, file_name="a.pkl", **kwargs):
    return lambda examples, directory: write_pickle(build_content(examples, **kwargs), directory / file_name)


def make_table_writer(file_name):
    return lambda examples, directory: write_table(examples, directory / file_name, features=True)


# Each value is a writer and its source options. `write_layout` replaces `label_table: True` with a label.csv path.
ALIGNED_LAYOUTS = {
    "mmsa": (make_pickle_writer(layouts.build_aligned_mmsa_content), {}),
    "mult": (make_pickle_writer(build_mult_content), {"label_table": True}),
    "mult-mosei": (make_pickle_writer(build_mult_content, id_format="mosei"), {"label_table": True}),
    "multibench": (make_pickle_writer(build_mult_content, id_format="multibench"), {"label_table": True}),
    "mag-bert": (make_pickle_writer(build_example_lists, "no-extension", layout="mag"), {}),
    "misa": (lambda examples, directory: write_split_files(examples, "misa", directory), {}),
    "sdk": (lambda examples, directory: write_sdk(examples, directory, frames_per_row=3), {"label_table": True}),
    "csv": (make_table_writer("a.csv"), {"feature_rows": "words"}),
}
UNALIGNED_LAYOUTS = {
    "mmsa": (make_pickle_writer(layouts.build_mmsa_content), {}),
    "mmsa-no-lengths": (make_pickle_writer(layouts.build_mmsa_content, include_lengths=False), {}),
    "mult": (make_pickle_writer(build_mult_content, aligned=False), {"label_table": True}),
    "mmim": (lambda examples, directory: write_split_files(examples, "mmim", directory), {}),
    "sdk": (write_sdk, {"label_table": True, "feature_rows": "frames"}),
    "tsv": (make_table_writer("a.tsv"), {}),
    "jsonl": (make_table_writer("a.jsonl"), {}),
}

parametrize_layouts = pytest.mark.parametrize(
    ("aligned", "layout"), [(True, name) for name in ALIGNED_LAYOUTS] + [(False, name) for name in UNALIGNED_LAYOUTS]
)


def write_layout(aligned, layout, directory):
    examples = make_examples(aligned)
    write_source, options = (ALIGNED_LAYOUTS if aligned else UNALIGNED_LAYOUTS)[layout]
    if "label_table" in options:
        options = options | {"label_table": write_table(examples[::-1], directory / "label.csv")}
    return examples, write_source(examples, directory), options


@parametrize_representative_models
@parametrize_layouts
def test_model_trains_on_every_layout(aligned, layout, name, tmp_path, encoder, piece_tokenizer):
    _, source, options = write_layout(aligned, layout, tmp_path)
    options = options | {"piece_tokenizer": piece_tokenizer, "num_train_epochs": 1}
    if MODELS[name].word_level:
        options["align"] = "uniform"
    assert train_model(name, encoder, source, tmp_path / "run", **options)["modalities"] == ["text", "audio", "vision"]


@parametrize_layouts
def test_every_layout_converts_to_same_dataset(aligned, layout, tmp_path, prepare_corpus, piece_tokenizer):
    examples, source, options = write_layout(aligned, layout, tmp_path)
    corpus = prepare_corpus(source, piece_tokenizer=piece_tokenizer, **options)
    assert read_rows(corpus.splits) == get_expected_rows(examples)
    assert list(corpus.splits) == ["train", "validation", "test"]
    assert corpus.info.aligned == aligned
    audio_type, vision_type = ("covarep", "facet") if layout == "sdk" else (None, None)
    assert corpus.info.features == {"audio": FeatureSpec(3, audio_type), "vision": FeatureSpec(4, vision_type)}
    assert corpus.info.label_range == (-3, 3)


def convert_to_numpy1_pickle(data, protocol):
    """Replaces the `numpy._core` module names in a pickle with NumPy 1's `numpy.core`."""
    data = data.replace(b"cnumpy._core", b"cnumpy.core")
    # From protocol 4, each module name has a length prefix.
    for module in (b"numpy._core.multiarray", b"numpy._core.numeric"):
        legacy_module = module.replace(b"._", b".")
        data = data.replace(b"\x8c%c%b" % (len(module), module), b"\x8c%c%b" % (len(legacy_module), legacy_module))
    if protocol >= 4:
        data = data[:2] + data[11:]  # Remove the optional frame header, whose length is now wrong.
    assert b"numpy._core" not in data
    return data


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("use_numpy1", [False, True])
def test_unpickler_supports_all_protocols_and_numpy_versions(protocol, use_numpy1, tmp_path, prepare_corpus):
    examples = make_examples(aligned=False)
    content = layouts.build_mmsa_content(examples)
    content["train"]["audio"] = np.asfortranarray(content["train"]["audio"]).astype(">f8")
    content["train"]["vision"] = content["train"]["vision"].tolist()
    content["test"]["id"] = np.array(content["test"]["id"], dtype=object)
    content["test"]["regression_labels"] = list(content["test"]["regression_labels"])
    content["test"]["annotations"] = [np.str_(""), b""]
    data = pickle.dumps(content, protocol)
    if use_numpy1:
        data = convert_to_numpy1_pickle(data, protocol)
    (tmp_path / "a.pkl").write_bytes(data)
    assert read_rows(prepare_corpus(tmp_path / "a.pkl").splits) == get_expected_rows(examples)


def test_single_split_name_is_resolved_from_file_name_or_option(examples, tmp_path, prepare_corpus, get_prepare_error):
    content = build_example_lists(examples, "misa")["dev"]
    assert list(prepare_corpus(write_pickle(content, tmp_path / "dev.pkl")).splits) == ["validation"]
    assert "--single_split" in get_prepare_error(write_pickle(content, tmp_path / "custom.pkl"))
    assert list(prepare_corpus(tmp_path / "custom.pkl", single_split="test").splits) == ["test"]


def test_non_finite_values_are_replaced_and_counted(tmp_path, prepare_corpus, capsys):
    examples = make_examples(aligned=False)
    content = layouts.build_mmsa_content(examples)
    content["train"]["audio"][0, 0, :2] = -np.inf, 1e300
    content["test"]["audio"][0, 0, 2] = np.nan
    examples[0].audio[0, :2] = np.nan
    examples[9].audio[0, 2] = np.nan
    corpus = prepare_corpus(write_pickle(content, tmp_path / "a.pkl"))
    np.testing.assert_equal(read_rows(corpus.splits), get_expected_rows(examples))
    summary = capsys.readouterr().out
    assert "3 non-finite values" in summary
    assert "1 clips have none" in summary


def test_split_without_faces_preserves_vision_feature_dim(examples, tmp_path, prepare_corpus):
    for example in examples[-3:]:
        example.vision[:] = 0
    corpus = prepare_corpus(write_pickle(layouts.build_mmsa_content(examples), tmp_path / "a.pkl"))
    test_split = corpus.splits["test"].with_format("numpy")
    assert [frames.shape for frames in test_split[:]["vision_features"]] == [(0, 4)] * 3


def test_text_bert_mismatch_is_tolerated_only_below_limit(
    tmp_path, prepare_corpus, get_prepare_error, piece_tokenizer, capsys
):
    examples = make_examples(clips_per_video=6)
    examples[0].words = ["good"] * len(examples[0].words)
    content = layouts.build_aligned_mmsa_content(examples)
    content["train"]["raw_text"][0] = "BAD"
    corpus = prepare_corpus(write_pickle(content, tmp_path / "one_mismatch.pkl"), piece_tokenizer=piece_tokenizer)
    assert read_rows(corpus.splits) == get_expected_rows(examples)
    assert "differs from raw_text: 0071$_$1" in capsys.readouterr().out

    content["train"]["raw_text"][:] = "BAD"
    source = write_pickle(content, tmp_path / "many_mismatches.pkl")
    assert "--piece_tokenizer" in get_prepare_error(source, piece_tokenizer=piece_tokenizer)
    assert not prepare_corpus(source, feature_rows="frames").info.aligned


def test_mult_alignment_requires_one_frame_per_word(examples, tmp_path, prepare_corpus, get_prepare_error):
    source = write_pickle(build_mult_content(examples), tmp_path / "a.pkl")
    examples[0].words.append("good")
    label_table = write_table(examples, tmp_path / "label.csv")
    corpus = prepare_corpus(source, label_table=label_table)
    assert not corpus.info.aligned
    assert read_rows(corpus.splits) == get_expected_rows(examples)
    assert "one feature row per word" in get_prepare_error(source, label_table=label_table, feature_rows="words")


def test_mult_requires_matching_label_table(examples, tmp_path, get_prepare_error):
    source = write_pickle(build_mult_content(examples), tmp_path / "a.pkl")
    assert "--label_table" in get_prepare_error(source)
    incomplete_table = write_table(examples[1:], tmp_path / "incomplete.csv")
    assert "no row for '0071$_$1'" in get_prepare_error(source, label_table=incomplete_table)
    examples[2].label = 3
    mismatched_table = write_table(examples, tmp_path / "mismatched.csv")
    assert "label -2 differs from 3 at" in get_prepare_error(source, label_table=mismatched_table)


def test_mosei_join_by_order_skips_ambiguous_clips(tmp_path, prepare_corpus, capsys):
    examples = make_examples(clips_per_video=6)
    examples[7].label = examples[6].label
    # Omitting clip 0 causes no ambiguity. Omitting clip 6 does, because clip 7 has the same label.
    pickled_examples = examples[1:6] + examples[7:]
    source = write_pickle(build_mult_content(pickled_examples, "mosei"), tmp_path / "a.pkl")
    rows = read_rows(prepare_corpus(source, label_table=write_table(examples, tmp_path / "label.csv")).splits)
    (ambiguous_id,) = rows.keys() - get_expected_rows(pickled_examples).keys()
    assert rows.pop(ambiguous_id)["text"] == ""
    assert rows == get_expected_rows(examples[1:6] + examples[8:])
    assert "1 clips have no text" in capsys.readouterr().out
