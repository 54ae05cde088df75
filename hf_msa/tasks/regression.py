"""Regression on a bounded scale, such as sentiment from -3 to 3."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from hf_msa.metrics.functional import Metrics, compute_sentiment_metrics, compute_sims_metrics
from hf_msa.tasks.base import CalibrationParams, Result, Task, Values, compute_confidence_metrics, round_to_float32
from hf_msa.tasks.calibration import (
    compute_conformal_margin,
    compute_polarity_probabilities,
    fit_ordinal_logistic,
    fit_temperature,
    to_binary_logits,
)

MAX_ABS_OUTPUT = 3  # The nominal range of the model outputs is [-3, 3] for every `label_range`.
POLARITIES = ("negative", "neutral", "positive")


class Regression(Task):
    """Predicts one score in `config.label_range` for each clip. See `Task` for the arguments of each method."""

    name = "regression"
    problem_type = "regression"
    main_metric = "mae"
    label_columns = ("prediction", "polarity")
    uncertainty_keys = ("low", "high", "confidence")

    @property
    def scale(self) -> tuple[float, float]:
        return tuple(self.config.label_range)

    @property
    def value_columns(self) -> list[str]:
        return ["prediction"]

    def logits(self, outputs: Tensor) -> Tensor:
        """Maps the outputs linearly from [-3, 3] to the label range."""
        low, high = self.scale
        return super().logits(outputs) * (high - low) / (2 * MAX_ABS_OUTPUT) + (high + low) / 2

    def activate_logits(self, logits: Tensor) -> Tensor:
        """Returns `logits` unchanged."""
        return logits

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Returns the L1 or MSE loss, as `config.regression_loss` selects."""
        errors = logits - labels.view_as(logits)
        losses = errors.square() if self.config.regression_loss == "mse" else errors.abs()
        return losses.mean()

    def targets(self, labels: Tensor) -> Tensor:
        """Maps the labels linearly from the label range to [-3, 3]."""
        return self._to_output_scale(labels.view(-1, self.width))

    def compute_metrics(self, values: np.ndarray, labels: np.ndarray) -> Metrics:
        """Returns the CH-SIMS metrics if `config.metrics` is "sims", and otherwise the MOSI metrics."""
        if self.config.metrics == "sims":
            return compute_sims_metrics(values, labels)
        return compute_sentiment_metrics(values, labels, self.scale)

    def predict_label(self, values: Values) -> str:
        """Returns the polarity of the score relative to the midpoint of the label range.

        A score that is less than `config.neutral_threshold` from the midpoint is neutral.
        """
        deviation = values[0] - sum(self.scale) / 2
        if abs(deviation) < self.config.neutral_threshold:
            return "neutral"
        return "positive" if deviation >= 0 else "negative"

    def select_output(self, values: Values) -> int:
        """Returns the index of the first target."""
        return 0

    def format_label(self, label: Any) -> Any:
        """Rounds the label to float32 precision."""
        return round_to_float32(label)

    def parse_label(self, cell: str) -> Any:
        """Parses the label as a float."""
        return float(cell)

    def fit_calibration(self, values: np.ndarray, labels: np.ndarray) -> CalibrationParams:
        """Fits the conformal margin of the score and the probability model of the polarity."""
        margin = compute_conformal_margin(values[:, 0] - labels)
        outputs = self._to_output_scale(values[:, 0])
        if not self.config.neutral_threshold:
            is_positive = labels >= sum(self.scale) / 2
            return {"margin": margin, "temperature": fit_temperature(to_binary_logits(outputs), is_positive)}
        polarities = np.array([POLARITIES.index(self.predict_label([label])) for label in labels])
        temperature, cutpoint = fit_ordinal_logistic(outputs, polarities)
        return {"margin": margin, "temperature": temperature, "cutpoint": cutpoint}

    def compute_uncertainty(self, values: Values, calibration: CalibrationParams) -> Result:
        """Returns the prediction interval and the confidence of the polarity."""
        score = values[0]
        min_label, max_label = self.scale
        probabilities = compute_polarity_probabilities(
            self._to_output_scale(score), calibration["temperature"], calibration.get("cutpoint", 0)
        )
        # Clip the interval to the label range, but always include the score, which can be outside that range.
        return {
            "low": min(score, max(score - calibration["margin"], min_label)),
            "high": max(score, min(score + calibration["margin"], max_label)),
            "confidence": float(probabilities[POLARITIES.index(self.predict_label(values))]),
        }

    def compute_calibration_metrics(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Returns the coverage and mean width of the intervals, and the mean confidence and polarity accuracy."""
        is_correct = [row["polarity"] == self.predict_label([row["label"]]) for row in rows]
        return {
            "coverage": float(np.mean([row["low"] <= row["label"] <= row["high"] for row in rows])),
            "mean_width": float(np.mean([row["high"] - row["low"] for row in rows])),
            **compute_confidence_metrics([row["confidence"] for row in rows], is_correct),
        }

    def get_description(self) -> str:
        """Returns the task description for the model card."""
        low, high = self.scale
        return f"Scores the sentiment of a spoken clip from {low:g} (negative) to {high:g} (positive)"

    def build_result(self, values: Values | None) -> Result:
        """Returns the polarity as `label`, and the `score`."""
        if values is None:
            return {"label": None, "score": None}
        return {"label": self.predict_label(values), "score": values[0]}

    def format_values(self, values: Values) -> Any:
        """Returns the score."""
        return values[0]

    def get_values(self, result: Mapping[str, Any]) -> Values:
        """Returns the score as a list of length 1."""
        return [result["score"]]

    def format_cells(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the `prediction` and `polarity` cells."""
        score = result["score"]
        return {"prediction": None if score is None else round_to_float32(score), "polarity": result["label"]}

    def _to_output_scale(self, scores: Any) -> Any:
        low, high = self.scale
        return (scores - (high + low) / 2) * (2 * MAX_ABS_OUTPUT / (high - low))
