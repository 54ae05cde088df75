"""Implementation of `hf-msa compare`: multi-seed comparison of models, ablations or the values of one setting."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hf_msa.common.errors import InputError
from hf_msa.data.loading import compute_corpus_checksum
from hf_msa.data.schema import Corpus
from hf_msa.data.splits.benchmarks import identify_benchmark
from hf_msa.data.storage.summary import raise_for_unreadable_files
from hf_msa.evaluation.missing_inputs import check_missing_rates
from hf_msa.experiments.comparability import check_same_test_set
from hf_msa.experiments.missing_rates import measure_curves, write_robustness_table
from hf_msa.experiments.rows import FULL_MODEL_ROW_NAME, ComparisonOptions, build_rows, select_ablations
from hf_msa.experiments.run_groups import RunGroup, load_test_corpus, train_seeds
from hf_msa.experiments.run_results import write_comparison_tables
from hf_msa.reporting.comparison import ComparisonRow, read_row_names
from hf_msa.reporting.error_formatting import format_error
from hf_msa.reporting.plots import plot_curves
from hf_msa.reporting.robustness import Curve
from hf_msa.training.config.parsing import parse_settings, parse_single_process_settings, to_flags
from hf_msa.training.factory import build_model_and_processor
from hf_msa.training.run_directory import RunDirectory

logger = logging.getLogger(__name__)


def run_comparison(argv: Sequence[str], options: ComparisonOptions) -> list[ComparisonRow]:
    """Trains each row of a comparison with each fold and seed, and writes the tables. Finished runs are reused.

    Args:
        argv: The training flags common to all rows.
        options: The comparison options.

    Returns:
        The rows of the main table.

    Raises:
        InputError: If the arguments are invalid, the rows are not comparable, or a row fails to train.
    """
    flag_names = {flag.partition("=")[0].replace("-", "_") for flag in argv}
    if "__seed" in flag_names:
        raise InputError("compare does not accept --seed; use --seeds")
    if "__fold" in flag_names:
        raise InputError("compare trains every fold of --folds; to train one --fold, use `hf-msa train`")
    flags_by_row = build_rows(argv, options)
    # Parse the flags of all rows first, so that an invalid flag raises InputError before any training starts.
    first_settings, *_ = [parse_single_process_settings(flags, "compare") for flags in flags_by_row.values()]
    output_directory = Path(first_settings.training.output_dir)
    if len(options.model) > 1 and "__output_dir" not in flag_names:
        suffix = output_directory.name.removeprefix(first_settings.model_name)
        output_directory = output_directory.with_name(f"models{suffix}")
    protocol = first_settings.training.missing_protocol.replace("none", "erasure")
    if options.missing_rates:
        check_missing_rates(protocol, options.missing_rates)
        # A model for missing modalities is fine-tuned from one that was trained on complete data.
        protocol_flags = list(to_flags({"missing_protocol": protocol.replace("modalities", "none")}))
        flags_by_row = {name: [*flags, *protocol_flags] for name, flags in flags_by_row.items()}

    groups_by_row = {name: _split_into_folds(name, flags, output_directory) for name, flags in flags_by_row.items()}
    first_group = next(iter(groups_by_row.values()))[0]
    corpus = first_group.corpus = load_test_corpus(parse_settings(first_group.flags))
    published_overrides: dict[str, dict[str, float]] = {name: {} for name in flags_by_row if options.sweep}
    if FULL_MODEL_ROW_NAME in flags_by_row:
        for name, ablation in select_ablations(first_settings, corpus, options).items():
            flags = [*flags_by_row[FULL_MODEL_ROW_NAME], *to_flags(ablation.flags)]
            groups_by_row[name] = _split_into_folds(name, flags, output_directory)
            if ablation.flags.keys().isdisjoint({"shuffle_features", "modalities"}):  # Only these affect the data.
                groups_by_row[name][0].corpus = corpus
            published_mae = ablation.published_mae.get(identify_benchmark(corpus))
            published_overrides[name] = {"mae": published_mae} if published_mae else {}
    _check_rows(groups_by_row, options)

    runs_by_row = {}
    curves_by_row: dict[str, list[Curve]] = {}
    errors_by_row = {}
    for name, groups in groups_by_row.items():
        try:
            runs_by_fold = [train_seeds(group, sorted(options.seeds)) for group in groups]
            # The "modalities" protocol removes nothing from a model with one modality.
            if options.missing_rates and (protocol == "erasure" or len(runs_by_fold[0][0].results["modalities"]) > 1):
                curves_by_row[name] = measure_curves(groups, sorted(options.seeds), protocol, options.missing_rates)
            runs_by_row[name] = [list(fold_runs) for fold_runs in zip(*runs_by_fold, strict=True)]
        except Exception as error:  # A failure in one row must not prevent the remaining rows from training.
            message = format_error(error)
            if not message:
                logger.exception(f"Row {name} failed")
            errors_by_row[name] = f"{name}: {message or repr(error)}"
            logger.warning(f"Skipping {errors_by_row[name]}")

    error_summary = "; ".join(errors_by_row.values())
    if errors_by_row.keys() & read_row_names(output_directory):
        raise InputError(f"the table in {output_directory} is unchanged, because its rows failed: {error_summary}")
    rows = write_comparison_tables(runs_by_row, output_directory, published_overrides) if runs_by_row else []
    metric = next(iter(runs_by_row.values()))[0][0].task.main_metric if runs_by_row else ""
    if rows and options.sweep:
        value_by_row = dict(zip(flags_by_row, options.sweep[1:], strict=True))
        curve = {"": [[run[metric] for run in row.runs] for row in rows]}
        values = [value_by_row[row.name] for row in rows]
        plot_curves(output_directory / "sweep.png", values, curve, options.sweep[0], f"test {metric}")
    if curves_by_row:
        write_robustness_table(output_directory, runs_by_row, curves_by_row, protocol, metric)
    if errors_by_row:
        raise InputError(f"failed rows were omitted from the table: {error_summary}")
    raise_for_unreadable_files(corpus.unreadable)
    return rows


def _split_into_folds(row_name: str, flags: Sequence[str], output_directory: Path) -> list[RunGroup]:
    group = RunGroup(output_directory, row_name, flags)
    fold_count = parse_settings(flags).run.folds
    folds = range(1, fold_count + 1)
    return [replace(group, name=f"{row_name}/fold-{fold}", flags=[*flags, f"--fold={fold}"]) for fold in folds] or [
        group
    ]


def _check_rows(groups_by_row: Mapping[str, list[RunGroup]], options: ComparisonOptions) -> None:
    """Loads and validates the first fold of each row. A row that fails is an error only in a sweep."""
    loaded_rows: dict[str, tuple] = {}
    for name, (group, *_) in groups_by_row.items():
        try:
            settings = parse_settings(group.flags)
            corpus: Corpus = group.corpus or load_test_corpus(settings)
            if options.sweep:
                build_model_and_processor(settings, corpus)
        except InputError as error:
            if options.sweep:
                raise InputError(f"--sweep cannot train the row {name}: {error}") from error
            continue
        group.corpus = corpus
        loaded_rows[name] = (settings, corpus)
    check_same_test_set(loaded_rows)

    for name, (_, corpus) in loaded_rows.items():
        data_checksum = compute_corpus_checksum(corpus)
        for seed in options.seeds:
            settings = parse_settings(groups_by_row[name][0].build_flags(seed))
            RunDirectory(settings.training.output_dir, 1).check_compatible(settings, data_checksum)
