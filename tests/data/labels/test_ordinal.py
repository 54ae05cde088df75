"""Tests for distinguishing ordinal labels from nominal class ids."""

import pytest
from datasets import ClassLabel, Dataset

from hf_msa.common.errors import InputError
from hf_msa.data.labels.scales import resolve_label_range


def write_labels(table, column, labels):
    rows = [f"text {index},{label},1" for index, label in enumerate(labels)]
    return table("\n".join([f"text,{column},confidence_score", *rows]))


def write_class_labels(path, class_names):
    clips = Dataset.from_dict({"text": class_names, "label": range(len(class_names))})
    clips.cast_column("label", ClassLabel(names=class_names)).to_parquet(path)
    return path


@pytest.mark.parametrize(
    "labels",
    [range(5), range(6), range(1, 6), range(-1, 4), range(1, 8), range(1, 11), range(100), (0.0, 2.0, 3.0, 5.0)],
)
def test_possible_class_ids_require_task_or_label_range(labels, write_text_file, prepare_corpus):
    with pytest.raises(InputError, match=r"class ids.*--label_range.*--task classes"):
        resolve_label_range(prepare_corpus(write_labels(write_text_file, "label", labels)))


@pytest.mark.parametrize(
    ("column", "labels", "options", "expected_scale"),
    [
        ("rating", range(1, 6), {}, (1, 5)),
        ("label", range(-3, 4), {}, (-3, 3)),
        ("label", (0, 1), {}, (0, 1)),
        ("label", (0, 2.5, 3, 5), {}, (0, 5)),
        ("stars", range(6), {}, (0, 5)),
        ("Sentiment", range(5), {}, (0, 4)),
        ("User Rating", range(1, 11), {"label_column": ("User Rating",)}, (1, 10)),
        ("label", range(6), {"task": "regression"}, (0, 5)),
        ("label", range(6), {"label_range": (0, 6)}, (0, 6)),
    ],
)
def test_ratings_load_as_regression_labels(column, labels, options, expected_scale, write_text_file, prepare_corpus):
    corpus = resolve_label_range(prepare_corpus(write_labels(write_text_file, column, labels), **options))
    assert corpus.info.label_range == expected_scale


@pytest.mark.parametrize(
    "class_names",
    [
        [f"topic_{index}" for index in range(5)],
        ["LABEL_0", "LABEL_1"],
        ["negation", "question", "possession"],
        ["negative", "mixed", "sarcastic", "positive"],
        ["negative", "neutral", "positive", "very negative", "very positive"],
        ["5 stars", "3 stars", "1 star"],
    ],
)
def test_nominal_class_label_loads_as_classes(class_names, prepare_corpus, tmp_path):
    corpus = prepare_corpus(write_class_labels(tmp_path / "clips.parquet", class_names), single_split="test")
    assert corpus.info.task == "classes"
    assert [corpus.info.label_names[label] for label in corpus.splits["test"]["label"]] == class_names


@pytest.mark.parametrize(
    ("class_names", "expected_scale"),
    [
        (["1 star", "2 star", "3 stars", "4 stars", "5 stars"], (0, 4)),
        (["Very_Negative", "negative", "neutral", "positive", "very positive"], (0, 4)),
        (["-1", "0", "1"], (-1, 1)),
    ],
)
def test_ordinal_class_label_loads_as_regression_labels(class_names, expected_scale, prepare_corpus, tmp_path):
    corpus = prepare_corpus(write_class_labels(tmp_path / "clips.parquet", class_names))
    assert resolve_label_range(corpus).info.label_range == expected_scale
