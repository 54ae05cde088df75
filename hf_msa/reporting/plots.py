"""Plots learning curves, predictions and parameter sweeps."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hf_msa.common.atomic_io import open_atomically
from hf_msa.tasks import Task

PRIMARY_COLOR = "#2a78d6"
SECONDARY_COLOR = "#d95f02"
MAX_PLOTTED_CLASSES = 20
MAX_CLASS_NAME_LENGTH = 24
BAR_HEIGHT = 0.27
MARKERS = "os^Dv"


def plot_run(path: Path, history: Sequence[Mapping[str, Any]], rows: Sequence[Mapping[str, Any]], task: Task) -> None:
    """Plots the learning curves of a run, and its predictions against the labels.

    Args:
        path: The PNG file to write.
        history: The Trainer's `state.log_history`.
        rows: Labeled prediction rows. Only the split of the last row is plotted.
        task: The model's task.
    """
    # An automatic layout would draw the figure twice. Class names need the wider gap.
    figure = Figure(figsize=(10, 4.2))
    margins = {"left": 0.07, "right": 0.98, "bottom": 0.12, "top": 0.92, "wspace": 0.2 if task.scale else 0.55}
    loss_axes, prediction_axes = figure.subplots(1, 2, gridspec_kw=margins)
    for key, name, color in (("loss", "training", PRIMARY_COLOR), ("eval_loss", "validation", SECONDARY_COLOR)):
        epochs = [entry["epoch"] for entry in history if key in entry]
        losses = [entry[key] for entry in history if key in entry]
        loss_axes.plot(epochs, losses, marker=".", color=color, label=name)
    loss_axes.set(xlabel="epoch", ylabel="loss", title="Learning curves")
    loss_axes.legend(frameon=False)

    split = rows[-1]["split"]
    labels = [row["label"] for row in rows if row["split"] == split]
    predictions = [row["prediction"] for row in rows if row["split"] == split]
    if task.scale:
        labels = [np.ravel(task.parse_label(label))[0] for label in labels]  # `prediction` is the first target.
        prediction_axes.scatter(labels, predictions, s=12, alpha=0.35, color=SECONDARY_COLOR, linewidths=0)
        prediction_axes.axline((labels[0], labels[0]), slope=1, color="gray", linewidth=1)
        prediction_axes.set(xlabel="label", ylabel="prediction")
    else:
        _plot_class_counts(prediction_axes, labels, predictions, task)
    prediction_axes.set(title=f"Predictions on the {split} split")
    _save_figure(figure, path)


def plot_curves(
    path: Path, x_values: Sequence[Any], curves: Mapping[str, Sequence[Sequence[Any]]], x_label: str, y_label: str
) -> None:
    """Plots the mean and standard deviation of a metric against a parameter.

    Args:
        path: The PNG file to write.
        x_values: The parameter values.
        curves: By curve name, the metric of each run for each parameter value. Several curves get a legend.
        x_label: The parameter name.
        y_label: The metric name.
    """
    figure = Figure(figsize=(5.5, 4), layout="constrained")
    axes = figure.subplots()
    handles = []
    for points, marker in zip(curves.values(), cycle(MARKERS), strict=False):
        runs = [np.array(values, float) for values in points]  # The conversion maps undefined metrics (None) to NaN.
        standard_deviations = [values.std(ddof=1) if len(values) > 1 else 0 for values in runs]
        handles.append(axes.errorbar(x_values, [values.mean() for values in runs], standard_deviations, marker=marker))
    if len(curves) > 1:
        for text in axes.legend(handles, curves, frameon=False).get_texts():
            text.set_parse_math(False)
    axes.set(xlabel=x_label, ylabel=y_label, xticks=x_values)
    _save_figure(figure, path)


def _plot_class_counts(axes: Axes, labels: list[str], predictions: list[str], task: Task) -> None:
    y_true = _build_indicator_matrix(labels, task)
    y_pred = _build_indicator_matrix(predictions, task)
    class_indices = np.argsort(-y_true.sum(0), kind="stable")[:MAX_PLOTTED_CLASSES]
    series = (
        ("labeled", y_true, PRIMARY_COLOR),
        ("predicted", y_pred, SECONDARY_COLOR),
        ("both", y_true & y_pred, "gray"),
    )
    for offset, (name, indicators, color) in enumerate(series, start=-1):
        positions = np.arange(len(class_indices)) + BAR_HEIGHT * offset
        axes.barh(positions, indicators.sum(0)[class_indices], BAR_HEIGHT, color=color, label=name)
    class_names = [task.names[index][:MAX_CLASS_NAME_LENGTH] for index in class_indices]
    axes.set_yticks(range(len(class_indices)), class_names, parse_math=False)
    axes.set(xlabel="clips")
    axes.invert_yaxis()
    axes.legend(frameon=False)


def _build_indicator_matrix(cells: list[str], task: Task) -> np.ndarray:
    """Parses single-label or multi-label cells into a boolean array of shape `(clips, classes)`."""
    labels = np.array([task.parse_label(cell) for cell in cells])
    if labels.ndim == 2:
        return labels > 0
    return np.eye(task.width, dtype=bool)[labels]


def _save_figure(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with open_atomically(path, binary=True) as file, warnings.catch_warnings():
        # Class names can contain characters that the default font does not cover.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format="png", dpi=100)
