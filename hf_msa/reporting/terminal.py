"""Formats metrics and follow-up commands for a terminal."""

import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from hf_msa.data.schema import SPLITS

MAX_CONFUSION_MATRIX_CLASSES = 12
MAX_TEXT_CHARACTERS = 300


def format_metrics(results: Mapping[str, Any], title: str) -> str:
    """Formats the metrics of a training run.

    Args:
        results: The contents of results.json.
        title: The line above the table.

    Returns:
        A table with a column for each split in `results`, followed by the calibration metrics.
    """
    splits = [split for split in SPLITS if split in results]
    names = list(results[splits[0]])
    rows = [[name, *(_format_number(results[split][name]) for split in splits)] for name in names]
    text = _format_table(title, ["metric", *splits], rows) + format_calibration(results.get("calibration"))
    for key, breakdown_title in (("test_by_dataset", "Test split by dataset"), ("test_data", "Other test data")):
        if metrics := results.get(key):
            text += _format_breakdown(breakdown_title, "dataset", metrics, [*names, "clips"])
    return text


def format_calibration(metrics: Mapping[str, float] | None) -> str:
    """Formats interval coverage and confidence.

    Args:
        metrics: The calibration metrics of a test split, or None for an uncalibrated checkpoint.

    Returns:
        Newline-terminated lines, or an empty string if there are no metrics.
    """
    if not metrics:
        return ""
    text = f"Mean confidence: {metrics['mean_confidence']:.1%}. Accuracy: {metrics['share_right']:.1%}.\n"
    if "coverage" not in metrics:
        return text
    coverage = metrics["coverage"]
    mean_width = metrics["mean_width"]
    return f"The 90% intervals cover {coverage:.1%} of the test labels. Mean width: {mean_width:.2f}.\n{text}"


def format_evaluation(results: Mapping[str, Any], title: str) -> str:
    """Formats the output of `hf-msa evaluate`.

    Args:
        results: The result of `hf_msa.evaluate`.
        title: The line above the first table.

    Returns:
        One table for the metrics, and one for each optional breakdown.
    """
    names = [name for name, value in results.items() if isinstance(value, float | None)]
    bounds = {name: " to ".join(map(_format_number, pair)) for name, pair in results["intervals"].items()}
    rows = [[name, _format_number(results[name]), bounds.get(name, "undefined")] for name in names]
    text = _format_table(title, ["metric", "value", "95% interval over videos"], rows)
    text += format_calibration(results.get("calibration"))
    class_rows = [[name, *map(_format_number, metrics.values())] for name, metrics in results["classes"].items()]
    text += _format_table("By class", ["class", "precision", "recall", "f1", "clips"], class_rows)
    matrix = results.get("confusion_matrix")
    if matrix and len(matrix) <= MAX_CONFUSION_MATRIX_CLASSES:
        matrix_rows = [[name, *map(_format_number, counts.values())] for name, counts in matrix.items()]
        text += _format_table("Confusion matrix (columns are predictions)", ["label", *matrix], matrix_rows)
    for column, slices in results.get("slices", {}).items():
        text += _format_breakdown(f"By {column}", column, slices, [*names, "clips"])
    if subsets := results.get("subsets"):
        subsets_title = "Modality subsets (in a model with text, all depend on the words)"
        text += _format_breakdown(subsets_title, "subset", subsets, names)
    if curve := results.get("missing_rates"):
        curve_title = "With a fraction of the input missing"
        text += _format_breakdown(curve_title, "rate", curve | {"area": results["area"]}, names)
    if worst_clips := results.get("worst"):
        text += "\nLargest errors\n" + "".join(map(_format_clip, worst_clips))
    return text


def format_next_steps(output_directory: Path, data_arguments: list[str], is_synthetic: bool, is_custom: bool) -> str:
    """Formats the commands that typically follow a training run.

    Args:
        output_directory: The run's checkpoint.
        data_arguments: The data source, and the flags that it was read with.
        is_synthetic: Whether the run used the built-in sample.
        is_custom: Whether the checkpoint needs `--trust_remote_code`.

    Returns:
        A heading, and one shell command per line.
    """
    checkpoint = shlex.quote(str(output_directory))
    trust_flag = " --trust_remote_code" if is_custom else ""
    lines = [f"The checkpoint is in {checkpoint}, with results.json, predictions.csv and plots.png. Try next:"]
    if is_synthetic:
        lines.append("  hf-msa train --help                                  # the other models, and every flag")
        lines.append("  hf-msa train --data MOSI/Processed/unaligned_50.pkl  # real data: see docs/datasets.md")
    lines.append(f"  hf-msa predict {checkpoint} {shlex.join(data_arguments)} --output scores.csv{trust_flag}")
    lines.append(f"  hf-msa push {checkpoint} your-name/your-model{trust_flag}")
    return "\n".join(lines)


def _format_breakdown(title: str, key_header: str, metrics: Mapping[str, Mapping], names: list[str]) -> str:
    """Formats one row of metrics per key, without the secondary metrics, which would not fit the terminal."""
    secondary_prefixes = ("f1", "acc5", "weighted_accuracy_", "mae_", "corr_", "ccc_")
    columns = [name for name in names if name == "f1_weighted" or not name.startswith(secondary_prefixes)]
    rows = [[key, *(_format_number(row[name]) for name in columns)] for key, row in metrics.items()]
    return _format_table(title, [key_header, *columns], rows)


def _format_clip(clip: Mapping[str, Any]) -> str:
    label, prediction = (
        f"{value:.2f}" if isinstance(value, float) else value for value in (clip["label"], clip["prediction"])
    )
    line = f"{clip['id']}: label {label}, prediction {prediction}: {clip['text'][:MAX_TEXT_CHARACTERS]}"
    return f"  {_remove_control_characters(line)}\n"


def _remove_control_characters(text: str) -> str:
    """Prevents text from the data from sending escape sequences to the terminal."""
    return "".join(" " if unicodedata.category(character) == "Cc" else character for character in text)


def _format_number(value: float | None) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "undefined" if value is None else f"{value:.4f}"


def _format_table(title: str, header: list[str], rows: Iterable[Sequence[str]]) -> str:
    first_name, *names = map(_remove_control_characters, header)
    table = Table(first_name, *(Column(name, justify="right") for name in names), box=box.SIMPLE)
    for cells in rows:
        table.add_row(*map(_remove_control_characters, cells))
    console = Console(markup=False, emoji=False)
    console.width = max(console.width, Console(width=10_000, markup=False).measure(table).maximum)  # Never truncate.
    with console.capture() as capture:
        console.print(table)
    return f"\n{title}\n{capture.get()}"
