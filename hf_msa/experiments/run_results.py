"""Loads finished runs from their directories and aggregates them into a comparison table."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from hf_msa.checkpoints.loading import load_config_dict, load_results
from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_file
from hf_msa.core import MSAConfig, MSAModel
from hf_msa.core.serialization import RESULTS_FILE
from hf_msa.data.parsing import ID_SEPARATOR
from hf_msa.evaluation.prediction import convert_rows_to_arrays
from hf_msa.experiments.published_results import load_published_results
from hf_msa.metrics.bootstrap import compute_paired_intervals
from hf_msa.reporting.comparison import ComparisonRow, write_comparison
from hf_msa.reporting.table_io import read_table
from hf_msa.tasks import Task, build_task
from hf_msa.training.config.parsing import get_flag_names
from hf_msa.training.cross_corpus import TEST_DATA_SPLIT_PREFIX
from hf_msa.training.run import PREDICTIONS_FILE
from hf_msa.training.run_directory import RESUME_EXEMPT_FLAGS

logger = logging.getLogger(__name__)

_TASK_CONFIG_FIELDS = ("problem_type", "id2label", "label_range", "label_columns", "metrics")
# These settings identify a run, or the caption reports them.
_UNLISTED_SETTINGS = {"seed", "fold", "data", "test_data", "model", "modalities", "dataset_name", *RESUME_EXEMPT_FLAGS}


@dataclass
class RunResult:
    """Stores the results and test predictions of a finished run.

    Attributes:
        directory: The run directory.
        results: The contents of results.json.
        task: The task of the model.
        clip_ids: The sorted ids of the labeled test clips. The remaining fields are in the same order.
        video_ids: The video id of each clip.
        predictions: The prediction for each clip.
        labels: The label of each clip.
    """

    directory: Path
    results: dict[str, Any]
    task: Task
    clip_ids: list[str]
    video_ids: list[str]
    predictions: np.ndarray
    labels: np.ndarray


# For each row and seed, one run per cross-validation fold, or a single run.
type RunsByRow = Mapping[str, list[list[RunResult]]]


def read_run(directory: Path, split: str = "test") -> RunResult:
    """Loads a finished run without executing any of its code.

    Args:
        directory: The run directory.
        split: The `split` of the rows of predictions.csv to read.

    Returns:
        The results and test predictions.

    Raises:
        InputError: If the run is unfinished, its predictions are malformed, or it has no labeled test clips.
    """
    predictions_path = directory / PREDICTIONS_FILE
    if not (is_file(directory / RESULTS_FILE) and is_file(predictions_path)):
        raise InputError(f"{directory} is not a finished run: {RESULTS_FILE} or {PREDICTIONS_FILE} is missing")
    config = load_config_dict(str(directory))
    task = build_task(MSAConfig(**{name: config[name] for name in _TASK_CONFIG_FIELDS if name in config}))
    try:
        rows = [row for row in read_table(predictions_path) if row["split"] == split and row["label"]]
        rows.sort(key=lambda row: row["id"])
        arrays = convert_rows_to_arrays(rows, task) if rows else None
    except (KeyError, ValueError, AttributeError) as error:
        raise InputError(f"{predictions_path}: file is corrupt (missing column or invalid value: {error})") from error
    if not arrays:
        raise InputError(f"{directory} has no labeled test clips, which compare requires")
    clip_ids = [row["id"] for row in rows]
    video_ids = [row.get("video_id") or row["id"].partition(ID_SEPARATOR)[0] for row in rows]
    return RunResult(directory, load_results(str(directory)), task, clip_ids, video_ids, *arrays)


def compare_finished_runs(directories: Sequence[str], output_directory: Path) -> None:
    """Writes a comparison table for runs that have already finished.

    Args:
        directories: One directory per row: a run directory, or a directory of `seed-N` or `fold-K/seed-N` runs.
        output_directory: The directory for the table files.

    Raises:
        InputError: If a directory is repeated, or the runs are unfinished or not comparable.
    """
    paths = [Path(directory).expanduser() for directory in directories]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"run directories must be distinct, got {', '.join(map(str, paths))}")
    has_unique_basenames = len({path.resolve().name for path in paths}) == len(paths)
    runs_by_row = {}
    for path in paths:
        row_name = path.resolve().name if has_unique_basenames else str(path)
        runs_by_seed = defaultdict(list)
        for directory in sorted(path.glob("fold-*/seed-*")) or sorted(path.glob("seed-*")) or [path]:
            runs_by_seed[directory.name].append(read_run(directory))
        runs_by_row[row_name] = list(runs_by_seed.values())
    for runs in runs_by_row.values():
        _check_only_seeds_differ([run for fold_runs in runs for run in fold_runs])
    write_comparison_tables(runs_by_row, output_directory)


def write_comparison_tables(
    runs_by_row: RunsByRow, output_directory: Path, published_overrides: Mapping[str, dict] | None = None
) -> list[ComparisonRow]:
    """Writes and logs the comparison table, and one for each corpus of `--test_data` that all runs were tested on.

    Args:
        runs_by_row: The runs. The first row is the baseline of the paired differences.
        output_directory: The directory for the table files.
        published_overrides: Published metrics by row name, for rows that differ from the published model. Other rows
            use their model's published.yaml.

    Returns:
        The rows of the main table.

    Raises:
        InputError: If the runs differ in test clips, labels, task, scale or metrics.
    """
    pooled_runs = {name: list(map(_pool_folds, runs)) for name, runs in runs_by_row.items()}
    rows = _build_rows(pooled_runs, published_overrides or {})
    runs = [run for row_runs in runs_by_row.values() for fold_runs in row_runs for run in fold_runs]
    tables = {"comparison": (build_caption(runs_by_row), rows)}
    test_names = [
        name
        for name in runs[0].results.get("test_data", ())
        if all(name in run.results.get("test_data", ()) for run in runs)
    ]
    for number, test_name in enumerate(test_names, start=1):
        split = TEST_DATA_SPLIT_PREFIX + test_name
        test_runs = {
            name: [_pool_folds([read_run(run.directory, split) for run in folds]) for folds in row_runs]
            for name, row_runs in runs_by_row.items()
        }
        test_rows = _build_rows(test_runs, {name: {} for name in test_runs})
        tables[f"test-data-{number}"] = (build_caption(runs_by_row, test_name), test_rows)
    for stem, (caption, table_rows) in tables.items():
        logger.info(f"\n{write_comparison(output_directory, caption, table_rows, runs[0].task.main_metric, stem)}")
        logger.info(f"Wrote {stem}.md, {stem}.csv and {stem}.tex to {output_directory}.")
    return rows


def _pool_folds(runs: Sequence[RunResult]) -> RunResult:
    """Concatenates the test predictions of all folds. The other fields are those of the first fold."""
    fold_count = runs[0].results["recipe"].get("folds") or 1
    if len(runs) not in (1, fold_count) or (len(runs) < fold_count and runs[0].directory.match("fold-*/seed-*")):
        raise InputError(
            f"{runs[0].directory.parents[1]} has {len(runs)} of {fold_count} folds for {runs[0].directory.name}"
        )
    return replace(
        runs[0],
        clip_ids=[clip_id for run in runs for clip_id in run.clip_ids],
        video_ids=[video_id for run in runs for video_id in run.video_ids],
        predictions=np.concatenate([run.predictions for run in runs]),
        labels=np.concatenate([run.labels for run in runs]),
    )


def _build_rows(
    runs_by_row: Mapping[str, list[RunResult]], published_overrides: Mapping[str, dict]
) -> list[ComparisonRow]:
    all_runs = [run for runs in runs_by_row.values() for run in runs]
    baseline = all_runs[0]
    for run in all_runs:
        _check_comparable_runs(run, baseline)

    setting_names = _find_differing_settings([runs[0].results for runs in runs_by_row.values()])
    task = baseline.task
    predictions = [[run.predictions for run in runs] for runs in runs_by_row.values()]
    intervals = compute_paired_intervals(predictions, baseline.labels, baseline.video_ids, task.compute_metrics)
    rows = []
    for (name, runs), difference_intervals in zip(runs_by_row.items(), [{}, *intervals], strict=True):
        results = runs[0].results
        metrics = [task.compute_metrics(run.predictions, baseline.labels) for run in runs]
        row = ComparisonRow(name, metrics, difference_intervals, parameters=results.get("parameters"))
        published_results = load_published_results(results["model"])
        published_metrics = published_results.published.get(results["data"].get("benchmark"), {})
        row.published = published_overrides.get(name, published_metrics)
        row.published_by = published_results.published_by
        # Report the training time of the lowest seed, because the other seeds may have run in parallel.
        lowest_seed_run = min(runs, key=lambda run: run.results["recipe"]["seed"])
        row.seconds = lowest_seed_run.results.get("training_seconds")
        encoders = results.get("encoders", {}).items()
        row.encoders = ", ".join(f"{encoder.removesuffix('_encoder')}: {training}" for encoder, training in encoders)
        row.settings = {setting: str(results["recipe"].get(setting, "default")) for setting in setting_names}
        rows.append(row)
    return rows


def _find_differing_settings(results: Sequence[Mapping[str, Any]]) -> list[str]:
    """Lists the flags whose values differ. Between different models, their own hyperparameters are excluded."""
    recipes = [result["recipe"] for result in results]
    names = {name for recipe in recipes for name in recipe} - _UNLISTED_SETTINGS
    if len({result["model"] for result in results}) > 1:
        names &= get_flag_names(MSAModel) - {"align"}
    return sorted(name for name in names if any(recipe.get(name) != recipes[0].get(name) for recipe in recipes))


def _check_comparable_runs(run: RunResult, baseline: RunResult) -> None:
    if run.clip_ids != baseline.clip_ids or not np.array_equal(run.labels, baseline.labels):
        raise InputError(
            f"{run.directory} and {baseline.directory} were tested on different clips or labels "
            f"({len(run.clip_ids):,} and {len(baseline.clip_ids):,} clips)"
        )
    actual = (run.task.names, run.task.scale, run.task.metric_names)
    expected = (baseline.task.names, baseline.task.scale, baseline.task.metric_names)
    if actual != expected:
        raise InputError(
            f"{run.directory} and {baseline.directory} have different tasks, scales or metrics: "
            f"expected {expected}, got {actual}"
        )


def _check_only_seeds_differ(runs: Sequence[RunResult]) -> None:
    """Raises InputError unless the runs of a row differ in seed or fold, and have otherwise equal recipes."""
    for first, second in combinations(runs, 2):
        first_recipe, second_recipe = first.results["recipe"], second.results["recipe"]
        if all(first_recipe.get(key) == second_recipe.get(key) for key in ("seed", "fold")):
            raise InputError(f"{first.directory} and {second.directory} have the same seed, {first_recipe['seed']}")
        keys = (first_recipe.keys() | second_recipe.keys()) - {"seed", "fold", "data", *RESUME_EXEMPT_FLAGS}
        differing_keys = sorted(key for key in keys if first_recipe.get(key) != second_recipe.get(key))
        if differing_keys:
            raise InputError(
                f"{first.directory} and {second.directory} differ in {', '.join(differing_keys)}, so they cannot be "
                "averaged as seeds of one row; pass each run directory separately"
            )


def build_caption(runs_by_row: RunsByRow, test_name: str | None = None) -> str:
    """Describes the models, the modalities, the test data and the seeds of a table.

    Args:
        runs_by_row: The runs.
        test_name: The name of a corpus of `--test_data`, or None for the test clips of the training corpus.

    Returns:
        One sentence of plain text.
    """
    results = {name: [fold_runs[0].results for fold_runs in runs] for name, runs in runs_by_row.items()}
    models = {result["model"] for row_results in results.values() for result in row_results}
    title = models.pop().upper() if len(models) == 1 else "Models"
    first_runs = next(iter(runs_by_row.values()))[0]
    dataset_name = first_runs[0].results["data"]["name"]
    recipe = first_runs[0].results["recipe"]
    if test_name:
        data = f"{test_name}, trained on {dataset_name}"
    elif len(first_runs) > 1:
        grouping = recipe.get("group_column") or "speaker and video"
        data = f"{dataset_name} in {len(first_runs)}-fold cross-validation by {grouping}"
    elif recipe.get("folds"):
        data = f"fold {recipe['fold']} of {recipe['folds']} of {dataset_name}"
    else:
        data = f"the test split of {dataset_name}"
    seeds = {name: _format_seeds(row_results) for name, row_results in results.items()}
    modalities = {name: _format_modalities(row_results[0]["modalities"]) for name, row_results in results.items()}
    return f"{title} ({_format_by_row(modalities)}) on {data}, with {_format_by_row(seeds)}."


def _format_seeds(results: Sequence[Mapping[str, Any]]) -> str:
    seeds = sorted(result["recipe"]["seed"] for result in results)
    return f"{'seed' if len(seeds) == 1 else 'seeds'} {', '.join(map(str, seeds))}"


def _format_modalities(modalities: Sequence[str]) -> str:
    return "text-only" if modalities == ["text"] else ", ".join(modalities)


def _format_by_row(values: Mapping[str, str]) -> str:
    """Formats the first row's value, followed by the rows that differ from it."""
    default = next(iter(values.values()))
    exceptions = [f"{value} for {name}" for name, value in values.items() if value not in (default, name)]
    return "; ".join([default, *exceptions])
