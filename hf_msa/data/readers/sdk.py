"""Reader for CMU-MultimodalSDK directories. Videos are segmented into clips at the label file's intervals."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.common.feature_ops import pool_frames
from hf_msa.common.features import NONVERBAL_MODALITIES
from hf_msa.data.feature_validation import clean_clip_features, to_frame_array
from hf_msa.data.options import DEFAULT_LABEL_COLUMNS, LabelSelection, SourceOptions
from hf_msa.data.parsing import MOSEI_LABEL_NAMES, add_error_location, format_examples, parse_label, parse_number
from hf_msa.data.readers.csd import ComputationalSequence, TimedFeatures
from hf_msa.data.readers.table import build_clip_records
from hf_msa.data.readers.word_timestamps import has_shifted_timestamps, read_word_timestamps
from hf_msa.data.records import ClipRecord, LabelSpec, ParsedSource
from hf_msa.data.tables.labels import parse_binary_label
from hf_msa.data.tables.table import Table

# The keywords are in order of preference. For audio and vision, the matching keyword is also the feature type.
TITLE_KEYWORDS_BY_ROLE = {
    "labels": ("sentiment", "label"),
    "words": ("words",),
    "audio": ("covarep", "opensmile"),
    "vision": ("facet", "openface"),
}
# A label file contains the sentiment, the six emotions, or both.
LABEL_NAMES_BY_COLUMN_COUNT = {1: MOSEI_LABEL_NAMES[:1], 6: MOSEI_LABEL_NAMES[1:], 7: MOSEI_LABEL_NAMES}
MOSI_CLIP_COUNT = 2199
# This lists the official split of each MOSI video, with the video ids sorted by code point.
MOSI_VIDEO_SPLITS = ["train"] * 52 + ["validation"] * 10 + ["test"] * 31


def select_sequences(
    paths: list[Path], options: SourceOptions, label_selection: LabelSelection
) -> dict[str, ComputationalSequence]:
    """Selects the .csd file to read for the labels, the words and each nonverbal modality.

    Args:
        paths: The .csd files of one directory.
        options: The source options. `sdk_audio` and `sdk_vision` select files by name.
        label_selection: The labels to read.

    Returns:
        The sequences under the keys `labels` and `words`, and `audio` and `vision` if available.

    Raises:
        InputError: If a required or requested file is missing, or `paths` mixes MOSI and MOSEI.
    """
    sequences = [ComputationalSequence(path) for path in paths]
    # MOSEI can store its emotion labels in a separate file, which is preferred only if emotions are requested.
    emotion_sequences = [sequence for sequence in sequences if "emotion" in sequence.title]
    other_sequences = [sequence for sequence in sequences if sequence not in emotion_sequences]
    sequences_by_role = {}
    for role, keywords in TITLE_KEYWORDS_BY_ROLE.items():
        requested_file = getattr(options, f"sdk_{role}", None)
        if requested_file:
            matches = [sequence for sequence in sequences if Path(requested_file).name == sequence.path.name]
        else:
            matches = [sequence for keyword in keywords for sequence in other_sequences if keyword in sequence.title]
        if role == "labels" and any(name != "sentiment" for name in _resolve_label_names(label_selection) or ()):
            matches = emotion_sequences + matches
        if matches:
            sequences_by_role[role] = matches[0]
        elif requested_file or role not in NONVERBAL_MODALITIES:
            file_names = format_examples((path.name for path in paths), 20)
            raise InputError(f"{paths[0].parent}: no .csd file for {requested_file or role}; available: {file_names}")
    corpus_names = {name for sequence in sequences for name in re.findall("mose?i", sequence.title)}
    if len(corpus_names) > 1:
        raise InputError(f"{paths[0].parent}: contains both MOSI and MOSEI files; move them to separate directories")
    return sequences_by_role


def read_sdk(
    sequences: dict[str, ComputationalSequence],
    paths: list[Path],
    label_table: Table | None,
    options: SourceOptions,
    label_selection: LabelSelection,
) -> ParsedSource:
    """Reads clips from .csd files.

    Args:
        sequences: The result of `select_sequences`.
        paths: All .csd files of the directory, so that the unused ones can be reported.
        label_table: A table with the split of each video. None requires `options.single_split` or the complete MOSI.
        options: The source options. Features are pooled per word unless `feature_rows` is "frames".
        label_selection: The labels to read.

    Returns:
        The parsed source, whose clips are read lazily, one video at a time.

    Raises:
        InputError: If the splits cannot be determined or a file is malformed.
    """
    used_paths = {sequence.path for sequence in sequences.values()}
    notes = [f"Read from {format_examples(path.name for path in used_paths)}."]
    unused_names = [path.name for path in paths if path not in used_paths]
    if unused_names:
        notes.append(f"Ignored files (see --sdk_audio and --sdk_vision): {format_examples(unused_names, 20)}.")

    label_sequence = sequences["labels"]
    clip_counts = {video_id: len(label_sequence.read_video(video_id).values) for video_id in label_sequence.video_ids}
    splits = _resolve_video_splits(label_sequence.path, clip_counts, label_table, options)
    skipped_ids = [video_id for video_id in clip_counts if video_id not in splits]
    if skipped_ids:
        skipped_count = sum(clip_counts[video_id] for video_id in skipped_ids)
        notes.append(f"Skipped {skipped_count:,} clips of videos that are in no split: {format_examples(skipped_ids)}.")

    feature_types = {
        modality: _detect_feature_type(sequences[modality], modality)
        for modality in NONVERBAL_MODALITIES
        if modality in sequences
    }
    aligned = bool(feature_types) and options.feature_rows != "frames"
    is_shifted = has_shifted_timestamps(sequences["words"])
    if is_shifted:
        notes.append("The word timestamps are offset by one entry in the source and were corrected.")

    label_names = _resolve_label_names(label_selection)
    task = "multi-label" if label_selection.has_label_lists(label_names) else "regression"
    if task == "multi-label" and label_selection.task == "regression":
        raise InputError("SDK files support one --label_column for --task regression; use a table for several targets")
    parse_label_row = partial(_parse_selected_labels, label_names, task) if label_names else parse_label
    clips = (
        clip
        for video_id in clip_counts
        if video_id in splits
        for clip in _read_video_clips(sequences, video_id, splits[video_id], aligned, is_shifted, parse_label_row)
    )
    label_spec = LabelSpec(task, label_names if label_names and task == "multi-label" else [], label_names)
    return ParsedSource("CMU SDK files", clips, aligned, feature_types, notes, labels=label_spec)


def _detect_feature_type(sequence: ComputationalSequence, modality: str) -> str | None:
    return next((keyword for keyword in TITLE_KEYWORDS_BY_ROLE[modality] if keyword in sequence.title), None)


def _resolve_label_names(label_selection: LabelSelection) -> list[str] | None:
    """Returns the requested MOSEI label names, or None to read the default sentiment label."""
    names = []
    if label_selection.columns and label_selection.columns != DEFAULT_LABEL_COLUMNS:
        names = [name.lower() for name in label_selection.columns]
    has_unknown_names = not set(names) <= set(MOSEI_LABEL_NAMES)
    requires_classes = label_selection.required and label_selection.task == "classes"
    if (label_selection.is_explicit and has_unknown_names) or requires_classes:
        raise InputError(
            f"SDK files do not support --task classes, and --label_column must be among "
            f"{', '.join(MOSEI_LABEL_NAMES)}; got task {label_selection.task!r} and columns {list(names)}"
        )
    return names if names and not has_unknown_names else None


def _parse_selected_labels(names: list[str], task: str, row: np.ndarray) -> float | list[float]:
    available_names = LABEL_NAMES_BY_COLUMN_COUNT.get(len(row), ())
    missing_names = [name for name in names if name not in available_names]
    if missing_names:
        raise InputError(f"label {missing_names[0]!r} is not available in a label file with {len(row)} columns")
    values = [parse_number(row[available_names.index(name)], "label") for name in names]
    return list(map(parse_binary_label, values)) if task == "multi-label" else values[0]


def _resolve_video_splits(
    label_path: Path, clip_counts: dict[str, int], label_table: Table | None, options: SourceOptions
) -> dict[str, str]:
    """Maps video ids to split names."""
    if label_table is not None:
        label_table.require_columns("video_id", "split")
        splits: dict[str, str] = {}
        for record in build_clip_records(label_table):
            if splits.setdefault(record.video_id, record.split) != record.split:
                raise InputError(
                    f"{record.location}: video {record.video_id!r} is in two splits: "
                    f"{splits[record.video_id]} and {record.split}"
                )
        if not splits.keys() & clip_counts:
            raise InputError(f"{label_table.path}: no video_id matches a video in {label_path.name}")
        return splits
    if options.single_split:
        return dict.fromkeys(clip_counts, options.single_split)
    if len(clip_counts) == len(MOSI_VIDEO_SPLITS) and sum(clip_counts.values()) == MOSI_CLIP_COUNT:
        return dict(zip(sorted(clip_counts), MOSI_VIDEO_SPLITS, strict=True))
    raise InputError(f"{label_path}: SDK files do not define splits; pass a label.csv with splits as --label_table")


def _read_video_clips(
    sequences: dict[str, ComputationalSequence],
    video_id: str,
    split: str,
    aligned: bool,
    is_shifted: bool,
    parse_label_row: Callable,
) -> Iterator[ClipRecord]:
    words = read_word_timestamps(sequences["words"], video_id, is_shifted)
    # A word that overlaps two clips is assigned to the clip that contains its midpoint.
    word_midpoints = words.spans.mean(axis=1)
    tracks = {
        modality: sequences[modality].read_video(video_id) for modality in NONVERBAL_MODALITIES if modality in sequences
    }
    labels = sequences["labels"].read_video(video_id)
    for index, (label_row, (start, end)) in enumerate(zip(labels.values, labels.spans, strict=True)):
        location = f"{sequences['labels'].path}, {video_id}[{index}]"
        with add_error_location(location):
            word_mask = (start <= word_midpoints) & (word_midpoints < end)
            text = " ".join(words.values[word_mask])
            label = parse_label_row(label_row)
            clip = ClipRecord(location, split, video_id, str(index + 1), text, label, span=(start, end))
            if aligned:
                _add_word_features(clip, tracks, words.spans[word_mask])
            else:
                clip.features = {
                    modality: to_frame_array(track.select_time_range(start, end).values)
                    for modality, track in tracks.items()
                }
        yield clip


def _add_word_features(clip: ClipRecord, tracks: dict[str, TimedFeatures], word_spans: np.ndarray) -> None:
    """Sets `clip.features` to the mean of the valid frames that overlap each word."""
    start = word_spans.min(initial=np.inf)
    end = word_spans.max(initial=-np.inf)
    clip_tracks = {modality: track.select_time_range(start, end) for modality, track in tracks.items()}
    clip.features = {modality: to_frame_array(track.values) for modality, track in clip_tracks.items()}
    clean_clip_features(clip)
    for modality, track in clip_tracks.items():
        frame_groups = (track.find_overlapping_frames(*span) for span in word_spans)
        clip.features[modality] = pool_frames(clip.features[modality], frame_groups)
