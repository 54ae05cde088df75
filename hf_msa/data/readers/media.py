"""Reader for tables of raw media. Precomputed features in the table take precedence over extraction."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import tee
from pathlib import Path
from typing import Any

from hf_msa.common.errors import InputError, MediaError
from hf_msa.common.features import NONVERBAL_MODALITIES
from hf_msa.data.options import ENCODER_OPTIONS, MEDIA_MODEL_OPTIONS, SourceOptions, SourceRequirements
from hf_msa.data.readers.media_cache import CachedExtractor, MediaRow
from hf_msa.data.readers.media_paths import MediaSource, find_media_sources
from hf_msa.data.readers.table import add_features, get_feature_modalities, parse_table_source
from hf_msa.data.records import ClipRecord, ParsedSource
from hf_msa.data.tables.table import Table
from hf_msa.media.config import RAW_ENCODER_NAMES, ExtractorSettings

# All clips of a media file repeat its notes, so each note is compared with this many previous notes.
_NOTE_DEDUPLICATION_WINDOW_SIZE = 8


def select_media_sources(table: Table, options: SourceOptions, requirements: SourceRequirements) -> list[MediaSource]:
    """Selects the media files to extract features from.

    Args:
        table: The clip table.
        options: The source options.
        requirements: The inputs that the model requires.

    Returns:
        One source per row. Empty if the table has no media, if `options.media` is "ignore", or if the table already
        provides all text and all required features.
    """
    has_all_text = all(row.get("text") for row in table.rows.values())
    has_all_features = set(get_feature_modalities(table)).issuperset(requirements.modalities)
    if options.media == "ignore" or (has_all_features and has_all_text):
        return []
    return find_media_sources(table)


def build_extractor(
    table: Table, media_sources: list[MediaSource], options: SourceOptions, requirements: SourceRequirements
) -> CachedExtractor:
    """Builds an extractor for the required modalities that have no precomputed features.

    Args:
        table: The clip table.
        media_sources: The media of each row.
        options: The source options, which select the extraction models.
        requirements: The inputs that the model requires. A checkpoint's extractor settings override `options`.

    Returns:
        The extractor.

    Raises:
        InputError: If `options` sets the feature type of a modality that has no precomputed features.
    """
    precomputed_modalities = get_feature_modalities(table)
    disabled_encoders: dict[str, Any] = {f"{modality}_encoder": None for modality in precomputed_modalities}
    if requirements.settings:
        settings = replace(requirements.settings(precomputed_modalities), **disabled_encoders)
        return CachedExtractor(settings, requirements.languages, requirements.device)

    option_names = (*MEDIA_MODEL_OPTIONS, *ENCODER_OPTIONS["audio"])
    model_overrides = {name: getattr(options, name) for name in option_names if getattr(options, name)}
    model_overrides |= {f"{modality}_encoder": RAW_ENCODER_NAMES[modality] for modality in requirements.raw_modalities}
    for modality in NONVERBAL_MODALITIES:
        if modality in precomputed_modalities:
            continue
        if getattr(options, f"{modality}_kind"):
            raise InputError(f"--{modality}_kind cannot be used with raw media: the extractor sets the feature type")
        if modality not in requirements.modalities or model_overrides.get(f"{modality}_encoder") == "none":
            disabled_encoders[f"{modality}_encoder"] = None
    if options.feature_rows:
        word_rows = options.feature_rows == "words"
    else:
        word_rows = requirements.word_rows and not precomputed_modalities
    settings = ExtractorSettings(word_rows=word_rows, **(model_overrides | disabled_encoders))
    paths = [media_source.path for media_source in media_sources]
    return CachedExtractor.from_files(paths, settings, requirements.languages, requirements.device)


def read_media_table(
    table: Table, media_sources: list[MediaSource], extractor: CachedExtractor, options: SourceOptions
) -> ParsedSource:
    """Reads a table whose rows refer to media files.

    Args:
        table: The clip table.
        media_sources: The media of each row.
        extractor: The feature extractor.
        options: The source options.

    Returns:
        The parsed source. Features are extracted lazily, and unreadable media files are skipped and recorded.
    """
    parsed = replace(parse_table_source(table, options), layout="table of raw media", count=len(media_sources))
    parsed.aligned = extractor.settings.word_rows
    parsed.kinds = dict(extractor.settings.kinds)
    parsed.extractor = asdict(extractor.settings)
    parsed.clips = _extract_clips(table, parsed.clips, media_sources, extractor, parsed)
    return add_features(parsed, table)


def _extract_clips(
    table: Table,
    clips: Iterable[ClipRecord],
    media_sources: list[MediaSource],
    extractor: CachedExtractor,
    parsed: ParsedSource,
) -> Iterator[ClipRecord]:
    """Yields `clips` with text and features, and records notes, abstentions and unreadable files in `parsed`."""
    clips, request_clips = tee(clips)
    rows = (
        MediaRow(path, clip.text or None, *(clip.span if clip.span and not is_trimmed else ()))
        for clip, (path, is_trimmed) in zip(request_clips, media_sources, strict=True)
    )
    for clip, (path, _), arrays in zip(clips, media_sources, extractor.extract_rows(rows), strict=True):
        if isinstance(arrays, MediaError):
            parsed.unreadable.append(f"{_format_relative_path(arrays.path, table)}: {arrays.cause}")
            continue
        messages = arrays.pop("notes").tolist()
        reason = str(arrays.pop("reason", ""))
        for message in filter(None, [*messages, reason]):
            note = f"{_format_relative_path(path, table)}: {message}"
            if note not in parsed.notes[-_NOTE_DEDUPLICATION_WINDOW_SIZE:]:
                parsed.notes.append(note)
        if reason:
            parsed.reasons[clip.id] = reason
        text = str(arrays.pop("text"))
        # has_video=True makes the automatic split hash the id instead of the features, which depend on the extractor.
        yield replace(clip, text=text, features=arrays, has_video=True)
    if len(parsed.unreadable) == len(media_sources):
        raise InputError(f"{table.path}: all media files are unreadable; first error: {parsed.unreadable[0]}")


def _format_relative_path(path: object, table: Table) -> str:
    """Formats `path` relative to the table, so that the dataset card does not expose local directories."""
    relative_path = os.path.relpath(str(path), table.base_directory)
    return Path(relative_path).name if relative_path.startswith("..") else relative_path
