"""Writes the table and the plot of test metrics by missing rate."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hf_msa.common.atomic_io import write_text_atomically
from hf_msa.metrics.functional import Metrics
from hf_msa.reporting.comparison import METRIC_TITLES, STANDARD_DEVIATION_CAPTION, ComparisonRow, format_metric_column
from hf_msa.reporting.escaping import escape_markdown
from hf_msa.reporting.plots import plot_curves
from hf_msa.reporting.table_io import write_table
from hf_msa.reporting.text_tables import format_latex_table, format_markdown_table

CSV_COLUMNS = ("run", "missing_rate", "metric", "seeds", "mean", "std")
MEAN_COLUMN = "mean"

type Curve = Mapping[str, Metrics]  # The metrics by formatted missing rate.


def average_metrics(metrics: Sequence[Metrics]) -> Metrics:
    """Averages several sets of metrics.

    Args:
        metrics: Dicts with the same keys.

    Returns:
        The mean of each metric, or None if it is undefined in any set.
    """
    row = ComparisonRow("", list(metrics), {})
    return {name: row.aggregate_metric(name)[0] for name in metrics[0]}


def write_robustness(
    output_directory: Path, description: str, curves_by_row: Mapping[str, Sequence[Curve]], metric: str
) -> str:
    """Writes robustness.csv with all metrics, and robustness.md, robustness.tex and robustness.png with one.

    Args:
        output_directory: The directory for the files.
        description: The models, the data and the protocol, as plain text.
        curves_by_row: The curve of each seed, by row name. All have the same rates.
        metric: The metric of the table and the plot.

    Returns:
        The contents of robustness.md.
    """
    first_curves = next(iter(curves_by_row.values()))
    rates = list(first_curves[0])
    columns: dict[str, list[ComparisonRow]] = {rate: [] for rate in (*rates, MEAN_COLUMN)}
    for name, curves in curves_by_row.items():
        for rate in rates:
            columns[rate].append(ComparisonRow(name, [curve[rate] for curve in curves], {}))
        columns[MEAN_COLUMN].append(ComparisonRow(name, [average_metrics(list(c.values())) for c in curves], {}))

    records = (
        dict(zip(CSV_COLUMNS, (row.name, rate, name, len(row.runs), *row.aggregate_metric(name)), strict=True))
        for rate, rows in columns.items()
        for row in rows
        for name in row.runs[0]
    )
    write_table(output_directory / "robustness.csv", CSV_COLUMNS, records)
    points = {
        name: [[curve[rate][metric] for curve in curves] for rate in rates] for name, curves in curves_by_row.items()
    }
    plot_curves(output_directory / "robustness.png", list(map(float, rates)), points, "missing rate", f"test {metric}")

    caption = f"{METRIC_TITLES[metric]} by missing rate. {description}"
    if len(first_curves) > 1:
        caption += STANDARD_DEVIATION_CAPTION
    header = ["Run", *columns]
    body = list(zip(curves_by_row, *(format_metric_column(rows, metric) for rows in columns.values()), strict=True))
    label = f"{output_directory.resolve().name}-robustness"
    write_text_atomically(output_directory / "robustness.tex", format_latex_table([[header], body], caption, label))
    markdown = f"{escape_markdown(caption)}\n\n{format_markdown_table([header, *body])}"
    write_text_atomically(output_directory / "robustness.md", markdown)
    return markdown
