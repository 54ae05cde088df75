"""Modality names and feature conventions shared by the data readers and the processor. Depends only on NumPy."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

NONVERBAL_MODALITIES = ("audio", "vision")
MODALITIES = ("text", *NONVERBAL_MODALITIES)
# The model inputs attention_mask, utterance_mask and word_mask reserve their prefixes.
_FEATURE_COLUMN_PATTERN = re.compile(r"(?!(?:text|attention|utterance|word)_features$)([a-z][a-z0-9_]*)_features")
PADDING_VALUES = {"piece_words": -1}  # Model inputs that are not listed are padded with 0.


@dataclass(frozen=True)
class FeatureSpec:
    """Describes the features of one modality.

    Attributes:
        width: The feature dimension.
        kind: The feature type, which identifies the extractor, such as "covarep". None if unknown.
    """

    width: int
    kind: str | None = None

    def is_compatible_with(self, other: "FeatureSpec") -> bool:
        """Checks whether two specs can describe the same features.

        Args:
            other: The spec to compare with.

        Returns:
            True if the dimensions are equal, and the feature types are equal or at least one is unknown.
        """
        return self.width == other.width and (not self.kind or not other.kind or self.kind == other.kind)

    def __str__(self) -> str:
        return f"{self.kind or 'unknown feature type'}, {self.width} dimensions"


def clean_frames(frames: ArrayLike) -> tuple[np.ndarray, int]:
    """Converts features to float32 and marks missing values: NaN, infinity, and values that overflow float32.

    Args:
        frames: Numeric features, which are not modified.

    Returns:
        A float32 copy with NaN for every missing value, and the number of missing values.
    """
    with np.errstate(over="ignore"):
        values = np.asarray(frames).astype(np.float32)
    is_missing = ~np.isfinite(values)
    values[is_missing] = np.nan
    return values, int(is_missing.sum())


def get_valid_frame_mask(frames: np.ndarray) -> np.ndarray:
    """Finds the frames that contain a measurement.

    MSA datasets encode a frame without a detected face or without audio as a vector of zeros or NaN.

    Args:
        frames: Shape (..., feature_dim).

    Returns:
        A boolean array of shape (...), True where a frame has a value other than 0 and NaN.
    """
    return np.asarray((np.abs(frames) > 0).any(axis=-1))


def get_column_modality(column: object) -> str | None:
    """Parses the name of a feature column.

    Args:
        column: A column name or a key of a clip.

    Returns:
        NAME for `NAME_features`, and otherwise None.
    """
    match = _FEATURE_COLUMN_PATTERN.fullmatch(column) if isinstance(column, str) else None
    return match[1] if match else None


def sort_modalities(modalities: Iterable[str]) -> list[str]:
    """Sorts modalities in the order that models use.

    Args:
        modalities: Modality names.

    Returns:
        The distinct names: those of `MODALITIES` in that order, then the others alphabetically.
    """
    names = set(modalities)
    return [name for name in MODALITIES if name in names] + sorted(names.difference(MODALITIES))


def parse_modalities(values: Iterable[str]) -> list[str]:
    """Parses a case-insensitive list of modalities.

    Args:
        values: Strings of names that are separated by commas or spaces, such as "Text,audio".

    Returns:
        The lowercase names, in input order.
    """
    return " ".join(values).replace(",", " ").lower().split()
