from pathlib import Path

import evaluate
import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn.metrics import accuracy_score, f1_score, mean_absolute_error

import hf_msa.metrics
from hf_msa.metrics.functional import compute_sentiment_metrics


@pytest.mark.parametrize("seed", range(5))
def test_sentiment_metrics_match_sklearn(seed):
    rng = np.random.default_rng(seed)
    y_true = rng.integers(-6, 7, 200) / 2  # Metric definitions differ at half-integers and at 0.
    y_pred = y_true + rng.integers(-4, 5, 200) / 2

    def to_classes(values, limit):
        return [round(max(-limit, min(limit, value))) for value in values.tolist()]

    nonzero = y_true != 0
    assert compute_sentiment_metrics(y_pred[:, None], y_true) == pytest.approx(
        {
            "mae": mean_absolute_error(y_true, y_pred),
            "corr": pearsonr(y_true, y_pred).statistic,
            "acc7": accuracy_score(to_classes(y_true, 3), to_classes(y_pred, 3)),
            "acc5": accuracy_score(to_classes(y_true, 2), to_classes(y_pred, 2)),
            "acc2_has0": accuracy_score(y_true >= 0, y_pred >= 0),
            "f1_has0": f1_score(y_true >= 0, y_pred >= 0, average="weighted"),
            "acc2_non0": accuracy_score(y_true[nonzero] > 0, y_pred[nonzero] > 0),
            "f1_non0": f1_score(y_true[nonzero] > 0, y_pred[nonzero] > 0, average="weighted"),
        }
    )


def test_f1_is_weighted_by_true_class_support():
    scores = compute_sentiment_metrics([1] * 80 + [-1] * 20, [1] * 60 + [-1] * 40)
    assert scores["f1_non0"] == pytest.approx(0.781, abs=5e-4)  # Swapping y_true and y_pred gives 0.819.


def test_undefined_metrics_are_none():
    scores = compute_sentiment_metrics([1, 1], [0, 0])
    assert [name for name, value in scores.items() if value is None] == ["corr", "acc2_non0", "f1_non0"]


def test_other_label_ranges_omit_inapplicable_metrics():
    assert list(compute_sentiment_metrics([1, 4], [2, 5], (1, 5))) == ["mae", "corr"]
    assert "acc7" not in compute_sentiment_metrics([1, 0], [1, -1], (-1, 1))
    assert compute_sentiment_metrics([1, 0], [1, -1], (-1, 1))["acc2_has0"] == 0.5


@pytest.mark.parametrize(
    ("y_pred", "message"), [([0, np.nan], "NaN"), ([np.inf, 0], "infinite"), ([1], "1 predictions for 2")]
)
def test_invalid_predictions_raise_value_error(y_pred, message):
    with pytest.raises(ValueError, match=message):
        compute_sentiment_metrics(y_pred, [1, 2])


def test_metrics_load_as_evaluate_module():
    metric = evaluate.load(str(Path(hf_msa.metrics.__file__).parent))
    y_pred, y_true = np.array([0.5, -2.0, 1.0]), [1.0, -1.0, -1.0]
    assert metric.compute(predictions=y_pred, references=y_true)["mae"] == pytest.approx(3.5 / 3)
    assert metric.compute(predictions=y_pred[:, None], references=y_true) == compute_sentiment_metrics(y_pred, y_true)
    with pytest.raises(ValueError, match="NaN"):
        metric.compute(predictions=[np.nan, 1.0, 1.0], references=y_true)
