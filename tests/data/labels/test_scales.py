"""Tests for label scale inference."""

import pytest


def write_labels(table, labels):
    return table("text,label\n" + "".join(f"words,{label}\n" for label in labels))


@pytest.mark.parametrize(
    ("labels", "scale"),
    [
        ((-2.4, 0.5), (-3, 3)),
        ((-0.8, 1), (-1, 1)),
        ((-4, 5), (-5, 5)),
        ((1, 5), (1, 5)),
        ((2, 5), (1, 5)),
        ((0, 1), (0, 1)),
        ((0.1, 0.9), (0, 1)),
        ((0, 4), (0, 4)),
        ((1, 10), (1, 10)),
        ((2, 98), (0, 100)),
    ],
)
def test_unambiguous_scale_is_inferred(labels, scale, write_text_file, prepare_corpus):
    info = prepare_corpus(write_labels(write_text_file, labels)).info
    assert (info.label_range, info.scale) == (scale, "inferred")


@pytest.mark.parametrize("labels", [(0.5, 3), (0, 2), (2, 4), (3, 9), (-1, 5), (0.7, 0.9), (2,)])
def test_ambiguous_scale_is_unknown_without_explicit_label_range(labels, write_text_file, prepare_corpus):
    assert prepare_corpus(write_labels(write_text_file, labels)).info.scale == "unknown"
    info = prepare_corpus(write_labels(write_text_file, labels), label_range=(-10, 10)).info
    assert (info.label_range, info.scale) == ((-10, 10), "stated")
