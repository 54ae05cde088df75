"""Tests for rejecting labels that cannot be learned or cannot select a checkpoint."""

import pytest
from factories import build_flags

import hf_msa
from hf_msa.common.errors import InputError
from hf_msa.core.serialization import save_checkpoint
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.data import load_training_corpus

MULTI_LABEL_OPTIONS = {"label_column": ["label", "rare"]}


def write_splits(path, split_labels):
    """Writes a table from "train labels | validation labels | test labels"."""
    is_multi_label = "," in split_labels
    rows = ["text,split,label,rare" if is_multi_label else "text,split,label"]
    for split, labels in zip(("train", "validation", "test"), split_labels.split("|"), strict=True):
        rows += [f"{split} {index},{split},{label}" for index, label in enumerate(labels.split())]
    path.write_text("\n".join(rows))
    return path


def load_labeled_table(encoder, directory, split_labels, **options):
    data = write_splits(directory / "clips.csv", split_labels)
    return load_training_corpus(parse_settings(build_flags("lmf", encoder, data, directory / "run", **options)))


@pytest.mark.parametrize(
    ("split_labels", "options", "message"),
    [
        ("up up | up down | down", {}, "train split of clips.csv is 'up'"),
        ("-2 -2 | -2 1 | 3", {}, "train split of clips.csv is -2"),
        ("0,0 0,0 | 0,0 | 0,0", MULTI_LABEL_OPTIONS, "train split of clips.csv is 'none'"),
        ("up down | up down | dwon up", {}, "test split .* never occur in the train split: 'dwon'"),
        ("up down | flat up | up", {}, "validation split .* never occur in the train split: 'flat'"),
        ("1,0 0,0 | 1,0 0,0 | 0,1", MULTI_LABEL_OPTIONS, "test split .* never occur in the train split: 'rare'"),
        ("1,0 0,1 | 1,0 1,0 | 0,1", MULTI_LABEL_OPTIONS, "weighted_accuracy is undefined on the validation split"),
        (
            "1,0 0,1 | 1,0 0,0 | 0,1",
            MULTI_LABEL_OPTIONS | {"metric_for_best_model": "weighted_accuracy_rare"},
            "weighted_accuracy_rare is undefined",
        ),
        ("-2 2 | 1 1 | 3", {"metric_for_best_model": "corr"}, "corr is undefined"),
    ],
)
def test_unusable_labels_are_rejected(split_labels, options, message, encoder, tmp_path):
    with pytest.raises(InputError, match=message):
        load_labeled_table(encoder, tmp_path, split_labels, **options)


@pytest.mark.parametrize(
    ("split_labels", "options", "expected_names"),
    [("a b c | a | b", {}, ["a", "b", "c"]), ("1,0 0,0 | 1,0 0,0 | 1,0", MULTI_LABEL_OPTIONS, ["label", "rare"])],
)
def test_held_out_splits_can_omit_labels(split_labels, options, expected_names, encoder, tmp_path):
    assert load_labeled_table(encoder, tmp_path, split_labels, **options).info.label_names == expected_names


def test_train_split_can_omit_class_of_initial_checkpoint(encoder, tmp_path):
    data = write_splits(tmp_path / "initial.csv", "a b c | a | b")
    checkpoint = tmp_path / "checkpoint"
    model, processor = hf_msa.new_model(model="lmf", text_encoder=encoder, data=data)
    save_checkpoint(model, processor, checkpoint)
    corpus = load_labeled_table(encoder, tmp_path, "a b | a | c", init_from=checkpoint)
    assert corpus.info.label_names == ["a", "b", "c"]
    with pytest.raises(InputError, match="'d'"):
        load_labeled_table(encoder, tmp_path, "a b | a | d", init_from=checkpoint)
