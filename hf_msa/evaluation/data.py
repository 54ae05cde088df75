"""Loads datasets and finds media files for inference with a checkpoint."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from hf_msa.common.errors import InputError
from hf_msa.core.processor import MSAProcessor
from hf_msa.data.labels.remapping import drop_labels, match_scale, remap_labels
from hf_msa.data.loading import load_corpus
from hf_msa.data.options import (
    DEFAULT_LABEL_COLUMNS,
    DEFAULT_OPTIONS,
    LabelSelection,
    SourceOptions,
    SourceRequirements,
)
from hf_msa.data.parsing import format_examples
from hf_msa.data.schema import Corpus
from hf_msa.data.sources.format_detection import contains_dataset, list_visible_files
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.media.config import ExtractorSettings
from hf_msa.media.formats import MEDIA_SUFFIXES, has_media_suffix, is_media_file
from hf_msa.media.transcripts import SIDECAR_SUFFIXES
from hf_msa.reporting.table_io import OUTPUT_TABLE_SUFFIXES

logger = logging.getLogger(__name__)

# Transcripts and output tables are expected in a media directory, and are skipped without a warning.
_EXPECTED_SUFFIXES = (*SIDECAR_SUFFIXES, *OUTPUT_TABLE_SUFFIXES)


def check_media_support(pipeline: MSAPipeline, options: SourceOptions = DEFAULT_OPTIONS) -> None:
    """Checks that a pipeline can score media files.

    Args:
        pipeline: The inference pipeline.
        options: The source options.

    Raises:
        InputError: The checkpoint has no feature extractor, or `options.media` is "ignore".
    """
    pipeline.get_extractor_settings()
    if options.media == "ignore":
        raise InputError("--media ignore applies only to tables; remove it to score a media file")


def load_corpus_for_pipeline(
    pipeline: MSAPipeline,
    source: str,
    options: SourceOptions,
    require_labels: bool = False,
    masked_modalities: Sequence[str] = (),
) -> Corpus:
    """Loads a dataset, and extracts features from its media files with the checkpoint's extractor.

    Args:
        pipeline: The inference pipeline.
        source: A data source.
        options: The options for loading `source`.
        require_labels: Whether labels that do not match the model's task raise an error instead of being dropped.
        masked_modalities: Modalities whose features are not extracted, and need not match the checkpoint's.

    Returns:
        The corpus, with its labels remapped to the model's task.

    Raises:
        InputError: The features, or the required labels, are incompatible with the checkpoint.
    """
    processor = pipeline.processor
    task = pipeline.model.task
    label_columns = pipeline.model.config.label_columns
    # The pipeline's extractor settings already include the `transcriber` and `aligner` overrides.
    options = replace(options, transcriber=None, aligner=None)
    label_selection = LabelSelection(
        tuple(label_columns) if label_columns else None, task.name, required=require_labels
    )
    masked_features = [modality for modality in processor.features if modality in masked_modalities]
    requirements = SourceRequirements(
        tuple(modality for modality in processor.features if modality not in masked_features),
        False,
        partial(_get_extractor_settings, pipeline, masked_features),
        label_selection,
        tuple(pipeline.languages),
        str(pipeline.device),
    )
    corpus = _drop_incompatible_features(load_corpus(source, options, requirements), processor, masked_features)

    modalities = [modality for modality in pipeline.model.config.modalities if modality not in masked_modalities]
    if "text" not in modalities and corpus.info.features.keys().isdisjoint(modalities):
        raise InputError(f"{corpus.info.name} has none of the model's input modalities: {', '.join(modalities)}")
    processor.check_features(corpus.info.features, corpus.info.aligned)
    if not corpus.info.has_labels:
        return corpus
    try:
        return remap_labels(corpus, task.name, task.names)
    except InputError as error:
        if require_labels:
            raise
        logger.warning(f"Ignoring the input's labels: {error}")
        return drop_labels(corpus)


def _get_extractor_settings(
    pipeline: MSAPipeline, masked_modalities: list[str], provided_modalities: list[str]
) -> ExtractorSettings:
    """Returns the checkpoint's extractor settings, with the encoders of `masked_modalities` disabled."""
    disabled_encoders: dict = {f"{modality}_encoder": None for modality in masked_modalities}
    return replace(pipeline.get_extractor_settings([*provided_modalities, *masked_modalities]), **disabled_encoders)


def _drop_incompatible_features(corpus: Corpus, processor: MSAProcessor, modalities: list[str]) -> Corpus:
    """Drops the features of `modalities` that `processor` rejects. Leakage detection still uses the others."""
    features = dict(corpus.info.features)
    splits = corpus.splits
    for modality in features.keys() & modalities:
        try:
            processor.check_features({modality: features[modality]}, corpus.info.aligned)
        except InputError:
            del features[modality]
            splits = splits.remove_columns(f"{modality}_features")
    return replace(corpus, splits=splits, info=replace(corpus.info, features=features))


def find_media_files(source: str) -> list[Path]:
    """Lists the media files of a source.

    Args:
        source: A file, which is probed if its extension is unknown; a directory, which is searched recursively by
            file extension; or any other data source.

    Returns:
        The media file paths, or an empty list if `source` is a dataset.
    """
    path = Path(source).expanduser()
    if not path.is_dir():
        return [path] if "://" not in source and is_media_file(path) else []
    if not any(map(has_media_suffix, path.iterdir())) and contains_dataset(path):
        return []
    files = list_visible_files(path, "**/*")
    media_files = [file for file in files if has_media_suffix(file)]
    file_types = {file.suffix.lower() or file.name for file in files}
    unsupported_types = file_types - {*MEDIA_SUFFIXES, *_EXPECTED_SUFFIXES}
    if media_files and unsupported_types:
        logger.warning(f"{source}: skipping unsupported file types: {format_examples(unsupported_types)}")
    return media_files


def select_splits(corpus: Corpus, requested_split: str | None) -> list[str]:
    """Resolves the `--split` option.

    Args:
        corpus: The corpus.
        requested_split: A split name, or None for all non-empty splits.

    Returns:
        The split names.

    Raises:
        InputError: `requested_split` is missing or empty.
    """
    available_splits = [name for name, clips in corpus.splits.items() if len(clips)]
    if not requested_split:
        return available_splits
    if requested_split not in available_splits:
        raise InputError(
            f"{corpus.info.name} has no {requested_split} split: choose {' or '.join(available_splits)} with --split"
        )
    return [requested_split]


def load_labeled_corpus(
    pipeline: MSAPipeline, data: str, options: SourceOptions, masked_modalities: Sequence[str] = ()
) -> Corpus:
    """Loads a dataset for evaluation or calibration.

    Args:
        pipeline: The inference pipeline.
        data: A data source.
        options: The options for loading `data`.
        masked_modalities: Modalities whose features are not extracted or validated.

    Returns:
        The corpus, with its labels in the model's classes or label range.

    Raises:
        InputError: The labels are missing or incompatible with the model.
    """
    corpus = load_corpus_for_pipeline(pipeline, data, options, require_labels=True, masked_modalities=masked_modalities)
    if not corpus.info.has_labels:
        raise InputError(f"{corpus.info.name} has no labels to evaluate against: use `hf-msa predict`")
    label_range = pipeline.model.task.scale
    if not label_range:
        return corpus

    # Classes and several targets are matched by name. A single target needs this check of the column name.
    label_columns = pipeline.model.config.label_columns
    has_matching_column = label_columns in (None, corpus.info.label_columns, list(DEFAULT_LABEL_COLUMNS))
    if not (has_matching_column or corpus.info.label_names or options.label_column):
        raise InputError(
            f"the model predicts {label_columns[0]}, which is not a label column of {corpus.info.name}; to evaluate "
            "against another column, pass --label_column, such as --label_column label"
        )
    return match_scale(corpus, label_range, rescale=bool(options.label_range))
