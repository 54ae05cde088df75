"""Implementation of `hf-msa predict`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from hf_msa import __version__
from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.cli.commands.output_validation import check_not_overwritten, check_output, report_written
from hf_msa.common.atomic_io import is_standard_output
from hf_msa.common.errors import InputError
from hf_msa.common.paths import STANDARD_STREAM
from hf_msa.data.metadata import request_columns
from hf_msa.data.options import SourceOptions
from hf_msa.data.readers.media_cache import get_input_files
from hf_msa.data.storage.summary import raise_for_unreadable_files
from hf_msa.evaluation.data import check_media_support, find_media_files, load_corpus_for_pipeline, select_splits
from hf_msa.evaluation.journal import Journal, open_journal
from hf_msa.evaluation.media_prediction import RowUnit, score_media
from hf_msa.evaluation.prediction import score_corpus
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.reporting.embeddings import write_embeddings
from hf_msa.reporting.table_io import OUTPUT_TABLE_SUFFIXES, write_table

MEDIA_COLUMNS = ["start", "end", "text", "notes"]
TRAILING_COLUMNS = ["reason", "source"]
SPEECH_COLUMNS_BY_ROW_UNIT = {
    "utterance": ["speaker", "transcript_confidence"],
    "speaker": ["speaker", "transcript_confidence", "seconds", "utterance_count", "timeline"],
    "file": ["transcript_confidence"],
}


@dataclass(frozen=True)
class PredictionOutput:
    """Describes the files that `predict` writes.

    Attributes:
        path: Path of the table, or "-" for standard output. The extension selects the format.
        row_unit: What one row summarizes in a media file.
        kept_columns: Columns of the input datasets to copy to the table.
        embeddings_path: Path of a .npy file for the input of the model's head, with one vector per row.
    """

    path: Path
    row_unit: RowUnit = "utterance"
    kept_columns: Sequence[str] = ()
    embeddings_path: Path | None = None


def run_predict(
    checkpoint: CheckpointReference,
    inputs: Sequence[str],
    options: SourceOptions,
    split: str | None,
    output: PredictionOutput,
) -> None:
    """Writes the predictions for all inputs to one table. After an interruption, the same call resumes.

    Args:
        checkpoint: Checkpoint that computes the predictions.
        inputs: Datasets, media files or media directories, where "-" is standard input.
        options: Options for reading `inputs`.
        split: Split to read from each dataset. None selects all splits.
        output: The files to write.

    Raises:
        InputError: If an argument is invalid or, after the table is written, if a media file was unreadable.
    """
    check_output(output.path, OUTPUT_TABLE_SUFFIXES, inputs)
    if inputs.count(STANDARD_STREAM) > 1:
        raise InputError(f"standard input (-) can be read only once, got it {inputs.count(STANDARD_STREAM)} times")
    pipeline = checkpoint.load_pipeline(options)
    if output.embeddings_path:
        _check_embeddings(pipeline, output.embeddings_path, output.row_unit, inputs)
        pipeline.options["output_hidden_states"] = True
    run_key = (
        __version__,
        checkpoint.compute_checksum(),
        checkpoint.bf16,
        pipeline.extractor_overrides,
        pipeline.options,
    )
    unreadable_files: list[str] = []
    with open_journal(output.path, run_key) as journal:
        columns, rows = _build_table(pipeline, inputs, options, split, output, journal, unreadable_files)
        if output.embeddings_path:
            rows = write_embeddings(output.embeddings_path, rows)
        if journal.is_enabled:
            rows = _buffer_rows(rows, output.path.resolve().parent)
        first_row = next(rows, None)
        if first_row:  # Do not replace an existing output file with an empty table.
            complete_rows = (dict.fromkeys(columns) | row for row in chain([first_row], rows))
            row_count = write_table(output.path, columns, complete_rows)
            report_written(output.path, f"{row_count} rows")
    raise_for_unreadable_files(unreadable_files)


def _check_embeddings(pipeline: MSAPipeline, path: Path, row_unit: RowUnit, inputs: Sequence[str]) -> None:
    if path.suffix.lower() != ".npy" or is_standard_output(path):
        raise InputError(f"--embeddings must be a .npy file, got {path}")
    check_output(path, (".npy",), inputs)
    if row_unit != "utterance":
        raise InputError(f"--embeddings has one vector per utterance, so it cannot be combined with --per_{row_unit}")
    if not hasattr(pipeline.model, "head"):
        raise InputError("--embeddings exports the input of `self.head`, which this model does not have")


def _build_table(
    pipeline: MSAPipeline,
    inputs: Sequence[str],
    options: SourceOptions,
    split: str | None,
    output: PredictionOutput,
    journal: Journal,
    unreadable_files: list[str],
) -> tuple[list[str], Iterator[dict[str, Any]]]:
    """Returns the columns and the rows. The rows are lazy, so every input is validated before inference starts."""
    task = pipeline.model.task
    columns = list(dict.fromkeys(["id", *task.label_columns, "split", "label", "truncated", *task.value_columns]))
    row_unit = output.row_unit
    output_paths = [path for path in (output.path, output.embeddings_path) if path]
    if reserved_names := {*columns, *TRAILING_COLUMNS, *task.uncertainty_columns}.intersection(output.kept_columns) - {
        "id"
    }:
        raise InputError(f"--keep_columns cannot include {min(reserved_names)}, which the output already has")
    row_iterators = []
    has_media_input = False
    files_by_source = [(source, find_media_files(source)) for source in inputs]
    # Consecutive media inputs, as from a shell glob, share batches.
    for is_media, group in groupby(files_by_source, lambda item: bool(item[1])):
        if is_media:
            check_media_support(pipeline, options)
            sources = [(source, file) for source, files in group for file in files]
            input_files = (get_input_files(file, pipeline.extractor.languages) for _, file in sources)
            check_not_overwritten(output.path, chain.from_iterable(input_files))
            row_iterators.append(score_media(pipeline, sources, unreadable_files, row_unit, journal))
            has_media_input = True
            continue
        for source, _ in group:
            if row_unit != "utterance":
                raise InputError(f"--per_{row_unit} requires media files, but {source} is a dataset")
            corpus = load_corpus_for_pipeline(pipeline, source, request_columns(options, output.kept_columns))
            for path in output_paths:
                check_not_overwritten(path, corpus.files)
            unreadable_files += corpus.unreadable
            rows = score_corpus(pipeline, corpus, select_splits(corpus, split), journal, output.kept_columns)
            row_iterators.append(_add_source_column(source, rows))

    if has_media_input:
        columns += MEDIA_COLUMNS
    columns += TRAILING_COLUMNS + task.uncertainty_columns
    if has_media_input:
        columns += SPEECH_COLUMNS_BY_ROW_UNIT[row_unit]
    other_columns = [name for name in dict.fromkeys(output.kept_columns) if name not in columns]
    if other_columns and all(files for _, files in files_by_source):
        raise InputError(f"--keep_columns {other_columns[0]} requires a dataset, but all inputs are media files")
    return columns + other_columns, chain.from_iterable(row_iterators)


def _buffer_rows(rows: Iterable[dict[str, Any]], directory: Path) -> Iterator[dict[str, Any]]:
    """Computes all rows before yielding any, so that a killed process leaves no partial output file."""
    with TemporaryFile("w+", encoding="utf-8", dir=directory) as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
        file.seek(0)
        yield from map(json.loads, file)


def _add_source_column(source: str, rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    if "://" in source:
        source = source.partition("?")[0]  # The query string of a URL can contain an access signature.
    return (row | {"source": source} for row in rows)
