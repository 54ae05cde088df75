"""Conversion of in-memory datasets and DataFrames to cached Parquet tables."""

from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow.parquet as pq
from datasets import ClassLabel, Dataset, List, Value
from pyarrow import ArrowException

from hf_msa.common.errors import InputError
from hf_msa.common.features import NONVERBAL_MODALITIES, get_column_modality
from hf_msa.data.checksums import compute_cache_key, compute_checksum, get_cache_directory
from hf_msa.data.parsing import format_one_line, parse_split_name

_STRING_FEATURE_TYPES = (Value("string"), Value("large_string"))
_SOURCE_OPTION_COLUMNS = ("audio_kind", "vision_kind", "feature_rows", "label_range")
_UNSPLIT_FILE_STEM = "clips"


def write_in_memory_source(data: Any, label_column: Any = None) -> tuple[str, dict[str, Any]]:
    """Writes in-memory data to the cache as one Parquet file per split.

    Args:
        data: A `Dataset`, a `DataFrame`, or a dict of them by split name, such as a `DatasetDict`.
        label_column: The label column name, or a sequence of names. None selects `label`.

    Returns:
        The path of the written source, and the source options that the columns of `data` imply.

    Raises:
        InputError: If `data` is empty, has an unsupported type, or has media or list-valued labels.
    """
    if isinstance(data, dict):
        splits = {parse_split_name(name): split for name, split in data.items()}
    else:
        splits = {_UNSPLIT_FILE_STEM: data}
    datasets = {name: _convert_to_dataset(split) for name, split in splits.items() if len(split)}
    if not datasets:
        raise InputError("data has no rows")
    first_dataset = next(iter(datasets.values()))
    has_media = bool({"media", "file_name"} & set(first_dataset.column_names))
    if has_media or isinstance(first_dataset.features.get("label"), List):
        raise InputError(
            "data with a media column or a list-valued label column must be passed as a file, "
            f"got in-memory columns {first_dataset.column_names}"
        )
    options = _infer_source_options(first_dataset, label_column)
    directory = _write_parquet_files(datasets)
    if _UNSPLIT_FILE_STEM in datasets:
        return str(directory / f"{_UNSPLIT_FILE_STEM}.parquet"), options
    return str(directory), options


def _infer_source_options(dataset: Dataset, label_column: Any) -> dict[str, Any]:
    options = {name: dataset[0][name] for name in _SOURCE_OPTION_COLUMNS if name in dataset.column_names}
    label_columns = [label_column] if isinstance(label_column, str) else list(label_column or ["label"])
    if len(label_columns) == 1 and isinstance(dataset.features.get(label_columns[0]), ClassLabel):
        options["task"] = "classes"
    return options


def _write_parquet_files(datasets: dict[str, Dataset]) -> Path:
    """Writes `<name>.parquet` for each dataset to a content-addressed cache directory, and returns the directory."""
    with TemporaryDirectory(dir=get_cache_directory("tables")) as temporary_directory:
        files = [Path(temporary_directory, f"{name}.parquet") for name in datasets]
        for dataset, file in zip(datasets.values(), files, strict=True):
            pq.write_table(dataset.with_format("arrow")[:].cast(dataset.features.arrow_schema), file)
        cache_key = compute_cache_key(list(datasets), compute_checksum(files))
        directory = get_cache_directory(f"tables/{cache_key}/data")
        for file in files:
            file.replace(directory / file.name)
    return directory


def _convert_to_dataset(data: Any) -> Dataset:
    dataset = _convert_dataframe(data) if hasattr(data, "notna") else data
    if not isinstance(dataset, Dataset):
        raise InputError(f"data must be a path, a DatasetDict, a Dataset or a DataFrame, got {type(dataset).__name__}")
    for name in list(dataset.column_names):
        if _is_feature_column(name) and dataset.features[name] in _STRING_FEATURE_TYPES:
            # Make the paths absolute, because relative paths would be resolved against the cache directory.
            paths = [cell and str(Path(cell).absolute()) for cell in dataset[name][:]]
            dataset = dataset.remove_columns(name).add_column(name, paths)
    return dataset


def _convert_dataframe(dataframe: Any) -> Dataset:
    dataframe = dataframe.astype(object).where(dataframe.notna(), None)
    try:
        columns = {str(name): _convert_column(str(name), dataframe[name].tolist()) for name in dataframe.columns}
        return Dataset.from_dict(columns)
    except (ArrowException, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot convert the DataFrame to a table: {format_one_line(error)}") from None


def _convert_column(name: str, cells: list[Any]) -> list[Any]:
    if _is_feature_column(name):
        return [_convert_feature_cell(cell) for cell in cells]
    if name == "label_range":
        return cells
    # Arrow rejects columns of mixed types, and the table reader parses these cells from strings in any case.
    return [None if cell is None else str(cell) for cell in cells]


def _convert_feature_cell(cell: Any) -> Any:
    if isinstance(cell, PathLike):
        return fspath(cell)
    return cell.tolist() if hasattr(cell, "tolist") else cell


def _is_feature_column(name: str) -> bool:
    return name.lower() in NONVERBAL_MODALITIES or bool(get_column_modality(name.lower()))
