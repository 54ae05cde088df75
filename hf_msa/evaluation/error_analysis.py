"""Breaks down the errors of a model by class, by a column of the data, and by clip."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from datasets import Dataset

from hf_msa.common.errors import InputError
from hf_msa.tasks import Task

MAX_SLICE_COUNT = 1000
EMPTY_SLICE_NAME = "(empty)"


def analyze_classes(task: Task, values: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Computes the metrics of each class. The classes of a regression task are its polarities.

    Args:
        task: The model's task.
        values: The predicted values, of shape (clips, outputs).
        labels: The label of each clip.

    Returns:
        The precision, recall, F1 score and support by class under `classes`, with None for an undefined ratio. Unless
        the task is multi-label, also the clip counts under `confusion_matrix`, by reference and then predicted class.
    """
    predictions = [task.predict_label(clip_values) for clip_values in values]
    references = [task.predict_label(task.get_label_values(label)) for label in labels]
    names = sorted({*predictions, *references}) if task.scale else task.names
    is_single_label = isinstance(predictions[0], str)
    y_pred, y_true = (
        np.array([[name == label if is_single_label else name in label for name in names] for label in group], int)
        for group in (predictions, references)
    )
    counts = y_true.T @ y_pred
    classes = {}
    for name, correct_count, predicted_count, support in zip(
        names, counts.diagonal().tolist(), y_pred.sum(0).tolist(), y_true.sum(0).tolist(), strict=True
    ):
        classes[name] = {
            "precision": _divide(correct_count, predicted_count),
            "recall": _divide(correct_count, support),
            "f1": _divide(2 * correct_count, predicted_count + support),
            "clips": support,
        }
    if not is_single_label:
        return {"classes": classes}
    matrix = {name: dict(zip(names, row, strict=True)) for name, row in zip(names, counts.tolist(), strict=True)}
    return {"classes": classes, "confusion_matrix": matrix}


def group_slices(column: str, cells: Sequence[Any]) -> dict[str, list[int]]:
    """Groups clips by the value of a column.

    Args:
        column: The column name, for the error message.
        cells: The value of each clip.

    Returns:
        The clip indices by value, in sorted order.

    Raises:
        InputError: If there are more than `MAX_SLICE_COUNT` distinct values.
    """
    indices_by_value = defaultdict(list)
    for index, cell in enumerate(cells):
        indices_by_value[EMPTY_SLICE_NAME if cell is None else str(cell)].append(index)
    if len(indices_by_value) > MAX_SLICE_COUNT:
        raise InputError(
            f"--slice_by {column} has {len(indices_by_value):,} distinct values (limit: {MAX_SLICE_COUNT})"
        )
    return dict(sorted(indices_by_value.items()))


def compute_slice_metrics(
    task: Task, values: np.ndarray, labels: np.ndarray, slices: dict[str, list[int]]
) -> dict[str, dict[str, Any]]:
    """Computes the metrics of each slice.

    Args:
        task: The model's task.
        values: The predicted values, of shape (clips, outputs).
        labels: The label of each clip.
        slices: The result of `group_slices`.

    Returns:
        The metrics and the number of `clips`, by value.
    """
    return {
        name: task.compute_metrics(values[indices], labels[indices]) | {"clips": len(indices)}
        for name, indices in slices.items()
    }


def find_worst_clips(
    task: Task, values: np.ndarray, labels: np.ndarray, split: Dataset, clip_count: int
) -> list[dict[str, Any]]:
    """Finds the clips with the largest errors.

    Args:
        task: The model's task.
        values: The predicted values, of shape (clips, outputs).
        labels: The label of each clip.
        split: The clips.
        clip_count: The maximum number of clips to return.

    Returns:
        The `id`, `text`, `label`, `prediction` and `error` of each clip, worst first. The error is the largest absolute
        difference between a predicted score or probability and its label.
    """
    errors = np.abs(values - np.array([task.get_label_values(label) for label in labels])).max(1)
    indices = np.argsort(-errors, kind="stable")[:clip_count].tolist()
    clips = split.select_columns(["id", "text", "label"]).select(indices)
    return [
        clip
        | {
            "label": task.format_label(clip["label"]),
            "prediction": task.format_cells(task.build_result(values[index].tolist()))["prediction"],
            "error": float(errors[index]),
        }
        for index, clip in zip(indices, clips, strict=True)
    ]


def _divide(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
