"""Lazy reader for the HDF5 .csd files of CMU-MultimodalSDK. Links and external storage are rejected."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.data.parsing import add_error_location, format_one_line

HAS_H5PY = bool(find_spec("h5py"))
if HAS_H5PY:
    import h5py

MAX_VIDEO_ARRAY_BYTES = 2**30
# Timestamps are often float32, so rounding can make adjacent intervals overlap slightly.
OVERLAP_TOLERANCE_SECONDS = 1e-4


class TimedFeatures(NamedTuple):
    """A sequence of frames with their time ranges.

    Attributes:
        values: The frames, of shape (frame_count, feature_dim).
        spans: The start and end of each frame in seconds, of shape (frame_count, 2).
    """

    values: np.ndarray
    spans: np.ndarray

    def find_overlapping_frames(self, start: float, end: float) -> np.ndarray:
        """Finds the frames that overlap a time range by more than `OVERLAP_TOLERANCE_SECONDS`.

        Args:
            start: The start of the range in seconds.
            end: The end of the range in seconds.

        Returns:
            The frame indices.
        """
        starts_before_end = self.spans[:, 0] < end - OVERLAP_TOLERANCE_SECONDS
        ends_after_start = self.spans[:, 1] > start + OVERLAP_TOLERANCE_SECONDS
        return np.flatnonzero(starts_before_end & ends_after_start)

    def select_time_range(self, start: float, end: float) -> "TimedFeatures":
        """Selects the frames that overlap a time range.

        Args:
            start: The start of the range in seconds.
            end: The end of the range in seconds.

        Returns:
            The overlapping frames and their spans.
        """
        indices = self.find_overlapping_frames(start, end)
        return TimedFeatures(self.values[indices], self.spans[indices])


class ComputationalSequence:
    """A .csd file, which stores `<root>/data/<video_id>/features` and `<root>/data/<video_id>/intervals`.

    Args:
        path: The file.

    Attributes:
        title: The root group name and the file stem in lowercase. Either one may identify the content.
        video_ids: The sorted ids of the videos in the file.

    Raises:
        InputError: If h5py is not installed, or `path` is not a valid .csd file.
    """

    def __init__(self, path: Path) -> None:
        if not HAS_H5PY:
            raise InputError(
                f"{path}: .csd files need h5py; install it, or, if it has no wheel (Python 3.15), run "
                "`hf-msa prepare` on Python 3.14 and use the output directory"
            )
        self.path = path
        with self._open_data_group() as (root_name, data_group):
            self.title = f"{root_name} {path.stem}".lower()
            self.video_ids = sorted(data_group)

    def read_video(self, video_id: str) -> TimedFeatures:
        """Reads the frames of one video.

        Args:
            video_id: The id of the video.

        Returns:
            The frames and their spans. Both are empty if the file does not contain the video.
        """
        with self._open_data_group() as (_, data_group), add_error_location(f"video {video_id}"):
            if video_id in data_group:
                video_group = _get_member(data_group, video_id, h5py.Group)
                values = _get_dataset(video_group, "features")[()]
                spans = _get_dataset(video_group, "intervals")[()]
                if values.size:
                    if values.ndim != 2 or spans.shape != (len(values), 2):
                        raise InputError(f"features shape {values.shape} does not match intervals shape {spans.shape}")
                    return TimedFeatures(values, spans.astype(float))
        return TimedFeatures(np.zeros((0, self._feature_dim)), np.zeros((0, 2)))

    @cached_property
    def _feature_dim(self) -> int:
        with self._open_data_group() as (_, data_group):
            for video_id in data_group:
                features = _get_dataset(_get_member(data_group, video_id, h5py.Group), "features")
                if features.size:
                    return features.shape[-1]
        return 1

    @contextmanager
    def _open_data_group(self) -> Iterator[tuple[str, "h5py.Group"]]:
        """Yields the name of the root group and its `data` subgroup."""
        with add_error_location(self.path):
            try:
                with h5py.File(self.path, "r", locking=False) as file:
                    root_name = next(iter(file), "")
                    is_hard_link = isinstance(file.get(root_name, getlink=True), h5py.HardLink)
                    root_group = file[root_name] if is_hard_link else None
                    if len(file) != 1 or not isinstance(root_group, h5py.Group) or "data" not in root_group:
                        raise InputError(
                            "HDF5 file does not have the CMU SDK .csd layout (NAME/data/VIDEO/features and "
                            "intervals); save other features as .npy files and list them in a table"
                        )
                    yield root_name, _get_member(root_group, "data", h5py.Group)
            except InputError:
                raise
            except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
                raise InputError(
                    f"file is truncated or corrupt ({format_one_line(error)}); download it again"
                ) from None


def _get_member(group: "h5py.Group", name: str, expected_type: type) -> Any:
    link = group.get(name, getlink=True)
    if link is not None and not isinstance(link, h5py.HardLink):
        raise InputError(f"{name!r} is a soft or external HDF5 link; only hard links are supported")
    member = None if link is None else group[name]
    if not isinstance(member, expected_type):
        raise InputError(f"HDF5 {expected_type.__name__.lower()} {name!r} is missing")
    return member


def _get_dataset(group: "h5py.Group", name: str) -> "h5py.Dataset":
    dataset = _get_member(group, name, h5py.Dataset)
    if dataset.external or dataset.is_virtual:
        raise InputError(f"HDF5 dataset {name!r} uses external or virtual storage, which is not supported")
    if math.prod(dataset.shape) * dataset.dtype.itemsize > MAX_VIDEO_ARRAY_BYTES:
        raise InputError(f"HDF5 dataset {name!r} of shape {dataset.shape} exceeds the limit of 1 GiB per video")
    return dataset
