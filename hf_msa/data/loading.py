"""Loads a `--data` argument: the synthetic sample, a prepared dataset, a Hub dataset or a source to convert."""

import json
import logging
from dataclasses import fields, replace

from filelock import FileLock

from hf_msa import __version__
from hf_msa.common.errors import InputError
from hf_msa.data.checksums import compute_cache_key, compute_checksum, get_cache_directory
from hf_msa.data.convert import ROW_METADATA_FILE, convert_source
from hf_msa.data.labels.overrides import METADATA_OPTIONS, apply_overrides, check_label
from hf_msa.data.labels.scales import get_unique_labels
from hf_msa.data.metadata import check_columns
from hf_msa.data.options import (
    DEFAULT_LABEL_COLUMNS,
    DEFAULT_OPTIONS,
    DEFAULT_REQUIREMENTS,
    SourceOptions,
    SourceRequirements,
)
from hf_msa.data.parsing import add_error_location
from hf_msa.data.sample import make_sample
from hf_msa.data.schema import Corpus
from hf_msa.data.source_uri import SAMPLE_DATASET_NAME, is_hub_id
from hf_msa.data.sources.download import fetch_hub_dataset, fetch_source
from hf_msa.data.sources.resolver import Source, resolve_source
from hf_msa.data.storage.prepared import is_prepared_dataset, load_prepared_dataset
from hf_msa.data.tables.columns import normalize_column_name

logger = logging.getLogger(__name__)

CONVERSION_CACHE_VERSION = 4  # Increment when a reader's output changes, to invalidate cached conversions.


def load_corpus(
    source: str, options: SourceOptions = DEFAULT_OPTIONS, requirements: SourceRequirements = DEFAULT_REQUIREMENTS
) -> Corpus:
    """Loads a corpus. A source that is not a prepared dataset is converted once and cached.

    Args:
        source: `sample`, a Hub dataset id, a URL or a local path.
        options: Options for parsing `source`. Only metadata overrides apply to a prepared dataset.
        requirements: The inputs and labels that the model requires.

    Returns:
        The corpus.

    Raises:
        InputError: If `source` is missing or invalid, or `options` do not apply to it.
    """
    corpus = _load_source(source, options, requirements)
    check_columns(corpus, options.metadata_columns or ())
    return corpus


def _load_source(source: str, options: SourceOptions, requirements: SourceRequirements) -> Corpus:
    revision = options.dataset_revision
    options = replace(options, dataset_revision=None)
    if source == SAMPLE_DATASET_NAME and not revision:
        return _override_metadata(make_sample(), options)
    if is_hub_id(source):
        corpus = _override_metadata(load_prepared_dataset(fetch_hub_dataset(source, revision)), options)
        return replace(corpus, info=replace(corpus.info, hub_id=source))
    path = fetch_source(source, revision)
    if is_prepared_dataset(path):
        return _override_metadata(load_prepared_dataset(path), options)
    return _load_cached_conversion(resolve_source(path, options, requirements), options)


def compute_corpus_checksum(corpus: Corpus) -> str:
    """Computes a path-independent checksum of the data and metadata that affect training.

    Args:
        corpus: The corpus.

    Returns:
        A hexadecimal digest.
    """
    info = corpus.info
    # info.sha256 is insufficient, because different options convert one source to different datasets.
    content_id = compute_checksum(corpus.parquet_files) if corpus.parquet_files else info.name
    test_checksums = map(compute_corpus_checksum, corpus.test_corpora)
    return compute_cache_key(
        content_id, info.features, info.aligned, info.label_range or info.label_names, *test_checksums
    )


def _override_metadata(corpus: Corpus, options: SourceOptions) -> Corpus:
    """Applies the metadata overrides in `options`. Raises InputError for options that need a new conversion."""
    allowed_options = {*METADATA_OPTIONS, "metadata_columns"}
    requested_columns = [normalize_column_name(name) for name in options.label_column or ()]
    if requested_columns in (corpus.info.label_columns, list(DEFAULT_LABEL_COLUMNS)):
        allowed_options.add("label_column")
    if options.task == corpus.info.task:
        allowed_options.add("task")
    # A recipe can name the encoder with which the dataset was prepared.
    extractor = corpus.info.extractor or {}
    allowed_options |= {name for name, value in extractor.items() if getattr(options, name, None) == value}
    for option in fields(options):
        if option.name not in allowed_options and getattr(options, option.name) != option.default:
            raise InputError(f"{corpus.info.name} is already prepared, so --{option.name} cannot be applied")

    if options.label_range and corpus.info.label_range:
        for label in get_unique_labels(corpus):
            with add_error_location(corpus.info.name):
                check_label(label, options)
    return replace(corpus, info=apply_overrides(corpus.info, options))


def _load_cached_conversion(source: Source, options: SourceOptions) -> Corpus:
    """Loads `source` from the conversion cache, converting it on a cache miss."""
    # Exclude the path of label_table from the cache key: source.sha256 already covers its content.
    key_options = replace(options, label_table=None)
    # Include the file names, because they can determine the dataset name and the splits.
    names = [source.name, *(path.name for path in source.files)]
    key = compute_cache_key(source.sha256, names, key_options, source.variant, CONVERSION_CACHE_VERSION, __version__)
    directory = get_cache_directory("prepared") / key

    summary = None
    with FileLock(f"{directory}.lock"):
        if not directory.exists():
            summary = convert_source(source, directory, options, write_row_metadata=True)
    corpus = load_prepared_dataset(directory)
    if summary:
        logger.warning(summary)
    else:
        for note in corpus.info.notes:
            logger.warning(note)

    row_metadata = json.loads((directory / ROW_METADATA_FILE).read_bytes())
    split_seed = options.split_seed if source.uses_automatic_split else None
    return replace(corpus, unreadable=corpus.info.unreadable, files=source.files, split_seed=split_seed, **row_metadata)
