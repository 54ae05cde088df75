"""Single-label classification, such as emotion recognition."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hf_msa.metrics.functional import Metrics, compute_classification_metrics
from hf_msa.tasks.base import CalibrationParams, Result, Task, Values, compute_confidence_metrics
from hf_msa.tasks.calibration import fit_temperature, log_softmax, to_log_probabilities


class Classification(Task):
    """Predicts exactly one class for each clip. See `Task` for the arguments of each method."""

    name = "classes"
    problem_type = "single_label_classification"
    main_metric = "f1_weighted"

    def activate_logits(self, logits: Tensor) -> Tensor:
        """Returns the softmax probabilities."""
        return logits.softmax(-1)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Returns the cross-entropy."""
        return cross_entropy(logits, labels.view(-1).long())

    def targets(self, labels: Tensor) -> Tensor:
        """Returns 1 for the labeled class and -1 for the other classes."""
        return 2.0 * (labels.view(-1, 1) == torch.arange(self.width, device=labels.device)) - 1

    def compute_metrics(self, values: np.ndarray, labels: np.ndarray) -> Metrics:
        """Returns the accuracy and the F1 scores."""
        return compute_classification_metrics(values, labels)

    def predict_label(self, values: Values) -> str:
        """Returns the name of the most probable class."""
        return self.config.id2label[int(np.argmax(values))]

    def get_label_values(self, label: int) -> Values:
        """Returns a one-hot vector."""
        return [float(index == label) for index in range(self.width)]

    def format_label(self, label: int) -> str:
        """Converts a class index to its name."""
        return self.config.id2label[label]

    def parse_label(self, cell: str) -> int:
        """Converts a class name to its index."""
        return self.names.index(cell)

    def fit_calibration(self, values: np.ndarray, labels: np.ndarray) -> CalibrationParams:
        """Fits one softmax temperature."""
        return {"temperature": fit_temperature(to_log_probabilities(values), labels)}

    def apply_calibration(self, values: Values, calibration: CalibrationParams) -> Values:
        """Returns the probabilities after temperature scaling."""
        logits = to_log_probabilities(np.array(values)) / calibration["temperature"]
        return np.exp(log_softmax(logits)).tolist()

    def compute_uncertainty(self, values: Values, calibration: CalibrationParams) -> Result:
        """Returns the calibrated probability of the predicted class as `confidence`."""
        return {"confidence": max(values)}

    def compute_calibration_metrics(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Returns the mean confidence and the accuracy."""
        is_correct = [row["prediction"] == row["label"] for row in rows]
        return compute_confidence_metrics([row["confidence"] for row in rows], is_correct)
