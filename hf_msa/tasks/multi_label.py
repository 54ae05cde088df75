"""Multi-label classification, such as the six emotions of MOSEI."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from hf_msa.metrics.functional import Metrics, compute_multi_label_metrics
from hf_msa.tasks.base import CalibrationParams, Result, Task, Values, compute_confidence_metrics, round_to_float32
from hf_msa.tasks.calibration import fit_temperature, sigmoid, to_binary_logits, to_log_probabilities

LABEL_SEPARATOR = ";"
EMPTY_LABEL_SET = "none"


class MultiLabel(Task):
    """Predicts an independent binary value for each label. See `Task` for the arguments of each method."""

    name = "multi-label"
    problem_type = "multi_label_classification"
    main_metric = "weighted_accuracy"

    @classmethod
    def infer_config_fields(cls, labels: np.ndarray) -> dict[str, Any]:
        """Returns `positive_weights` that balance positives and negatives, so that rare labels are predicted too."""
        positive_counts = (labels > 0).sum(0)
        negative_counts = len(labels) - positive_counts
        return {"positive_weights": (negative_counts.clip(1) / positive_counts.clip(1)).tolist()}

    @property
    def label_shape(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def uncertainty_columns(self) -> list[str]:
        return [f"confidence_{name}" for name in self.names] if self.config.calibration else []

    def activate_logits(self, logits: Tensor) -> Tensor:
        """Returns the sigmoid probabilities."""
        return logits.sigmoid()

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Returns the binary cross-entropy, with positives weighted by `config.positive_weights`."""
        positive_weights = self.config.positive_weights or [1.0] * self.width
        # Use `new_full`, because a CUDA graph cannot capture the host-to-device copy of a list.
        weights = torch.stack([logits.new_full((), weight) for weight in positive_weights])
        return -torch.where(labels.view_as(logits) > 0, weights * logsigmoid(logits), logsigmoid(-logits)).mean()

    def targets(self, labels: Tensor) -> Tensor:
        """Returns 1 for positive labels and -1 for negative labels."""
        return 2.0 * (labels.view(-1, self.width) > 0) - 1

    def compute_metrics(self, values: np.ndarray, labels: np.ndarray) -> Metrics:
        """Returns the mean metrics and the weighted accuracy of each label."""
        return compute_multi_label_metrics(values, labels, self.names)

    def predict_label(self, values: Values) -> list[str]:
        """Returns the names of the labels whose probability exceeds 0.5."""
        return [name for name, value in zip(self.names, values, strict=False) if value > 0.5]

    def format_prediction(self, predicted_label: list[str]) -> str:
        """Joins the label names with `LABEL_SEPARATOR`, or returns `EMPTY_LABEL_SET` if there are none."""
        return LABEL_SEPARATOR.join(predicted_label) or EMPTY_LABEL_SET

    def format_label(self, label: Values) -> str:
        """Converts a multi-hot vector to joined label names."""
        return self.format_prediction(self.predict_label(label))

    def parse_label(self, cell: str) -> list[float]:
        """Converts joined label names to a multi-hot vector."""
        delimited_cell = f"{LABEL_SEPARATOR}{cell}{LABEL_SEPARATOR}"
        return [float(f"{LABEL_SEPARATOR}{name}{LABEL_SEPARATOR}" in delimited_cell) for name in self.names]

    def fit_calibration(self, values: np.ndarray, labels: np.ndarray) -> CalibrationParams:
        """Fits one temperature for each label."""
        columns = zip(self._compute_log_odds(values).T, labels.T > 0, strict=True)
        temperatures = [fit_temperature(to_binary_logits(log_odds), is_positive) for log_odds, is_positive in columns]
        return {"temperatures": temperatures}

    def compute_uncertainty(self, values: Values, calibration: CalibrationParams) -> Result:
        """Returns the calibrated probability of each label as `confidence`."""
        log_odds = self._compute_log_odds(np.array(values)) / calibration["temperatures"]
        return {"confidence": self.format_values([sigmoid(value) for value in log_odds])}

    def format_uncertainty_cells(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Returns one confidence cell for each label."""
        cells: dict[str, Any] = dict.fromkeys(self.uncertainty_columns)
        confidences = result.get("confidence") or {}
        for column, confidence in zip(self.uncertainty_columns, confidences.values(), strict=False):
            cells[column] = round_to_float32(confidence)
        return cells

    def compute_calibration_metrics(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Returns the mean confidence and the accuracy over all (clip, label) pairs."""
        probabilities = np.array([[row[column] for column in self.uncertainty_columns] for row in rows])
        is_positive = np.array([self.parse_label(row["label"]) for row in rows]) > 0
        confidences = np.maximum(probabilities, 1 - probabilities)
        is_correct = (probabilities > 0.5) == is_positive
        return compute_confidence_metrics(confidences.tolist(), is_correct.tolist())

    def get_description(self) -> str:
        """Returns the task description for the model card."""
        return f"Predicts which of these labels apply to a spoken clip: {', '.join(self.names)}"

    def _compute_log_odds(self, values: np.ndarray) -> np.ndarray:
        """Returns the log-odds of `values` without the bias that `config.positive_weights` introduces."""
        # Clip 1 - values at 1e-7, the resolution of float32 near 1.
        log_odds = to_log_probabilities(values) - np.log(np.maximum(1 - values, 1e-7))
        return log_odds - np.log(self.config.positive_weights or 1.0)
