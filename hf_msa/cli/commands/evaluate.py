"""Implementation of `hf-msa evaluate`."""

import json
from pathlib import Path

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.cli.commands.output_validation import check_output
from hf_msa.common.errors import InputError
from hf_msa.data.options import SourceOptions
from hf_msa.data.storage.summary import raise_for_unreadable_files
from hf_msa.evaluation.report import EvaluationOptions, evaluate_checkpoint
from hf_msa.reporting.plots import plot_curves
from hf_msa.reporting.terminal import format_evaluation


def run_evaluate(
    checkpoint: CheckpointReference,
    data: str,
    source_options: SourceOptions,
    options: EvaluationOptions,
    as_json: bool,
    plot_path: Path,
) -> None:
    """Evaluates a checkpoint on labeled data and prints the metrics.

    Args:
        checkpoint: Checkpoint to evaluate.
        data: Path, URL or Hub id of the dataset.
        source_options: Options for reading `data`.
        options: The evaluation options.
        as_json: Whether to print JSON instead of tables.
        plot_path: Path of the PNG file for the robustness curve.

    Raises:
        InputError: If an argument is invalid or, after the metrics are printed, if a media file was unreadable.
    """
    if options.missing_rates:
        check_output(plot_path, (".png",), [data])
    results, title, metric, unreadable_files = evaluate_checkpoint(checkpoint, data, source_options, options)
    if curve := results.get("missing_rates"):
        if results[metric] is None:
            raise InputError(f"--missing_rates cannot plot {metric}: the metric is undefined for constant labels")
        points = [[metrics[metric]] for metrics in curve.values()]
        plot_curves(plot_path, list(map(float, curve)), {checkpoint.name: points}, "missing rate", metric)

    if as_json:
        print(json.dumps(results))
    else:
        print(format_evaluation(results, title), end="")
        if curve:
            print(f"Wrote the robustness curve to {plot_path}")
    raise_for_unreadable_files(unreadable_files)
