"""Evaluates a checkpoint on labeled data, for `hf-msa evaluate` and `hf_msa.evaluate`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.common.errors import InputError
from hf_msa.common.features import parse_modalities
from hf_msa.data.metadata import read_column, request_columns
from hf_msa.data.options import SourceOptions
from hf_msa.data.schema import Corpus
from hf_msa.evaluation.data import load_labeled_corpus
from hf_msa.evaluation.error_analysis import analyze_classes, compute_slice_metrics, find_worst_clips, group_slices
from hf_msa.evaluation.held_out import select_held_out_clips
from hf_msa.evaluation.missing_inputs import check_missing_rates
from hf_msa.evaluation.prediction import convert_rows_to_arrays, measure_held_out_calibration, score_split
from hf_msa.evaluation.robustness import evaluate_robustness
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.metrics.bootstrap import compute_confidence_intervals


@dataclass(frozen=True)
class EvaluationOptions:
    """Selects the clips, the inputs and the breakdowns of an evaluation. Each field is also a flag.

    Attributes:
        split: The split to evaluate. None selects the test split, or all held-out clips of a table without splits.
        modalities: The modalities to leave unmasked. An empty sequence masks none.
        missing_rates: The rates of the robustness curve.
        missing_protocol: The protocol of the robustness curve.
        literal_subsets: Whether to score modality subsets as defined in the model's paper.
        slice_by: The columns for whose values the metrics are also computed separately.
        worst: The number of clips with the largest errors to list.
    """

    split: str | None = None
    modalities: Sequence[str] = ()
    missing_rates: Sequence[float] = ()
    missing_protocol: str = "erasure"
    literal_subsets: bool = False
    slice_by: Sequence[str] = ()
    worst: int = 0

    def __post_init__(self) -> None:
        check_missing_rates(self.missing_protocol, self.missing_rates)
        if self.worst < 0:
            raise InputError(f"--worst must be at least 0, got {self.worst}")


class Evaluation(NamedTuple):
    """Holds the outcome of `evaluate_checkpoint`.

    Attributes:
        results: The metrics and their breakdowns, which `hf_msa.evaluate` describes.
        title: A description of the checkpoint and the clips.
        main_metric: The main metric of the task.
        unreadable: The skipped media files.
    """

    results: dict[str, Any]
    title: str
    main_metric: str
    unreadable: list[str]


def evaluate_checkpoint(
    checkpoint: CheckpointReference, data: str, source_options: SourceOptions, options: EvaluationOptions
) -> Evaluation:
    """Evaluates a checkpoint on the clips that it was not trained on.

    Args:
        checkpoint: The checkpoint.
        data: A data source.
        source_options: The options for reading `data`.
        options: The evaluation options.

    Returns:
        The evaluation.

    Raises:
        InputError: If an option is invalid, or the data is incompatible with the checkpoint.
    """
    pipeline = checkpoint.load_pipeline(source_options)
    masked_modalities = _get_masked_modalities(pipeline, options.modalities)
    corpus = load_labeled_corpus(pipeline, data, request_columns(source_options, options.slice_by), masked_modalities)
    corpus, split_description = select_held_out_clips(corpus, checkpoint.location, options.split)
    results = _evaluate_corpus(pipeline, corpus, masked_modalities, options)
    title = f"{checkpoint.name} on the {results['clips']:,} clips in {split_description}{corpus.info.name}"
    if masked_modalities:
        title += f", without {' and '.join(masked_modalities)}"
    return Evaluation(results, title, pipeline.model.task.main_metric, corpus.unreadable)


def _evaluate_corpus(
    pipeline: MSAPipeline, corpus: Corpus, masked_modalities: Sequence[str], options: EvaluationOptions
) -> dict[str, Any]:
    task = pipeline.model.task
    [(split, clips)] = corpus.splits.items()
    slices = {column: group_slices(column, read_column(clips, column)) for column in options.slice_by}
    subsets: bool | str = "literal"
    if not options.literal_subsets:
        subsets = pipeline.has_subsets and len(pipeline.model.config.modalities) > 1 and not masked_modalities

    columns = {"id", "label", *task.label_columns, *task.value_columns, *task.uncertainty_columns}
    rows = []
    subset_values = defaultdict(list)
    for row in score_split(pipeline, corpus, split, subsets, masked_modalities):
        for subset, prediction in row["subsets"].items():
            subset_values[subset].append(list(prediction.values()) if isinstance(prediction, dict) else [prediction])
        rows.append({column: row[column] for column in columns})

    values, labels = convert_rows_to_arrays(rows, task)
    results: dict[str, Any] = task.compute_metrics(values, labels)
    results["intervals"] = compute_confidence_intervals(values, labels, clips["video_id"][:], task.compute_metrics)
    results |= {"clips": len(labels), "trained_on": corpus.trained_on} | analyze_classes(task, values, labels)
    if calibration_metrics := measure_held_out_calibration(rows, corpus, task):
        results["calibration"] = calibration_metrics
    if subsets:
        results["subsets"] = {
            subset: task.compute_metrics(np.array(predictions), labels) for subset, predictions in subset_values.items()
        }
    if slices:
        results["slices"] = {name: compute_slice_metrics(task, values, labels, rows) for name, rows in slices.items()}
    if options.worst:
        results["worst"] = find_worst_clips(task, values, labels, clips, options.worst)
    if rates := sorted(set(options.missing_rates)):
        results |= evaluate_robustness(pipeline, clips, options.missing_protocol, rates, 0, masked_modalities)
    return results


def _get_masked_modalities(pipeline: MSAPipeline, modality_names: Sequence[str]) -> list[str]:
    """Returns the model's modalities that are not in `modality_names`, or [] if `modality_names` is empty."""
    supported = pipeline.model.config.modalities
    requested = parse_modalities(modality_names)
    if not requested:
        return []
    unsupported = [modality for modality in requested if modality not in supported]
    if unsupported:
        raise InputError(f"--modalities includes {', '.join(unsupported)}, but the model uses {', '.join(supported)}")
    return [modality for modality in supported if modality not in requested]
