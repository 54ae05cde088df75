"""Conversion of pipeline inputs to clip dicts. Ambiguous inputs raise `InputError`."""

import os
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hf_msa.common.arrow import iterate_clips
from hf_msa.common.errors import InputError
from hf_msa.common.features import NONVERBAL_MODALITIES
from hf_msa.common.paths import is_directory, is_file
from hf_msa.core.processor import Clip
from hf_msa.media.formats import MEDIA_SUFFIXES, has_media_suffix, is_media_file
from hf_msa.media.in_memory import is_in_memory

FEATURE_COLUMNS = tuple(f"{modality}_features" for modality in NONVERBAL_MODALITIES)
MAX_PATH_CHARACTERS = 1024
_NON_TEXT_INPUT_KEYS = (*FEATURE_COLUMNS, "media")
_INPUT_KEYS = ("text", *_NON_TEXT_INPUT_KEYS)
_FEATURE_TYPE_KEYS = tuple(f"{modality}_kind" for modality in NONVERBAL_MODALITIES)
_CLIP_KEYS = (*_INPUT_KEYS, "context", "start", "end", "feature_rows", *_FEATURE_TYPE_KEYS)
_ID_KEYS = ("id", "video_id", "clip_id")  # Their values may be media file names, but they are never inputs.
# These synonyms are rejected with a suggestion of the corresponding clip key.
_KEY_SYNONYMS = {
    "text": ("raw_text", "transcript", "sentence", "utterance"),
    "start": ("start_time", "start_ms", "begin"),
    "end": ("end_time", "end_ms", "stop"),
}
_TYPO_CHECK_EXEMPT_KEYS = ("content", "contest", "median", "medium")  # Valid words that resemble a clip key.
_PATH_PREFIX_PATTERN = re.compile(r"(\.\.?|~|[a-zA-Z]:)[/\\]\w|/[\w.-]+/\w")
_MEDIA_SUFFIX_TYPO_PATTERN = re.compile(r"\.(m\w\d|pm\d|m\d\w)")
# Media extensions that also end domain names and words, as in "abc.net.au" and "et.al".
_AMBIGUOUS_SUFFIXES = (".au", ".al", ".ape", ".nut", ".wave")
_DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".pkl", ".npy", ".parquet", ".xlsx", ".srt", ".vtt")


def to_rows(inputs: Any) -> Any:
    """Converts a pandas, Polars or Arrow table to rows. Iterating over such a table would yield its columns.

    Args:
        inputs: Any pipeline input.

    Returns:
        A list of rows for a table or a pandas Series, with None for missing values. Other inputs are unchanged.
    """
    if hasattr(inputs, "notna"):
        table = inputs.astype(object).where(inputs.notna(), None)
        if table.ndim == 2:
            return table.to_dict("records")
        return [{"text": None} if value is None else value for value in table]
    if hasattr(inputs, "to_dicts"):
        return inputs.to_dicts()
    if hasattr(inputs, "to_pylist"):
        return inputs.to_pylist()
    return inputs


def is_plain_dataset(inputs: Any) -> bool:
    """Checks whether the input is a dataset whose Arrow data can be read directly.

    Args:
        inputs: Any pipeline input.

    Returns:
        True for a `datasets` dataset whose format has no custom transform and no column selection.
    """
    dataset_format = getattr(inputs, "format", None)
    if not isinstance(dataset_format, Mapping):
        return hasattr(inputs, "with_format")
    if dataset_format["type"] == "custom":
        return False
    return dataset_format["output_all_columns"] or dataset_format["columns"] == inputs.column_names


def to_clips(inputs: Any, modalities: Iterable[str]) -> Iterable[Clip]:
    """Converts inputs to clip dicts lazily.

    Args:
        inputs: A dataset, or an iterable of texts, paths, in-memory media or dicts.
        modalities: The nonverbal modalities that the model uses.

    Returns:
        One clip per input. Iteration raises `InputError` at an invalid input.
    """
    feature_keys = [f"{modality}_features" for modality in modalities]
    rows = chain.from_iterable(iterate_clips(inputs)) if is_plain_dataset(inputs) else inputs
    return (_parse_clip(row, feature_keys) for row in rows)


def _parse_clip(row: Any, feature_keys: list[str]) -> Clip:
    if isinstance(row, PathLike) or (isinstance(row, str) and _is_probable_path(row)):
        return {"media": _resolve_media_path(row)}
    if isinstance(row, str):
        return {"text": row}
    if isinstance(row, Mapping) and all(row.get(key) is None for key in (*_NON_TEXT_INPUT_KEYS, *feature_keys)):
        row = _resolve_media_column(row, feature_keys)
    elif is_in_memory(row):
        return {"media": row}
    if not isinstance(row, Mapping) or not any(key in row for key in (*_INPUT_KEYS, *feature_keys)):
        actual = list(row) if isinstance(row, Mapping) else type(row).__name__
        raise InputError(f"a clip must be a string or a dict with any of {', '.join(_INPUT_KEYS)}, got {actual}")
    _check_extra_keys(row, feature_keys)
    return row


def _check_extra_keys(clip: Clip, feature_keys: list[str]) -> None:
    """Rejects an unrecognized key whose value appears to be features or media that the clip otherwise lacks."""
    extra_keys = _find_extra_keys(tuple(key for key in clip if key not in feature_keys or key in _CLIP_KEYS))
    missing_keys = [key for key in feature_keys if key not in clip]
    if not missing_keys or "media" in clip:
        return
    is_text_only = not any(key in clip for key in _NON_TEXT_INPUT_KEYS)
    for key in extra_keys:
        value = clip[key]
        is_raw_signal = key in (*NONVERBAL_MODALITIES, "video") and not isinstance(value, str | int | float | None)
        is_unused_media = is_text_only and (is_raw_signal or has_media_suffix(value))
        if is_unused_media or _is_feature_matrix(value):
            raise InputError(
                f"clip key {key!r} would be ignored; rename it to {', '.join(missing_keys)} or media, or remove it"
            )


def _resolve_media_column(row: Clip, feature_keys: list[str]) -> Clip:
    """Sets `media` to a waveform or an `audio` or `video` value, unless a text-only model can use the row's text."""
    if not feature_keys and row.get("text") is not None:
        return row
    if ("sampling_rate" in row or "bytes" in row) and is_in_memory(row):
        return {key: row[key] for key in ("text", "context", "start", "end") if key in row} | {"media": row}
    media_columns = [column for column in ("video", "audio") if is_in_memory(row.get(column))]
    if len(media_columns) > 1:
        raise InputError("a clip has both 'video' and 'audio'; pass only one ('video' includes its audio track)")
    return {**row, "media": row[media_columns[0]]} if media_columns else row


@lru_cache(64)
def _find_extra_keys(keys: tuple[Any, ...]) -> list[Any]:
    """Returns the unrecognized keys, such as `label`. Raises for a typo or synonym of a missing clip key."""
    missing_keys = [key for key in _CLIP_KEYS if key not in keys]
    if "media" not in keys:
        missing_keys = [key for key in missing_keys if key not in ("start", "end")]
    extra_keys = [key for key in keys if key not in (*_CLIP_KEYS, *_ID_KEYS)]
    for key in extra_keys:
        if key in _TYPO_CHECK_EXEMPT_KEYS:
            continue
        normalized_key = str(key).strip().lower()
        suggestions = get_close_matches(normalized_key, missing_keys, n=1, cutoff=0.8)
        suggestions += [name for name in missing_keys if normalized_key in _KEY_SYNONYMS.get(name, ())]
        if suggestions:
            raise InputError(f"unknown clip key {key!r}; did you mean {suggestions[0]!r}?")
    return extra_keys


def _is_feature_matrix(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], list | tuple | np.ndarray) and len(value[0]) > 0
    return getattr(value, "ndim", 0) == 2


def _is_probable_path(text: str) -> bool:
    """Distinguishes a path from a sentence, which can contain a slash, end in .mp4 or equal a directory name."""
    if len(text) > MAX_PATH_CHARACTERS or not re.search(r"\w", text):
        return False
    word_count = len(text.split())
    is_single_word = word_count == 1
    if "://" in text:
        url_path = text.partition("://")[2].partition("?")[0].partition("/")[2]
        return is_single_word and has_media_suffix(url_path)
    # Path.expanduser() raises RuntimeError for "~word" if no such user exists.
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    suffix = path.suffix.lower() if re.fullmatch(r"\.\w{2,7}", path.suffix) else ""
    if suffix and is_file(path):
        return True
    if _PATH_PREFIX_PATTERN.match(text) and (is_single_word or suffix):
        return True

    has_separator = re.search(r"\w[/\\]", text)
    if not has_separator:
        if is_directory(path):
            return _contains_media_files(path)
        if not is_single_word or suffix in _AMBIGUOUS_SUFFIXES:
            return False
        return suffix in MEDIA_SUFFIXES + _DATA_SUFFIXES or bool(_MEDIA_SUFFIX_TYPO_PATTERN.fullmatch(suffix))

    if is_directory(path):
        return True
    parent_exists = len(path.parts) > 1 and is_directory(path.parent)
    if parent_exists and (suffix or _contains_media_files(path.parent)):
        return True
    has_directory_name = word_count <= 6 and re.search(r"[^\W\d]{3}[/\\]", text)
    has_path_ending = has_media_suffix(text) or (is_single_word and re.search(r"(\.[a-z][a-z\d]{1,3}|/)$", text))
    return bool(has_directory_name and has_path_ending)


def _contains_media_files(directory: Path) -> bool:
    return any(map(has_media_suffix, chain(directory.glob("*"), directory.glob("*/*"))))


def _resolve_media_path(path: str | PathLike) -> str | PathLike:
    expanded_path = os.path.expanduser(path)  # noqa: PTH111
    text_hint = 'To score the string as text, pass {"text": ...}'
    if is_directory(expanded_path):
        raise InputError(f"{path} is a directory; pass a list of its files. {text_hint}")
    if not is_file(expanded_path) and not has_media_suffix(path):
        raise InputError(f"{path}: no such file. {text_hint}")
    if isinstance(path, str) and not is_media_file(expanded_path):
        raise InputError(f"{path}: not an audio or video file. {text_hint}")
    return expanded_path
