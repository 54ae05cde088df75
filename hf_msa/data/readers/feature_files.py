"""Readers for per-clip feature files: .npy, COVAREP .mat, and OpenFace, openSMILE or FACET exports."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.data.feature_validation import check_shape, to_frame_array
from hf_msa.data.parsing import add_error_location, format_one_line
from hf_msa.data.tables.columns import normalize_column_name
from hf_msa.data.tables.delimited import Rows, read_delimited

# These columns of each tool's export contain metadata and are excluded from the features.
METADATA_COLUMNS_BY_TOOL = {
    "openface": {"frame", "face_id", "timestamp", "confidence", "success"},
    "opensmile": {"name", "frametime", "frame_time", "frameindex", "frame_index", "file", "start", "end"}
    | {"class", "emotion"},
    "facet": {"frame", "frameno", "frametime", "frame_time", "timestamp", "mediatime", "nooffaces", "name", "age"}
    | {"studyname", "exportdate", "gender", "stimulusname", "slidetype", "eventsource", "postmarker", "annotation"}
    | {"filename", "track_id", "start", "end", "starttime", "endtime", "start_time", "end_time"},
}
SUPPORTED_FORMATS_DESCRIPTION = ".npy, .mat, or an OpenFace, openSMILE or FACET export"


class FeatureFile(NamedTuple):
    """The contents of one clip's feature file.

    Attributes:
        frames: The features, of shape (frame_count, feature_dim).
        feature_type: The tool that produced the features, or None if the file does not identify it.
        column_names: The feature names. Empty if the file does not store them.
    """

    frames: np.ndarray
    feature_type: str | None = None
    column_names: tuple[str, ...] = ()


def read_feature_file(path: Path) -> FeatureFile:
    """Reads a feature file. The format is detected from the first bytes.

    Args:
        path: The file.

    Returns:
        The validated frames and their metadata.

    Raises:
        InputError: If the file is corrupt, exceeds the size limits or has an unsupported format.
    """
    with path.open("rb") as file:
        magic = file.read(16)
    with add_error_location(path):
        try:
            if magic.startswith(b"\x93NUMPY"):
                content = _read_npy(path)
            elif magic.startswith(b"MATLAB"):
                content = _read_mat(path)
            else:
                content = _read_text_export(path)
        except InputError:
            raise
        except Exception as error:  # NumPy, SciPy and csv raise unrelated exception types for corrupt files.
            raise InputError(f"cannot be read as {SUPPORTED_FORMATS_DESCRIPTION} ({format_one_line(error)})") from None
        return content._replace(frames=to_frame_array(content.frames))


def _read_npy(path: Path) -> FeatureFile:
    # Memory-map the array, so that the size limits are checked before the data is loaded.
    values = np.load(path, mmap_mode="r", allow_pickle=False)
    return FeatureFile(values[None] if values.ndim == 1 else values)


def _read_mat(path: Path) -> FeatureFile:
    # SciPy is imported lazily because it is slow to import and rarely needed.
    from scipy.io import loadmat, whosmat

    shapes = {name: shape for name, shape, _ in whosmat(path)}
    if "features" not in shapes:
        raise InputError("MATLAB file has no variable named 'features'")
    check_shape(shapes["features"])
    variables = loadmat(path, variable_names=["features", "names"])
    column_names = tuple(str(np.squeeze(name)) for name in np.ravel(variables.get("names", [])))
    feature_type = "covarep" if {"F0", "VUV", "NAQ"} <= set(column_names) else None
    return FeatureFile(variables["features"], feature_type, column_names)


def _read_text_export(path: Path) -> FeatureFile:
    with path.open(encoding="utf-8-sig", newline="") as file:
        is_arff = file.read(9).lower() == "@relation"
        file.seek(0)
        # FACET exports start with comment lines. Replace them with empty lines to preserve the line numbers.
        lines = ("\n" if line.startswith("#") else line for line in file)
        if is_arff:
            column_names, rows = _parse_arff(lines)
        else:
            column_names, rows = read_delimited(lines, set.union(*METADATA_COLUMNS_BY_TOOL.values()))
        tool = _detect_tool(column_names)
        feature_mask = [bool(name) and name not in METADATA_COLUMNS_BY_TOOL[tool] for name in column_names]
        if tool == "openface":
            frames = list(_parse_openface_frames(column_names, rows, feature_mask))
        else:
            frames = list(_parse_frames(rows, feature_mask))
    feature_names = tuple(compress(column_names, feature_mask))
    return FeatureFile(np.reshape(frames, (len(frames), len(feature_names))), tool, feature_names)


def _detect_tool(column_names: list[str]) -> str:
    names = set(column_names)
    if {"frame", "success"} <= names:
        return "openface"
    # FACET names its action units "AU1 Evidence" or "AU1". Other tools zero-pad the number, as in "AU01".
    if any(name.endswith("evidence") or re.fullmatch(r"au_?[1-9]", name) for name in names):
        return "facet"
    if {"name", "frametime", "frameindex"} & names or {"start", "end"} <= names:
        return "opensmile"
    raise InputError(f"unsupported feature file format; expected {SUPPORTED_FORMATS_DESCRIPTION}")


def _parse_arff(lines: Iterator[str]) -> tuple[list[str], Rows]:
    """Parses ARFF, openSMILE's default output format. `scipy.io.arff` does not support its string attribute."""
    numbered_lines = enumerate(lines, start=1)
    column_names: list[str] = []
    for _, line in numbered_lines:
        if line.strip().lower() == "@data":
            break
        column_names += map(normalize_column_name, re.findall(r"(?i)^@attribute\s+(\S+)", line))
    rows = ((number, next(csv.reader([line], quotechar="'"))) for number, line in numbered_lines if line.strip())
    return column_names, rows


def _parse_frames(rows: Rows, feature_mask: list[bool]) -> Iterator[np.ndarray]:
    for frame_count, (line_number, cells) in enumerate(rows, start=1):
        with add_error_location(f"line {line_number}"):
            check_shape((frame_count, sum(feature_mask)))
            values = _parse_floats([cell.strip() or "nan" for cell in compress(cells, feature_mask)])
        # FACET writes empty cells for a frame in which it detects no face.
        yield np.zeros_like(values) if np.isnan(values).all() else values


def _parse_openface_frames(column_names: list[str], rows: Rows, feature_mask: list[bool]) -> Iterable[np.ndarray]:
    """Returns one vector per frame. An additional face_id is ignored only if `success` is 0 in all of its rows."""
    frames: dict[str, np.ndarray] = {}
    face_ids_by_frame = defaultdict(list)
    detected_face_ids = set()
    for line_number, cells in rows:
        frame_id = cells[column_names.index("frame")]
        face_id = cells[column_names.index("face_id")] if "face_id" in column_names else ""
        success_cell = cells[column_names.index("success")]
        with add_error_location(f"line {line_number}"):
            success, *values = _parse_floats([success_cell, *compress(cells, feature_mask)])
            frames.setdefault(frame_id, np.zeros(len(values)))
            check_shape((len(frames), len(values)))
        face_ids_by_frame[frame_id].append(face_id)
        if success:
            frames[frame_id][:] = values
            detected_face_ids.add(face_id)
    for frame_id, face_ids in face_ids_by_frame.items():
        if sum(face_id in detected_face_ids for face_id in face_ids) > 1:
            raise InputError(f"frame {frame_id} has multiple rows; keep only the rows with the speaker's face_id")
    return frames.values()


def _parse_floats(cells: list[str]) -> np.ndarray:
    try:
        # On Windows, OpenFace writes NaN as "-nan(ind)".
        return np.array([float(cell.replace(",", ".").replace("(ind)", "")) for cell in cells])
    except ValueError as error:
        raise InputError(format_one_line(error)) from None
