"""Metric functions for each task. They depend only on NumPy, because `evaluate.load` copies this file."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

Metrics = dict[str, float | None]
SIMS_BIN_EDGES = {"acc2": (0.0,), "acc3": (-0.1, 0.1), "acc5": (-0.7, -0.1, 0.1, 0.7)}


def compute_sentiment_metrics(
    predictions: ArrayLike, labels: ArrayLike, label_range: Sequence[float] = (-3, 3)
) -> Metrics:
    """Computes the MOSI and MOSEI regression metrics, as MMSA defines them.

    Args:
        predictions: Scores of shape (clips,) or (clips, 1).
        labels: Labels of shape (clips,) or (clips, 1).
        label_range: The minimum and maximum label. The binary metrics are omitted unless the range is symmetric
            around zero, and `acc7` and `acc5` are omitted unless it is (-3, 3).

    Returns:
        The metrics by name. Accuracies are fractions. A metric that is undefined for these clips is None.

    Raises:
        ValueError: If an input is empty, non-finite or of the wrong shape.
    """
    y_pred = _to_vector(predictions, "predictions")
    y_true = _to_vector(labels, "labels")
    _check_lengths(y_pred, y_true)
    metrics = _compute_mae_and_correlation(y_pred, y_true)
    low, high = label_range
    if (low, high) == (-3, 3):
        for name, limit in (("acc7", 3), ("acc5", 2)):
            metrics[name] = float((y_pred.clip(-limit, limit).round() == y_true.clip(-limit, limit).round()).mean())
    if low == -high:
        nonzero = y_true != 0
        metrics["acc2_has0"], metrics["f1_has0"] = _compute_binary_metrics(y_pred >= 0, y_true >= 0)
        metrics["acc2_non0"], metrics["f1_non0"] = _compute_binary_metrics(y_pred[nonzero] > 0, y_true[nonzero] > 0)
    return metrics


def compute_sims_metrics(predictions: ArrayLike, labels: ArrayLike) -> Metrics:
    """Computes the CH-SIMS regression metrics, as MMSA defines them.

    Predictions and labels are first clipped to [-1, 1]. Each bin includes its upper edge.

    Args:
        predictions: Scores of shape (clips,) or (clips, 1).
        labels: Labels of shape (clips,) or (clips, 1).

    Returns:
        `mae`, `corr`, `acc2`, `acc3`, `acc5` and `f1`.

    Raises:
        ValueError: If an input is empty, non-finite or of the wrong shape.
    """
    y_pred = _to_vector(predictions, "predictions").clip(-1, 1)
    y_true = _to_vector(labels, "labels").clip(-1, 1)
    _check_lengths(y_pred, y_true)
    metrics = _compute_mae_and_correlation(y_pred, y_true)
    bins = {}
    for name, edges in SIMS_BIN_EDGES.items():
        predicted_bins, true_bins = np.searchsorted(edges, y_pred), np.searchsorted(edges, y_true)
        bins[name] = (predicted_bins, true_bins)
        metrics[name] = float((predicted_bins == true_bins).mean())
    metrics["f1"] = _compute_f1_scores(*bins["acc2"])[0]
    return metrics


def compute_multi_target_metrics(predictions: ArrayLike, labels: ArrayLike, names: Sequence[str] = ()) -> Metrics:
    """Computes regression metrics for several targets.

    Args:
        predictions: Scores of shape (clips, targets).
        labels: Labels of shape (clips, targets).
        names: The target names, for the per-target metrics.

    Returns:
        `mae`, `corr` and `ccc` (Lin's concordance correlation) as means over the targets, and `mae_NAME`, `corr_NAME`
        and `ccc_NAME` for each of `names`. A mean is None if the metric is undefined for any target.

    Raises:
        ValueError: If an input is empty, non-finite or of the wrong shape.
    """
    y_pred = _to_finite_array(predictions, "predictions")
    y_true = _to_finite_array(labels, "labels")
    _check_matrix_shapes(y_pred, y_true)
    target_metrics: list[dict] = []
    for predicted, actual in zip(y_pred.T, y_true.T, strict=True):
        covariance = np.mean((predicted - predicted.mean()) * (actual - actual.mean()))
        denominator = predicted.var() + actual.var() + (predicted.mean() - actual.mean()) ** 2
        concordance = float(2 * covariance / denominator) if denominator else None
        target_metrics.append(_compute_mae_and_correlation(predicted, actual) | {"ccc": concordance})
    columns = {metric: [target[metric] for target in target_metrics] for metric in target_metrics[0]}
    metrics = {metric: None if None in values else _compute_mean(values) for metric, values in columns.items()}
    for index, name in enumerate(names):
        metrics |= {f"{metric}_" + re.sub(r"\W+", "_", name): values[index] for metric, values in columns.items()}
    return metrics


def compute_classification_metrics(predictions: ArrayLike, labels: ArrayLike) -> Metrics:
    """Computes single-label classification metrics.

    Args:
        predictions: Class indices of shape (clips,), or class scores of shape (clips, classes).
        labels: Class indices of shape (clips,).

    Returns:
        `accuracy`, `unweighted_accuracy` (the mean recall of the classes in `labels`), `f1_weighted` and `f1_macro`.

    Raises:
        ValueError: If an input is empty, non-finite or of the wrong shape.
    """
    scores = _to_finite_array(predictions, "predictions")
    y_pred = scores.argmax(1) if scores.ndim == 2 and scores.shape[1] > 1 else scores.ravel()
    y_true = _to_vector(labels, "labels")
    _check_lengths(y_pred, y_true)
    weighted_f1, macro_f1 = _compute_f1_scores(y_pred, y_true)
    recalls = [(y_pred[y_true == label] == label).mean() for label in np.unique(y_true)]
    return {
        "accuracy": float((y_pred == y_true).mean()),
        "unweighted_accuracy": float(np.mean(recalls)),
        "f1_weighted": weighted_f1,
        "f1_macro": macro_f1,
    }


def compute_multi_label_metrics(probabilities: ArrayLike, labels: ArrayLike, names: Sequence[str] = ()) -> Metrics:
    """Computes multi-label classification metrics at a probability threshold of 0.5.

    A column without both positive and negative labels is undefined: its metric is None, and the means exclude it.

    Args:
        probabilities: Probabilities of shape (clips, labels).
        labels: Labels of shape (clips, labels). A value above 0 is positive.
        names: The column names, for the per-column metrics.

    Returns:
        `weighted_accuracy`, `f1_weighted` and `f1_positive` as means over the columns, and
        `weighted_accuracy_NAME` for each of `names`.

    Raises:
        ValueError: If an input is empty, non-finite or of the wrong shape, or a probability is outside [0, 1].
    """
    scores = _to_finite_array(probabilities, "predictions")
    if ((scores < 0) | (scores > 1)).any():
        raise ValueError(
            f"predictions must be probabilities in [0, 1], got [{scores.min():g}, {scores.max():g}]; "
            "apply a sigmoid to logits"
        )
    y_pred = scores > 0.5
    y_true = _to_finite_array(labels, "labels") > 0
    _check_matrix_shapes(y_pred, y_true)

    accuracies, weighted_f1_scores, positive_f1_scores = {}, [], []
    for index, (predicted, actual) in enumerate(zip(y_pred.T, y_true.T, strict=True)):
        if actual.all() or not actual.any():
            continue
        accuracies[index] = float((predicted[actual].mean() + (~predicted[~actual]).mean()) / 2)
        weighted_f1_scores.append(_compute_f1_scores(predicted, actual)[0])
        positive_f1_scores.append(2 * (predicted & actual).sum() / (predicted.sum() + actual.sum()))
    metrics = {
        "weighted_accuracy": _compute_mean(list(accuracies.values())),
        "f1_weighted": _compute_mean(weighted_f1_scores),
        "f1_positive": _compute_mean(positive_f1_scores),
    }
    for index, name in enumerate(names):
        metrics["weighted_accuracy_" + re.sub(r"\W+", "_", name)] = accuracies.get(index)
    return metrics


def _compute_mean(scores: Sequence[float]) -> float | None:
    return float(np.mean(scores)) if scores else None


def _to_finite_array(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    invalid_indices = np.flatnonzero(~np.isfinite(array))
    if len(invalid_indices):
        raise ValueError(f"{len(invalid_indices)} {name} are NaN or infinite, the first at index {invalid_indices[0]}")
    return array


def _to_vector(values: ArrayLike, name: str) -> np.ndarray:
    array = _to_finite_array(values, name)
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have shape (clips,) or (clips, 1), got {array.shape}")
    return array.ravel()


def _check_lengths(y_pred: np.ndarray, y_true: np.ndarray) -> None:
    if len(y_pred) != len(y_true) or not len(y_true):
        raise ValueError(
            f"predictions and labels must have the same nonzero length, got {len(y_pred)} predictions "
            f"for {len(y_true)} labels"
        )


def _check_matrix_shapes(y_pred: np.ndarray, y_true: np.ndarray) -> None:
    _check_lengths(y_pred, y_true)
    if y_pred.ndim != 2 or y_pred.shape != y_true.shape:
        raise ValueError(
            f"predictions and labels must both have shape (clips, labels), got {y_pred.shape} and {y_true.shape}"
        )


def is_error_metric(name: str) -> bool:
    """Checks whether lower values of a metric are better.

    Args:
        name: A metric name, or "loss".

    Returns:
        True for the loss and for every MAE.
    """
    return name.partition("_")[0] in ("mae", "loss")


def _compute_mae_and_correlation(y_pred: np.ndarray, y_true: np.ndarray) -> Metrics:
    has_variance = np.ptp(y_pred) > 0 and np.ptp(y_true) > 0
    correlation = float(np.corrcoef(y_pred, y_true)[0, 1]) if has_variance else None
    return {"mae": float(np.abs(y_pred - y_true).mean()), "corr": correlation}


def _compute_binary_metrics(y_pred: np.ndarray, y_true: np.ndarray) -> tuple[float | None, float | None]:
    """Returns the accuracy and the weighted F1 score, or (None, None) for empty inputs."""
    if not len(y_true):
        return None, None
    return float((y_pred == y_true).mean()), _compute_f1_scores(y_pred, y_true)[0]


def _compute_f1_scores(y_pred: np.ndarray, y_true: np.ndarray) -> tuple[float, float]:
    """Returns the support-weighted and the macro F1 score over the classes that occur in `y_pred` or `y_true`."""
    y_pred, y_true = y_pred.astype(int), y_true.astype(int)
    class_count = max(y_pred.max(), y_true.max()) + 1
    predicted_counts = np.bincount(y_pred, minlength=class_count)
    support = np.bincount(y_true, minlength=class_count)
    true_positives = np.bincount(y_true[y_pred == y_true], minlength=class_count)
    f1_scores = 2 * true_positives / np.maximum(predicted_counts + support, 1)
    return float(f1_scores @ support / len(y_true)), float(f1_scores[predicted_counts + support > 0].mean())
