"""Prediction tasks. Each task defines the label format, the loss, the metrics and the result format."""

from typing import Any

from hf_msa.tasks.base import Result, Task
from hf_msa.tasks.classification import Classification
from hf_msa.tasks.multi_label import MultiLabel
from hf_msa.tasks.multi_target import MultiTargetRegression
from hf_msa.tasks.regression import Regression

__all__ = ["TASKS", "Result", "Task", "build_task"]

TASKS: dict[str, type[Task]] = {task.name: task for task in (Regression, Classification, MultiLabel)}


def build_task(config: Any) -> Task:
    """Builds the task of a model.

    Args:
        config: The model config.

    Returns:
        The task that matches `config.problem_type`.
    """
    if config.problem_type == "regression" and len(config.id2label) > 1:
        return MultiTargetRegression(config)
    task_class = next(task for task in TASKS.values() if task.problem_type == config.problem_type)
    return task_class(config)
