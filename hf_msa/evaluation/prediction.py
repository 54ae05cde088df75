"""Runs inference on dataset splits and media files, and computes metrics from the prediction rows."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from hf_msa.data.loading import compute_corpus_checksum
from hf_msa.data.merging import DATASET_COLUMN
from hf_msa.data.metadata import read_column
from hf_msa.data.schema import SPLITS, Corpus
from hf_msa.evaluation.journal import Journal
from hf_msa.evaluation.modality_masking import mask_modalities
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.metrics.functional import Metrics
from hf_msa.tasks import Task

logger = logging.getLogger(__name__)

_METADATA_BATCH_SIZE = 1024


def score_corpus(
    pipeline: MSAPipeline,
    corpus: Corpus,
    splits: Sequence[str],
    journal: Journal | None = None,
    kept_columns: Sequence[str] = (),
) -> Iterator[dict[str, Any]]:
    """Runs inference on several splits.

    Args:
        pipeline: The inference pipeline.
        corpus: The corpus.
        splits: The names of the splits to score.
        journal: Provides the rows that an interrupted run finished, and stores new rows.
        kept_columns: Columns of the corpus to copy to each row.

    Returns:
        An iterator over one prediction row per clip, in source order.
    """
    if corpus.order is None:
        row_splits: Iterable[str] = (split for split in splits for _ in range(len(corpus.splits[split])))
    else:
        row_splits = (SPLITS[index] for index in corpus.order if SPLITS[index] in splits)
    split_iterators = {
        split: _add_columns(_resume_rows(pipeline, corpus, split, journal or Journal()), corpus, split, kept_columns)
        for split in splits
    }
    rows = (next(split_iterators[split]) for split in row_splits)
    clip_count = sum(len(corpus.splits[split]) for split in splits)
    return _report_progress(pipeline, rows, clip_count, "scoring")


def score_split(
    pipeline: MSAPipeline,
    corpus: Corpus,
    split: str,
    subsets: bool | str = False,
    masked_modalities: Sequence[str] = (),
) -> Iterator[dict[str, Any]]:
    """Runs inference on one split for evaluation.

    A labeled clip without usable input keeps the model's output, so that abstention cannot improve the metrics.

    Args:
        pipeline: The inference pipeline.
        corpus: The corpus.
        split: The split name.
        subsets: The pipeline's `subsets` argument, which requests a prediction per modality subset.
        masked_modalities: The modalities to remove from each clip.

    Yields:
        One prediction row per clip.
    """
    rows = _predict_rows(pipeline, corpus, split, masked_modalities, subsets=subsets, abstain=False)
    abstention_cells = pipeline.model.task.format_cells({"score": None, "label": None})
    for row in _report_progress(pipeline, rows, len(corpus.splits[split]), split):
        if row["reason"] and row["label"] is None:
            yield row | abstention_cells
        else:
            yield row


def _add_columns(rows: Iterable[dict], corpus: Corpus, split: str, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    columns = {name: read_column(corpus.splits[split], name) for name in names}
    return (row | {name: cells[index] for name, cells in columns.items()} for index, row in enumerate(rows))


def _resume_rows(pipeline: MSAPipeline, corpus: Corpus, split: str, journal: Journal) -> Iterator[dict[str, Any]]:
    # Without Parquet files, the corpus checksum does not identify the content.
    journal = journal if corpus.parquet_files else Journal()
    key = (compute_corpus_checksum(corpus), split)
    stored_count = journal.count_records(key)
    if stored_count:
        logger.info(f"Resuming: {stored_count:,} of {len(corpus.splits[split]):,} {split} clips are already scored")
    yield from journal.read_records(key)
    for row in _predict_rows(pipeline, corpus, split, start_index=stored_count):
        journal.write_record(key, row)
        yield row


def _predict_rows(
    pipeline: MSAPipeline,
    corpus: Corpus,
    split: str,
    masked_modalities: Sequence[str] = (),
    start_index: int = 0,
    **options: Any,
) -> Iterator[dict[str, Any]]:
    pipeline.processor.check_features(corpus.info.features, corpus.info.aligned)
    task = pipeline.model.task
    clips = corpus.splits[split]
    metadata_columns = [name for name in ("id", "video_id", "label", DATASET_COLUMN) if name in clips.column_names]
    metadata_batches = clips.select_columns(metadata_columns).with_format("arrow").iter(_METADATA_BATCH_SIZE)
    metadata_rows = (row for batch in metadata_batches for row in batch.to_pylist())
    if masked_modalities:
        align = pipeline.processor.align
        clips = (mask_modalities(clip, masked_modalities, align) for clip in pipeline.to_clips(clips))
    if start_index:  # Convert all clips, because the skipped ones provide the dialogue context.
        clips = islice(pipeline.to_clips(clips), start_index, None)
    for metadata, result in zip(
        islice(metadata_rows, start_index, None), pipeline.stream(clips, **options), strict=True
    ):
        if "reason" in result and metadata["id"] in corpus.reasons:
            result["reason"] = corpus.reasons[metadata["id"]]
        label = None if metadata.get("label") is None else task.format_label(metadata["label"])
        yield build_row(result, task) | metadata | {"split": split, "label": label}


def build_row(result: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """Adds the table cells of a task to a pipeline result.

    Args:
        result: The result of one clip.
        task: The model's task.

    Returns:
        The prediction row. Its `label` is None, because that column is for the reference label.
    """
    return {
        "reason": None,
        "subsets": {},
        **result,
        **task.format_cells(result),
        **task.format_uncertainty_cells(result),
        "label": None,
    }


def _report_progress(
    pipeline: MSAPipeline, rows: Iterable[dict[str, Any]], clip_count: int, description: str
) -> Iterator[dict[str, Any]]:
    """Yields `rows` with a progress bar, then logs the numbers of truncated and unusable clips."""
    truncated_count = 0
    unusable_count = 0
    # The pipeline yields rows only after a complete window of batches, so progress is updated per batch.
    with tqdm(total=clip_count, desc=description, unit="clip") as progress_bar:
        pipeline.on_batch = progress_bar.update
        try:
            for row in rows:
                if row["truncated"]:
                    truncated_count += 1
                if row["reason"]:
                    unusable_count += 1
                yield row
        finally:
            pipeline.on_batch = None
    if truncated_count:
        logger.warning(f"{description}: {pipeline.processor.describe_truncation(truncated_count, clip_count)}")
    if unusable_count:
        logger.warning(
            f"{description}: {unusable_count} of {clip_count} clips have no usable input, or text in an unsupported "
            "language"
        )


def convert_rows_to_arrays(rows: Iterable[Mapping[str, Any]], task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Converts prediction rows to the arguments of `task.compute_metrics`.

    Args:
        rows: At least one labeled prediction row.
        task: The model's task.

    Returns:
        The predicted values, of shape `(clips, outputs)`, and the labels.
    """
    columns = task.value_columns
    pairs = (([row[column] for column in columns], task.parse_label(row["label"])) for row in rows)
    values, labels = zip(*pairs, strict=True)
    return np.array(values, float), np.array(labels)


def compute_row_metrics(rows: Iterable[Mapping[str, Any]], task: Task) -> Metrics:
    """Computes the task's metrics from prediction rows.

    Args:
        rows: At least one labeled prediction row.
        task: The model's task.

    Returns:
        The metrics by name. An undefined metric is None.
    """
    return task.compute_metrics(*convert_rows_to_arrays(rows, task))


def compute_row_calibration(rows: Iterable[Mapping[str, Any]], task: Task) -> dict[str, float]:
    """Computes calibration metrics over the rows that have both a label and an uncertainty estimate.

    Args:
        rows: Prediction rows.
        task: The model's task.

    Returns:
        The metrics and the row count under `clips`, or an empty dict if no row qualifies.
    """
    columns = task.uncertainty_columns
    calibrated_rows = [row for row in rows if columns and row[columns[0]] is not None and row["label"] is not None]
    if not calibrated_rows:
        return {}
    return task.compute_calibration_metrics(calibrated_rows) | {"clips": len(calibrated_rows)}


def measure_held_out_calibration(rows: Iterable[Mapping[str, Any]], corpus: Corpus, task: Task) -> dict[str, float]:
    """Measures coverage and confidence on the clips that the checkpoint was neither trained nor calibrated on.

    Args:
        rows: Prediction rows.
        corpus: The result of `select_held_out_clips`, whose `in_sample_ids` are excluded.
        task: The model's task.

    Returns:
        The result of `compute_row_calibration`, which is empty if no row remains.
    """
    if corpus.in_sample_ids and task.uncertainty_columns:
        logger.warning(
            f"Coverage and confidence exclude {len(corpus.in_sample_ids):,} clips that the checkpoint was trained or "
            "calibrated on."
        )
    return compute_row_calibration((row for row in rows if row["id"] not in corpus.in_sample_ids), task)
