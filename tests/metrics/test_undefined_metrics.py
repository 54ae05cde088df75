"""Tests for multi-label metrics on columns that contain only positives or only negatives."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score

from hf_msa.metrics.bootstrap import compute_confidence_intervals
from hf_msa.metrics.functional import compute_multi_label_metrics


@pytest.mark.parametrize("constant_label", [0, 1])
@pytest.mark.parametrize("probability", [0.1, 0.9])
def test_constant_column_is_excluded_from_means(constant_label, probability):
    y_true, y_pred = [1, 1, 0, 0, 0], [1, 0, 1, 0, 0]
    labels, probabilities = np.c_[[constant_label] * 5, y_true], np.c_[[probability] * 5, y_pred]
    assert compute_multi_label_metrics(probabilities, labels, ["constant", "happy"]) == pytest.approx(
        {
            "weighted_accuracy": balanced_accuracy_score(y_true, y_pred),
            "f1_weighted": f1_score(y_true, y_pred, average="weighted"),
            "f1_positive": f1_score(y_true, y_pred),
            "weighted_accuracy_constant": None,
            "weighted_accuracy_happy": balanced_accuracy_score(y_true, y_pred),
        }
    )


def test_means_are_none_if_all_columns_are_constant():
    assert set(compute_multi_label_metrics([[0.1, 0.9]] * 2, [[0, 1]] * 2).values()) == {None}


def test_bootstrap_excludes_resamples_without_positives():
    labels = np.c_[[1, 0, 0, 0], np.zeros(4)]
    bounds = compute_confidence_intervals(
        np.zeros((4, 2)),
        labels,
        list("abcd"),
        lambda y_pred, y_true: compute_multi_label_metrics(y_pred, y_true, ["rare", "none"]),
    )
    assert bounds["weighted_accuracy"] == bounds["weighted_accuracy_rare"] == (0.5, 0.5)
    assert "weighted_accuracy_none" not in bounds
