"""Parsers for the text, numbers, labels, split names and clip ids of a source, and error message helpers."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from hf_msa.common.errors import InputError

ID_SEPARATOR = "$_$"
MOSEI_LABEL_NAMES = ("sentiment", "happy", "sad", "anger", "surprise", "disgust", "fear")
SPLITS_BY_ALIAS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@contextmanager
def add_error_location(location: object) -> Iterator[None]:
    """Prefixes the message of any InputError raised in the context with `location`.

    Args:
        location: A path, row or key that identifies the input being parsed.
    """
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def format_one_line(value: object, max_length: int = 200) -> str:
    """Formats a value for a single-line message.

    Args:
        value: Any object.
        max_length: The maximum number of characters.

    Returns:
        `str(value)` with whitespace collapsed, truncated to `max_length`.
    """
    return " ".join(str(value).split())[:max_length]


def format_examples(names: Iterable[str], max_count: int = 5) -> str:
    """Formats names as a sorted, comma-separated list.

    Args:
        names: The names to list.
        max_count: The maximum number of names to include.

    Returns:
        The list, followed by the number of omitted names if there are any.
    """
    sorted_names = sorted(names)
    text = ", ".join(sorted_names[:max_count])
    if len(sorted_names) > max_count:
        text += f" and {len(sorted_names) - max_count} more"
    return text


def parse_text(value: object) -> str:
    """Parses a text field.

    Args:
        value: A string or UTF-8 bytes.

    Returns:
        The decoded string.

    Raises:
        InputError: If `value` has another type or is not valid UTF-8.
    """
    if not isinstance(value, str | bytes):
        raise InputError(f"expected text, got {format_one_line(value, 40)!r}")
    try:
        encoded = value if isinstance(value, bytes) else value.encode()
        return encoded.decode()
    except UnicodeError:
        raise InputError(f"{value[:40]!r} is not UTF-8 text") from None


def parse_number(value: object, field_name: str) -> float:
    """Parses a numeric field.

    Args:
        value: A string, a scalar or a single-element array.
        field_name: The name of the field, for the error message.

    Returns:
        The number.

    Raises:
        InputError: If `value` is not a finite number within the float32 range.
    """
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if math.isnan(number) or abs(number) > float(np.finfo(np.float32).max):
        raise InputError(f"the {field_name} {format_one_line(value, 40)!r} is not a number")
    return number


def parse_label(value: object) -> float:
    """Parses a regression label.

    Args:
        value: A number, or an array of all `MOSEI_LABEL_NAMES`, whose first element is the sentiment.

    Returns:
        The label.

    Raises:
        InputError: If the label is not a finite number.
    """
    if isinstance(value, np.ndarray) and value.size == len(MOSEI_LABEL_NAMES):
        value = value.flat[0]
    return parse_number(value, "label")


def parse_split_name(name: str) -> str:
    """Normalizes a split name.

    Args:
        name: A key of `SPLITS_BY_ALIAS`, in any case.

    Returns:
        `train`, `validation` or `test`.

    Raises:
        InputError: If `name` is unknown.
    """
    if name.lower() not in SPLITS_BY_ALIAS:
        raise InputError(f"unknown split {name!r}; expected train, validation (or dev, val, valid) or test")
    return SPLITS_BY_ALIAS[name.lower()]


def parse_clip_id(name: str) -> tuple[str, str]:
    """Splits an id into a video id and a clip id.

    Args:
        name: `video$_$3`, `video_3` or the SDK's zero-based `video[2]`. Any other string is a video with one clip.

    Returns:
        The video id and the clip id.
    """
    if ID_SEPARATOR in name:
        video_id, _, clip_id = name.partition(ID_SEPARATOR)
        return video_id, clip_id
    if match := re.fullmatch(r"(.+)\[(\d{1,9})\]", name):
        return match[1], str(int(match[2]) + 1)
    if match := re.fullmatch(r"(.+)_(\d{1,4})", name):
        return match[1], match[2]
    return name, "1"
