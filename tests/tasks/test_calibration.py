"""Tests for calibration on synthetic data with known distributions."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from hf_msa.core import MSAConfig
from hf_msa.tasks import build_task
from hf_msa.tasks.calibration import compute_conformal_margin, fit_temperature


@pytest.mark.parametrize(("count", "rank"), [(9, 9), (10, 10), (19, 18), (99, 90), (229, 207)])
def test_conformal_margin_equals_error_at_conformal_rank(count, rank):
    assert compute_conformal_margin(np.random.default_rng(0).permutation(count) * -1.0 - 1) == rank


def test_regression_uncertainty_matches_noise_distribution():
    rng = np.random.default_rng(0)
    task = build_task(MSAConfig(label_range=[1, 7]))
    scores = rng.uniform(2, 6, 20_000)
    calibration = task.fit_calibration(scores[:, None], scores + rng.logistic(0, 0.3, len(scores)))
    margin = 0.3 * np.log(19)  # The 95th percentile of the logistic distribution.
    expected = {"low": 3.5 - margin, "high": 3.5 + margin, "confidence": expit(0.5 / 0.3)}
    assert task.compute_uncertainty([3.5], calibration) == pytest.approx(expected, abs=0.02)
    assert task.compute_uncertainty([6.8], calibration)["high"] == 7
    assert task.compute_uncertainty([0.5], calibration)["low"] == 0.5


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        (0, ["negative", "negative", "positive", "positive", "positive"]),
        (0.5, ["negative", "neutral", "neutral", "neutral", "positive"]),
    ],
)
def test_neutral_band_is_open_interval_around_midpoint(threshold, expected):
    task = build_task(MSAConfig(label_range=[1, 7], neutral_threshold=threshold))
    assert [task.build_result([score])["label"] for score in (3.5, 3.51, 4, 4.49, 4.5)] == expected


def test_confidence_is_probability_of_label_with_neutral_band():
    rng = np.random.default_rng(0)
    task = build_task(MSAConfig(label_range=[1, 5], neutral_threshold=0.5))
    scores = rng.uniform(1, 5, 5_000)
    calibration = task.fit_calibration(scores[:, None], scores + rng.logistic(0, 0.3, len(scores)))
    # The neutral band is (2.5, 3.5), and `expit(x / 0.3)` is the CDF of the noise.
    expected = {2.2: expit(0.3 / 0.3), 3.2: expit(0.3 / 0.3) - expit(-0.7 / 0.3), 4.0: expit(0.5 / 0.3)}
    confidences = {score: task.compute_uncertainty([score], calibration)["confidence"] for score in expected}
    assert confidences == pytest.approx(expected, abs=0.03)


def test_neutral_confidence_is_low_for_binary_labels():
    rng = np.random.default_rng(0)
    task = build_task(MSAConfig(neutral_threshold=0.4))
    scores = rng.uniform(-2, 2, 500)
    calibration = task.fit_calibration(scores[:, None], 3 * np.sign(scores + rng.logistic(0, 0.5, len(scores))))
    assert task.compute_uncertainty([0.1], calibration)["confidence"] < 0.02
    assert task.compute_uncertainty([1.0], calibration)["confidence"] == pytest.approx(expit(2), abs=0.05)


def test_temperature_scaling_corrects_overconfident_probabilities():
    rng = np.random.default_rng(0)
    task = build_task(MSAConfig(num_labels=3))
    logits = rng.normal(0, 1.5, (20_000, 3))
    calibration = task.fit_calibration(softmax(3 * logits, 1), (logits + rng.gumbel(size=logits.shape)).argmax(1))
    assert task.apply_calibration(softmax(3 * logits[0]), calibration) == pytest.approx(softmax(logits[0]), abs=0.02)


def test_multi_label_calibration_removes_pos_weight_bias():
    rng = np.random.default_rng(0)
    weights = [9.0, 1.0]
    task = build_task(MSAConfig(num_labels=2, problem_type="multi_label_classification", positive_weights=weights))
    log_odds = rng.normal([-2, 0], 1, (20_000, 2))
    values = expit(log_odds * [1, 2] + np.log(weights))
    calibration = task.fit_calibration(values, rng.random(log_odds.shape) < expit(log_odds))
    assert list(task.compute_uncertainty(values[0], calibration)["confidence"].values()) == pytest.approx(
        expit(log_odds[0]), abs=0.02
    )


def test_temperature_fit_smooths_labels_on_error_free_sample():
    temperature = fit_temperature(np.array([[0.0, 1.0]] * 10), np.ones(10))
    assert expit(1 / temperature) == pytest.approx(11 / 12, abs=0.01)
