"""Writes a table that compares training runs, as Markdown, CSV and LaTeX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from hf_msa.common.atomic_io import write_text_atomically
from hf_msa.common.paths import is_file
from hf_msa.metrics.functional import is_error_metric
from hf_msa.reporting.escaping import escape_markdown
from hf_msa.reporting.table_io import read_table, write_table
from hf_msa.reporting.text_tables import Bold, drop_empty_columns, format_latex_table, format_markdown_table

METRIC_TITLES = {
    "mae": "MAE",
    "corr": "Corr",
    "ccc": "CCC",
    "acc7": "Acc7",
    "acc2_has0": "Acc2 has0",
    "acc2_non0": "Acc2 non0",
    "f1_has0": "F1 has0",
    "f1_non0": "F1 non0",
    "acc3": "Acc3",
    "acc2": "Acc2",
    "f1": "F1",
    "accuracy": "Accuracy",
    "weighted_accuracy": "Weighted accuracy",
    "f1_weighted": "F1 weighted",
    "f1_macro": "F1 macro",
    "unweighted_accuracy": "UA",
    "f1_positive": "F1 positive",
}
CSV_COLUMNS = ("run", "metric", "seeds", "mean", "std", "difference", "difference_low", "difference_high", "published")
STANDARD_DEVIATION_CAPTION = " Mean ± standard deviation over seeds."
CONFIDENCE_INTERVAL_CAPTION = " Intervals are 95% paired bootstrap intervals over test videos and seeds."
SETTINGS_CAPTION = "Training settings that differ between the rows."
PUBLISHED_RESULTS_CAPTION = "Published results, with all three modalities unless the row name specifies a subset:"


@dataclass
class ComparisonRow:
    """Holds the results of one configuration over its seeds.

    Attributes:
        name: The row name.
        runs: The metrics of each seed.
        differences: The confidence interval of each metric's difference from the baseline row.
        published: The published metrics for this configuration.
        published_by: The source of `published`.
        parameters: The model's parameter count.
        seconds: The training time of one run.
        encoders: How the pretrained encoders were trained, such as "text: frozen".
        settings: The training settings that differ between the rows, by flag name.
    """

    name: str
    runs: list[dict[str, float | None]]
    differences: Mapping[str, tuple[float, float]]
    published: Mapping[str, float] = field(default_factory=dict)
    published_by: str = "published"
    parameters: int | None = None
    seconds: float | None = None
    encoders: str = ""
    settings: Mapping[str, str] = field(default_factory=dict)

    def aggregate_metric(self, metric: str) -> tuple[float | None, float | None]:
        """Aggregates a metric over the seeds.

        Args:
            metric: The metric name.

        Returns:
            The mean and the sample standard deviation. Both are None if the metric is undefined for any seed, and
            the standard deviation is None for a single seed.
        """
        values = [value for run in self.runs if (value := run[metric]) is not None]
        if len(values) < len(self.runs):
            return None, None
        standard_deviation = stdev(values) if len(values) > 1 else None
        return mean(values), standard_deviation


def write_comparison(
    output_directory: Path, caption: str, rows: Sequence[ComparisonRow], main_metric: str, stem: str = "comparison"
) -> str:
    """Writes a table as CSV, Markdown and LaTeX. The best mean of each metric is bold.

    Args:
        output_directory: The directory for the three files.
        caption: The table caption, as plain text.
        rows: The configurations. The first is the baseline.
        main_metric: The metric whose difference from the baseline has a column.
        stem: The file name without its extension.

    Returns:
        The contents of the Markdown file.
    """
    records = {(row.name, metric): _build_record(row, rows[0], metric) for row in rows for metric in row.runs[0]}
    write_table(output_directory / f"{stem}.csv", CSV_COLUMNS, records.values())

    header, *body = _build_table(rows, records, main_metric)
    measured_rows = body[: len(rows)]
    published_rows = body[len(rows) :]
    caption_suffix = ""
    if any(len(row.runs) > 1 for row in rows):
        caption_suffix += STANDARD_DEVIATION_CAPTION
    if any(row.differences for row in rows):
        caption_suffix += CONFIDENCE_INTERVAL_CAPTION

    label = f"{output_directory.resolve().name}-{stem}"
    latex = format_latex_table([[header], measured_rows, published_rows], caption + caption_suffix, label)
    markdown = f"{escape_markdown(caption)}{caption_suffix}\n\n{format_markdown_table([header, *measured_rows])}"
    if published_rows:
        published_table = format_markdown_table(drop_empty_columns([header, *published_rows]))
        markdown += f"\n{PUBLISHED_RESULTS_CAPTION}\n\n{published_table}"
    if rows[0].settings:
        settings_header = ["Setting", *(row.name for row in rows)]
        settings_rows = [[name, *(row.settings[name] for row in rows)] for name in rows[0].settings]
        markdown += f"\n{SETTINGS_CAPTION}\n\n{format_markdown_table([settings_header, *settings_rows])}"
        latex += "\n" + format_latex_table([[settings_header], settings_rows], SETTINGS_CAPTION, f"{label}-settings")
    write_text_atomically(output_directory / f"{stem}.tex", latex)
    write_text_atomically(output_directory / f"{stem}.md", markdown)
    return markdown


def read_row_names(directory: Path) -> set[str]:
    """Reads the row names of an existing comparison.

    Args:
        directory: The output directory of the comparison.

    Returns:
        The names in comparison.csv, or an empty set if the file does not exist.
    """
    path = directory / "comparison.csv"
    return {row.get("run", "") for row in read_table(path)} if is_file(path) else set()


def format_metric_column(rows: Sequence[ComparisonRow], metric: str) -> list[str]:
    """Formats the mean and the standard deviation of a metric.

    Args:
        rows: The configurations.
        metric: The metric name.

    Returns:
        One cell per row. With several rows, those whose rounded mean is the best are `Bold`.
    """
    statistics = [row.aggregate_metric(metric) for row in rows]
    means = [row_mean for row_mean, _ in statistics if row_mean is not None]
    best_mean = (min if is_error_metric(metric) else max)(means, default=None)
    cells = []
    for values in statistics:
        cell = " ± ".join(_format_metric(metric, value) for value in values if value is not None)
        is_best = len(rows) > 1 and cell and _format_metric(metric, values[0]) == _format_metric(metric, best_mean)
        cells.append(Bold(cell) if is_best else cell)
    return cells


def _build_record(row: ComparisonRow, baseline: ComparisonRow, metric: str) -> dict[str, Any]:
    row_mean, row_std = row.aggregate_metric(metric)
    baseline_mean, _ = baseline.aggregate_metric(metric)
    difference = None
    if row is not baseline and row_mean is not None and baseline_mean is not None:
        difference = row_mean - baseline_mean
    interval = row.differences.get(metric, (None, None))
    values = (row.name, metric, len(row.runs), row_mean, row_std, difference, *interval, row.published.get(metric))
    return dict(zip(CSV_COLUMNS, values, strict=True))


def _build_table(
    rows: Sequence[ComparisonRow], records: Mapping[tuple[str, str], Mapping[str, Any]], main_metric: str
) -> list[list[str]]:
    """Returns the cells of the header, the measured rows and the published rows, in that order."""
    baseline = rows[0]
    titles = dict(METRIC_TITLES)
    if "acc3" in baseline.runs[0]:  # Acc5 is reported only with the CH-SIMS metrics, which include Acc3.
        titles["acc5"] = "Acc5"
    metrics = [metric for metric in titles if metric in baseline.runs[0]]
    difference_title = f"{titles[main_metric]} difference vs. {baseline.name}"

    metric_titles = [titles[metric] for metric in metrics]
    table = [["Run", *metric_titles, difference_title, "Parameters", "Training time (s)", "Encoders"]]
    has_different_encoders = len({row.encoders for row in rows}) > 1
    for row, *metric_cells in zip(rows, *(format_metric_column(rows, metric) for metric in metrics), strict=True):
        difference_cell = _format_difference(records[row.name, main_metric])
        parameters_cell = f"{row.parameters / 1e6:,.2f}M" if row.parameters else ""
        time_cell = f"{row.seconds:,.0f}" if row.seconds else ""
        encoders_cell = row.encoders if has_different_encoders else ""
        table.append([row.name, *metric_cells, difference_cell, parameters_cell, time_cell, encoders_cell])
    for row in rows:
        if row.published:
            metric_cells = [_format_metric(metric, row.published.get(metric)) for metric in metrics]
            table.append([f"{row.name} ({row.published_by})", *metric_cells, "", "", "", ""])
    return drop_empty_columns(table)


def _format_metric(metric: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    if metric in ("mae", "corr", "ccc"):
        return f"{value:{sign}.3f}"
    return f"{100 * value:{sign}.1f}"


def _format_difference(record: Mapping[str, Any]) -> str:
    keys = ("difference", "difference_low", "difference_high")
    difference, low, high = (_format_metric(record["metric"], record[key], "+") for key in keys)
    return f"{difference} ({low} to {high})" if low else difference
