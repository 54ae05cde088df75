"""Regression on several targets with one scale, such as valence and arousal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hf_msa.metrics.functional import Metrics, compute_multi_target_metrics
from hf_msa.tasks.base import CalibrationParams, Result, Values, round_to_float32
from hf_msa.tasks.regression import Regression

TARGET_SEPARATOR = ";"


class MultiTargetRegression(Regression):
    """Predicts one score for each target. See `Task` for the arguments of each method.

    A result has all predictions in `scores`. Its other keys, including the uncertainty, describe the first target.
    """

    @property
    def label_shape(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def value_columns(self) -> list[str]:
        return [f"prediction_{name}" for name in self.names]

    def compute_metrics(self, values: np.ndarray, labels: np.ndarray) -> Metrics:
        """Returns the MAE, the correlation and the concordance correlation, as means and for each target."""
        return compute_multi_target_metrics(values, labels, self.names)

    def format_label(self, label: Values) -> str:
        """Joins the targets with `TARGET_SEPARATOR`."""
        return TARGET_SEPARATOR.join(str(round_to_float32(value)) for value in label)

    def format_explained_label(self, label: Values) -> float:
        """Returns the first target."""
        return round_to_float32(label[0])

    def parse_label(self, cell: str) -> list[float]:
        """Splits the joined targets."""
        return list(map(float, cell.split(TARGET_SEPARATOR)))

    def fit_calibration(self, values: np.ndarray, labels: np.ndarray) -> CalibrationParams:
        """Calibrates the first target."""
        return super().fit_calibration(values, labels[:, 0])

    def compute_calibration_metrics(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Returns the calibration metrics of the first target."""
        return super().compute_calibration_metrics(
            [{**row, "label": self.parse_label(row["label"])[0]} for row in rows]
        )

    def get_description(self) -> str:
        """Returns the task description for the model card."""
        low, high = self.scale
        return f"Scores a spoken clip from {low:g} to {high:g} on each of: {', '.join(self.names)}"

    def build_result(self, values: Values | None) -> Result:
        """Returns `label` and `score` of the first target, and all `scores` by name."""
        return super().build_result(values) | {"scores": None if values is None else self.format_values(values)}

    def format_values(self, values: Values) -> dict[str, float]:
        """Returns the scores by target name."""
        return dict(zip(self.names, values, strict=True))

    def get_values(self, result: Mapping[str, Any]) -> Values:
        """Returns the score of each target."""
        return list(result["scores"].values())

    def format_cells(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the cells of the first target, and one cell for each target."""
        cells = super().format_cells(result) | dict.fromkeys(self.value_columns)
        if result["score"] is not None:
            cells |= zip(self.value_columns, map(round_to_float32, self.get_values(result)), strict=True)
        return cells
