"""The abstract base class of tasks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from hf_msa.metrics.functional import Metrics

Result = dict[str, Any]
Values = Sequence[float]  # The regression score of one clip, or its probability for each label.
CalibrationParams = Mapping[str, Any]  # The output of `fit_calibration` for one subset of the modalities.


class Task(ABC):
    """Converts model outputs to logits, logits to values, and the values of one clip to a pipeline result.

    The default implementations assume that the values are one probability for each of `names`.

    Args:
        config: The model config.

    Attributes:
        name: The value of `--task` and of a dataset's `task` field.
        problem_type: The corresponding `problem_type` of a transformers config.
        main_metric: The metric that selects the best checkpoint.
        label_columns: The first prediction columns of a predictions table.
        uncertainty_keys: The keys that calibration adds to a result.
    """

    name: ClassVar[str]
    problem_type: ClassVar[str]
    main_metric: ClassVar[str]
    label_columns: ClassVar[tuple[str, ...]] = ("prediction", "probability")
    uncertainty_keys: ClassVar[tuple[str, ...]] = ("confidence",)

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def infer_config_fields(cls, labels: np.ndarray) -> dict[str, Any]:
        """Computes the config fields that depend on the training labels.

        Args:
            labels: The training labels, of shape (clips, *label_shape).

        Returns:
            The field values by name.
        """
        return {}

    @property
    def names(self) -> list[str]:
        """The label names, in output order."""
        return [self.config.id2label[index] for index in range(self.width)]

    @property
    def width(self) -> int:
        """The number of model outputs."""
        return len(self.config.id2label)

    @property
    def scale(self) -> tuple[float, float] | None:
        """The minimum and maximum regression label, or None if the values are probabilities."""
        return None

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of the label of one clip."""
        return ()

    @property
    def metric_names(self) -> list[str]:
        """The keys that `compute_metrics` returns."""
        return list(self.compute_metrics(np.zeros((1, self.width)), np.zeros((1, *self.label_shape))))

    @property
    def value_columns(self) -> list[str]:
        """The columns of a predictions table that contain the values."""
        return [f"p_{name}" for name in self.names]

    @property
    def uncertainty_columns(self) -> list[str]:
        """The uncertainty columns of a predictions table. Empty if the model is not calibrated."""
        return list(self.uncertainty_keys) if self.config.calibration else []

    def logits(self, outputs: Tensor) -> Tensor:
        """Converts model outputs to logits.

        Args:
            outputs: The output of `MSAModel.score`, of shape (batch, width).

        Returns:
            Logits of the same shape, in at least float32 precision.
        """
        return outputs.to(torch.promote_types(outputs.dtype, torch.float32))

    @abstractmethod
    def activate_logits(self, logits: Tensor) -> Tensor:
        """Applies the output activation.

        Args:
            logits: Logits of shape (batch, width).

        Returns:
            Regression scores or probabilities of the same shape.
        """

    @abstractmethod
    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Computes the task loss.

        Args:
            logits: Logits of shape (batch, width).
            labels: Labels of shape (batch, *label_shape).

        Returns:
            The mean loss over the batch.
        """

    @abstractmethod
    def targets(self, labels: Tensor) -> Tensor:
        """Converts labels to the scale of the model outputs, for auxiliary losses.

        Args:
            labels: Labels of shape (batch, *label_shape).

        Returns:
            Targets of shape (batch, width). A value above 0 denotes positive sentiment or a label that applies.
        """

    @abstractmethod
    def compute_metrics(self, values: np.ndarray, labels: np.ndarray) -> Metrics:
        """Computes the evaluation metrics.

        Args:
            values: Scores or probabilities of shape (clips, width).
            labels: Labels of shape (clips, *label_shape).

        Returns:
            The metrics by name. An undefined metric is None.
        """

    @abstractmethod
    def predict_label(self, values: Values) -> Any:
        """Applies the decision rule.

        Args:
            values: The values of one clip.

        Returns:
            The `label` field of the result.
        """

    def select_output(self, values: Values) -> int:
        """Selects the output that a result's `score` reports, and that explanations refer to.

        Args:
            values: The values of one clip.

        Returns:
            An index into `values`.
        """
        return int(np.argmax(values))

    def get_label_values(self, label: Any) -> Values:
        """Converts a reference label to the values of an exact prediction.

        Args:
            label: The label as the dataset stores it.

        Returns:
            One score or probability per output.
        """
        return np.ravel(label).tolist()

    def format_explained_label(self, label: Any) -> Any:
        """Formats a reference label for an explanation. See `format_label`."""
        return self.format_label(label)

    @abstractmethod
    def format_label(self, label: Any) -> Any:
        """Formats a reference label for a predictions table.

        Args:
            label: The label as the dataset stores it.

        Returns:
            The value of the `label` cell.
        """

    @abstractmethod
    def parse_label(self, cell: str) -> Any:
        """Parses the output of `format_label`.

        Args:
            cell: The `label` cell of a predictions table.

        Returns:
            The label as the dataset stores it.
        """

    @abstractmethod
    def fit_calibration(self, values: np.ndarray, labels: np.ndarray) -> CalibrationParams:
        """Fits the calibration parameters on held-out clips.

        Args:
            values: Uncalibrated scores or probabilities of shape (clips, width).
            labels: Labels of shape (clips, *label_shape).

        Returns:
            JSON-serializable parameters for `apply_calibration` and `compute_uncertainty`.
        """

    def apply_calibration(self, values: Values, calibration: CalibrationParams) -> Values:
        """Calibrates values without changing the predicted label.

        Args:
            values: The uncalibrated values of one clip.
            calibration: The output of `fit_calibration`.

        Returns:
            The calibrated values.
        """
        return values

    @abstractmethod
    def compute_uncertainty(self, values: Values, calibration: CalibrationParams) -> Result:
        """Computes the uncertainty estimates of one prediction.

        Args:
            values: The output of `apply_calibration`.
            calibration: The output of `fit_calibration`.

        Returns:
            A value for each of `uncertainty_keys`.
        """

    @abstractmethod
    def compute_calibration_metrics(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Compares the uncertainty estimates with the observed errors.

        Args:
            rows: Rows of a predictions table, with labels and `uncertainty_columns`.

        Returns:
            The calibration metrics by name.
        """

    def get_description(self) -> str:
        """Describes the task for the model card.

        Returns:
            One sentence without a final period.
        """
        return f"Classifies a spoken clip as one of: {', '.join(self.names)}"

    def build_result(self, values: Values | None) -> Result:
        """Builds the pipeline result of one clip.

        Args:
            values: The values of the clip, or None if the pipeline abstained.

        Returns:
            `label`, `score` and, except for regression, `probabilities`. All are None if `values` is None.
        """
        if values is None:
            return {"label": None, "score": None, "probabilities": None}
        return {"label": self.predict_label(values), "score": max(values), "probabilities": self.format_values(values)}

    def format_values(self, values: Values) -> Any:
        """Formats values for a pipeline result.

        Args:
            values: The values of one clip.

        Returns:
            The probabilities by label name, or the score for regression.
        """
        return dict(zip(self.names, values, strict=True))

    def get_values(self, result: Mapping[str, Any]) -> Values:
        """Extracts the values from a pipeline result.

        Args:
            result: A result whose `score` is not None.

        Returns:
            The values that were passed to `build_result`.
        """
        return list(result["probabilities"].values())

    def format_prediction(self, predicted_label: Any) -> str:
        """Formats a predicted label for a predictions table.

        Args:
            predicted_label: The output of `predict_label`.

        Returns:
            The value of the `prediction` cell.
        """
        return predicted_label

    def format_cells(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Formats a pipeline result as cells of a predictions table.

        Args:
            result: The result of one clip.

        Returns:
            A value for each of `label_columns` and `value_columns`. All are None if the pipeline abstained.
        """
        if result["score"] is None:
            return dict.fromkeys([*self.label_columns, *self.value_columns])
        values = dict(zip(self.value_columns, map(round_to_float32, self.get_values(result)), strict=True))
        return {
            "prediction": self.format_prediction(result["label"]),
            "probability": round_to_float32(result["score"]),
            **values,
        }

    def format_uncertainty_cells(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Formats the uncertainty estimates of a pipeline result as cells of a predictions table.

        Args:
            result: The result of one clip.

        Returns:
            A value for each of `uncertainty_columns`, or None where `result` has no estimate.
        """
        return {
            name: None if result.get(name) is None else round_to_float32(result[name])
            for name in self.uncertainty_columns
        }


def round_to_float32(value: float) -> float:
    """Rounds a number to the shortest decimal representation of its float32 value.

    Args:
        value: A number such as -1.2000000476837158.

    Returns:
        The rounded number, such as -1.2.
    """
    return float(str(np.float32(value)))


def compute_confidence_metrics(confidences: Sequence[float], is_correct: Sequence[bool]) -> dict[str, float]:
    """Computes the mean confidence and the accuracy, which are approximately equal for a calibrated model.

    Args:
        confidences: The confidence of each prediction.
        is_correct: Whether each prediction matches its label.

    Returns:
        `mean_confidence`, and the accuracy as `share_right`.
    """
    return {"mean_confidence": float(np.mean(confidences)), "share_right": float(np.mean(is_correct))}
