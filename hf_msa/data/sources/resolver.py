"""Selection of the reader for a source. Large files are not loaded until `Source.read` is called."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from hf_msa.common.errors import InputError
from hf_msa.data.checksums import compute_checksum
from hf_msa.data.labels.ordinal import are_probable_class_ids
from hf_msa.data.options import (
    DEFAULT_LABEL_COLUMNS,
    DEFAULT_REQUIREMENTS,
    LabelSelection,
    SourceOptions,
    SourceRequirements,
)
from hf_msa.data.readers.media import build_extractor, read_media_table, select_media_sources
from hf_msa.data.readers.media_cache import get_input_files
from hf_msa.data.readers.pickles import read_pickles
from hf_msa.data.readers.sdk import read_sdk, select_sequences
from hf_msa.data.readers.table import get_feature_paths, needs_automatic_split, read_clip_table
from hf_msa.data.records import ParsedSource
from hf_msa.data.sources.download import fetch_source, is_piped_file
from hf_msa.data.sources.format_detection import FileFormat, detect_file_format, find_source_files
from hf_msa.data.tables.formats import find_score_columns
from hf_msa.data.tables.table import Table, read_split_tables, read_table


@dataclass
class Source:
    """A resolved source that has not been parsed yet.

    Attributes:
        name: The file or directory name, which is the default dataset name.
        files: All files that the converted dataset depends on.
        read: A function that parses the source.
        variant: The other inputs of the cache key: the selected columns, and the extractor for raw media.
        uses_automatic_split: Whether the source is a labeled table that is split automatically.
        may_have_class_ids: If True, no scale is inferred from the numeric labels.
    """

    name: str
    files: list[Path]
    read: Callable[[], ParsedSource]
    variant: object = None
    uses_automatic_split: bool = False
    may_have_class_ids: bool = False

    @cached_property
    def sha256(self) -> str:
        """The checksum of `files`."""
        return compute_checksum(self.files)


def resolve_source(
    path: Path, options: SourceOptions, requirements: SourceRequirements = DEFAULT_REQUIREMENTS
) -> Source:
    """Finds the files at `path` and selects their reader.

    Args:
        path: A local file or directory.
        options: The source options.
        requirements: The inputs that the model requires.

    Returns:
        The source.

    Raises:
        InputError: If `path` is not a supported source, or an option does not apply to its format.
    """
    requirements = replace(requirements, labels=requirements.labels.apply_options(options))
    label_table = _load_label_table(options.label_table) if options.label_table else None
    file_format, files = find_source_files(path, label_table.path if label_table else None)
    name = _get_source_name(path, files, file_format)
    if file_format == "table":
        if label_table:
            raise InputError(f"{files[0]}: --label_table cannot be used when the source is a table")
        return _resolve_table_source(name, files, options, requirements)

    label_files = [label_table.path] if label_table else []
    if file_format == "pickle":
        if options.label_column not in (None, DEFAULT_LABEL_COLUMNS) or options.task not in (None, "regression"):
            raise InputError(
                f"{files[0]}: pickles have only regression labels; --label_column and --task apply to tables and "
                "SDK files"
            )
        return Source(name, files + label_files, partial(read_pickles, files, label_table, options))

    label_selection = requirements.labels
    sequences = select_sequences(files, options, label_selection)
    sequence_files = [sequence.path for sequence in sequences.values()]
    reader = partial(read_sdk, sequences, files, label_table, options, label_selection)
    key_values = (label_selection.columns, label_selection.task) if label_selection.columns else None
    return Source(name, sequence_files + label_files, reader, key_values)


def _get_source_name(path: Path, files: list[Path], file_format: FileFormat) -> str:
    if len(files) == 1:
        return files[0].name
    directory = path if file_format == "table" else files[0].parent
    return directory.resolve().name


def _resolve_table_source(
    name: str, table_files: list[Path], options: SourceOptions, requirements: SourceRequirements
) -> Source:
    if len(table_files) == 1:
        table = read_table(table_files[0], requirements.labels)
    else:
        table = read_split_tables(table_files, requirements.labels)
    if is_piped_file(table_files[0]):
        table.base_directory = Path()
    may_have_class_ids = not options.task and _may_have_class_ids(table, table_files)
    files = table_files + get_feature_paths(table)
    uses_automatic_split = needs_automatic_split(table, options)
    key_values: list[object] = [sorted(table.columns), table.labels]

    media_sources = select_media_sources(table, options, requirements)
    if media_sources:
        extractor = build_extractor(table, media_sources, options, requirements)
        for media_path in dict.fromkeys(media_source.path for media_source in media_sources):
            files += get_input_files(media_path, requirements.languages)
        reader = partial(read_media_table, table, media_sources, extractor, options)
        key_values += [extractor.cache_key, requirements.languages]
    else:
        reader = partial(read_clip_table, table, options)
        key_values.append(table.notes)
    return Source(name, files, reader, key_values, uses_automatic_split, may_have_class_ids)


def _may_have_class_ids(table: Table, files: list[Path]) -> bool:
    """Checks whether the labels resemble class ids, in a column that `files` do not declare to be scores."""
    if table.labels.task != "regression" or table.labels.label_names or "label" not in table.columns:
        return False
    labels = {row["label"] for row in table.rows.values()} - {None}
    return are_probable_class_ids(labels) and all(
        find_score_columns(file) <= set(table.unused_columns) for file in files
    )


def _load_label_table(source: str) -> Table:
    path = fetch_source(source)
    if path.is_dir() or detect_file_format(path) != "table":
        raise InputError(f"{source}: --label_table must be a single table file")
    return read_table(path, LabelSelection(task="regression", required=False))
