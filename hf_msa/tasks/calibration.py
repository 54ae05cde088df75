"""Split conformal prediction, temperature scaling and ordinal regression. All must be fitted on held-out clips."""

import math
from itertools import product

import numpy as np

TARGET_COVERAGE = 0.9
MIN_CALIBRATION_CLIPS = 9  # With fewer clips, the conformal rank for TARGET_COVERAGE exceeds the number of clips.
_TEMPERATURE_GRID = np.geomspace(0.02, 50, 201)


def compute_conformal_margin(errors: np.ndarray) -> float:
    """Computes the half-width of a split conformal prediction interval.

    Args:
        errors: The residuals of at least `MIN_CALIBRATION_CLIPS` held-out clips.

    Returns:
        A bound that the absolute error of a new clip satisfies with probability at least `TARGET_COVERAGE`.
    """
    rank = math.ceil((len(errors) + 1) * TARGET_COVERAGE - 1e-9)
    return float(np.sort(np.abs(errors))[rank - 1])


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Fits a softmax temperature by grid search.

    Args:
        logits: Logits of shape (clips, classes).
        labels: Class indices of shape (clips,).

    Returns:
        The temperature T that maximizes the likelihood of `labels` under softmax(logits / T).
    """
    clip_count, class_count = logits.shape
    # Smooth the labels as in Platt scaling, so that a small sample without errors does not give a confidence of 1.
    one_hot = labels[:, None] == np.arange(class_count)
    targets = (clip_count * one_hot + 1) / (clip_count + class_count)
    return float(min(_TEMPERATURE_GRID, key=lambda temperature: -(targets * log_softmax(logits / temperature)).sum()))


def fit_ordinal_logistic(scores: np.ndarray, polarities: np.ndarray) -> tuple[float, float]:
    """Fits the parameters of `compute_polarity_probabilities` by maximum likelihood.

    Args:
        scores: Scores that are centered on 0, of shape (clips,).
        polarities: Shape (clips,); 0 for negative, 1 for neutral and 2 for positive.

    Returns:
        The temperature and the cutpoint.
    """
    # The labels are smoothed as in `fit_temperature`.
    targets = (len(scores) * (polarities[:, None] == np.arange(3)) + 1) / (len(scores) + 3)

    def compute_loss(log_parameters: np.ndarray) -> float:
        probabilities = compute_polarity_probabilities(scores, *np.exp(log_parameters))
        return -(targets * to_log_probabilities(probabilities)).sum()

    # The likelihood is unimodal, so each iteration searches a finer grid around the best point.
    best_point = np.zeros(2)
    for radius in np.geomspace(4, 0.01, 12):
        offsets = product(np.linspace(-radius, radius, 5), repeat=2)
        best_point = min((best_point + offset for offset in offsets), key=compute_loss)
    temperature, cutpoint = np.exp(best_point).tolist()
    return temperature, cutpoint


def compute_polarity_probabilities(scores: np.ndarray, temperature: float, cutpoint: float) -> np.ndarray:
    """Evaluates an ordinal logistic model with symmetric cutpoints.

    Args:
        scores: Scores that are centered on 0, of any shape.
        temperature: The divisor of the scores.
        cutpoint: The log-odds against each of negative and positive at a score of 0. If 0, neutral has probability 0.

    Returns:
        The probabilities of negative, neutral and positive, on a new last axis.
    """
    negative = (1 + np.tanh((-scores / temperature - cutpoint) / 2)) / 2
    positive = (1 + np.tanh((scores / temperature - cutpoint) / 2)) / 2
    return np.stack([negative, np.maximum(1 - negative - positive, 0), positive], -1)


def to_binary_logits(log_odds: np.ndarray) -> np.ndarray:
    """Converts log-odds to two-class logits.

    Args:
        log_odds: The log-odds of the positive class, of shape (clips,).

    Returns:
        The logits of the negative and the positive class, of shape (clips, 2).
    """
    return np.stack([np.zeros_like(log_odds), log_odds], -1)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Computes the log-softmax over the last axis.

    Args:
        logits: Logits of shape (..., classes).

    Returns:
        Log-probabilities of the same shape.
    """
    return logits - np.logaddexp.reduce(logits, -1, keepdims=True)


def to_log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Computes the natural logarithm of probabilities, clipped below at 1e-30.

    Args:
        probabilities: Values in [0, 1].

    Returns:
        Finite log-probabilities of the same shape.
    """
    return np.log(np.maximum(probabilities, 1e-30))


def sigmoid(log_odds: float) -> float:
    """Computes the logistic function without overflow.

    Args:
        log_odds: Any real number.

    Returns:
        The corresponding probability.
    """
    return (1 + math.tanh(log_odds / 2)) / 2
