"""Validates the clips of a source and writes them atomically as a prepared dataset."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from datasets import is_progress_bar_enabled
from tqdm.auto import tqdm

from hf_msa.common.errors import InputError
from hf_msa.common.features import FeatureSpec, get_valid_frame_mask
from hf_msa.data.checksums import OFFICIAL_FILES_BY_SHA256
from hf_msa.data.feature_validation import clean_clip_features
from hf_msa.data.labels.overrides import apply_overrides, check_label
from hf_msa.data.labels.scales import get_enclosing_range, infer_label_range
from hf_msa.data.options import SourceOptions
from hf_msa.data.parsing import add_error_location
from hf_msa.data.records import ClipRecord, ParsedSource
from hf_msa.data.schema import SENTIMENT_RANGE, CorpusInfo
from hf_msa.data.sources.resolver import Source
from hf_msa.data.splits.hash_split import AutomaticSplitter
from hf_msa.data.storage.parquet import SplitWriter
from hf_msa.data.storage.prepared import SPLIT_FILES, write_dataset_metadata
from hf_msa.data.storage.summary import DatasetStatistics

ROW_METADATA_FILE = "rows.json"


def convert_source(
    source: Source, output_directory: Path, options: SourceOptions, write_row_metadata: bool = False
) -> str:
    """Converts `source` to a prepared dataset. Leaves no partial output on failure.

    Args:
        source: The resolved source.
        output_directory: The destination, which must be empty or not exist.
        options: Options for parsing and splitting `source`.
        write_row_metadata: Whether to also write `ROW_METADATA_FILE`, which records the row order of the source.

    Returns:
        A human-readable summary of the dataset.

    Raises:
        InputError: If the source is empty or contains an invalid clip.
    """
    if official_file := OFFICIAL_FILES_BY_SHA256.get(source.sha256):
        options = replace(
            options,
            dataset_name=options.dataset_name or official_file.name,
            label_range=options.label_range or official_file.label_range,
        )
    parsed = source.read()
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{output_directory.name}.partial-"
    with TemporaryDirectory(prefix=prefix, dir=output_directory.parent) as temporary_directory:
        # Use a subdirectory, because TemporaryDirectory creates its directory with mode 0o700.
        staging_directory = Path(temporary_directory, "dataset")
        staging_directory.mkdir()
        splitter = AutomaticSplitter(options.split_seed)
        info, statistics = _write_clips(source, parsed, staging_directory, options, splitter)

        info = replace(info, split_error=splitter.error)
        if splitter.error:
            parsed.notes.append(f"The automatic split is unusable for training: {splitter.error}.")
        if info.label_range and statistics.labels and not options.label_range:
            info = _apply_inferred_scale(info, np.ravel(statistics.labels).tolist(), source)
        parsed.notes += [f"Skipped {description}" for description in parsed.unreadable]
        info = replace(info, extractor=parsed.extractor, unreadable=parsed.unreadable, notes=parsed.notes)

        summary = statistics.format_summary(info, parsed.layout, parsed.notes)
        write_dataset_metadata(staging_directory, info, statistics.get_split_sizes(), summary)
        if write_row_metadata:
            row_metadata = {
                "order": statistics.split_indices,
                "reasons": parsed.reasons,
                "is_regrouped": splitter.is_regrouped,
            }
            (staging_directory / ROW_METADATA_FILE).write_text(json.dumps(row_metadata))
        staging_directory.rename(output_directory)
    return summary


def _apply_inferred_scale(info: CorpusInfo, labels: list[float], source: Source) -> CorpusInfo:
    min_label, max_label = min(labels), max(labels)
    label_range = None if source.may_have_class_ids else infer_label_range(min_label, max_label)
    if label_range:
        return replace(info, label_range=label_range, scale="inferred")
    return replace(info, label_range=get_enclosing_range(min_label, max_label), scale="unknown")


def _write_clips(
    source: Source, parsed: ParsedSource, directory: Path, options: SourceOptions, splitter: AutomaticSplitter
) -> tuple[CorpusInfo, DatasetStatistics]:
    clips = iter(parsed.clips)
    first_clip = next(clips, None)
    if first_clip is None:
        raise InputError(f"{source.files[0]}: source contains no clips")
    info = _build_corpus_info(source, parsed, first_clip, options)
    statistics = DatasetStatistics()
    with ExitStack() as stack:
        writers: dict[str, SplitWriter] = {}
        # Feature extraction is slow, so always show its progress bar. disable=None shows a bar only on a TTY.
        disable = False if parsed.extractor else not is_progress_bar_enabled() or None
        progress = tqdm(chain([first_clip], clips), total=parsed.count, unit=" clips", leave=False, disable=disable)
        clips = _validate_clips(stack.enter_context(progress), info, options)
        if not first_clip.split and not options.single_split:
            clips = splitter.assign_splits(clips, directory)
        for clip in clips:
            if clip.split not in writers:
                writer = SplitWriter(directory / SPLIT_FILES[clip.split], info)
                writers[clip.split] = stack.enter_context(closing(writer))
            writers[clip.split].add_clip(clip)
            statistics.add_clip(clip)
    return info, statistics


def _validate_clips(clips: Iterable[ClipRecord], info: CorpusInfo, options: SourceOptions) -> Iterator[ClipRecord]:
    locations_by_id: dict[str, str] = {}
    for clip in clips:
        with add_error_location(clip.location):
            if clip.id in locations_by_id:
                raise InputError(f"duplicate id {clip.id!r}, first used at {locations_by_id[clip.id]}")
            _check_feature_dims(clip, info)
            if info.label_range:
                check_label(clip.label, options)
        locations_by_id[clip.id] = clip.location
        yield _normalize_clip(clip, options)


def _build_corpus_info(
    source: Source, parsed: ParsedSource, first_clip: ClipRecord, options: SourceOptions
) -> CorpusInfo:
    if options.feature_rows == "words" and first_clip.features and not parsed.aligned:
        raise InputError(f"{source.files[0]}: --feature_rows words requires one feature row per word in every clip")
    features = {
        modality: FeatureSpec(frames.shape[1], parsed.kinds.get(modality))
        for modality, frames in first_clip.features.items()
    }
    is_regression = parsed.has_labels and parsed.labels.task == "regression"
    info = CorpusInfo(
        name=source.name,
        features=features,
        aligned=parsed.aligned,
        label_range=SENTIMENT_RANGE if is_regression else None,
        sha256=source.sha256,
        timed=bool(first_clip.span),
        has_speakers=parsed.has_speakers,
        metadata_columns=parsed.metadata_columns,
    )
    if parsed.has_labels:
        info = replace(info, **vars(parsed.labels))
    return apply_overrides(info, options)


def _check_feature_dims(clip: ClipRecord, info: CorpusInfo) -> None:
    for modality, spec in info.features.items():
        feature_dim = clip.features[modality].shape[1]
        if feature_dim != spec.width:
            raise InputError(f"{modality} features have {feature_dim} columns, but previous clips have {spec.width}")


def _normalize_clip(clip: ClipRecord, options: SourceOptions) -> ClipRecord:
    """Returns a cleaned copy, so that a reader's clip list does not retain a second set of feature arrays."""
    clip = replace(clip, text=" ".join(clip.text.split()), features=dict(clip.features))
    clean_clip_features(clip)
    clip.features = {
        modality: frames if get_valid_frame_mask(frames).any() else frames[:0]
        for modality, frames in clip.features.items()
    }
    clip.split = options.single_split or clip.split
    return clip
