"""Implementation of `hf-msa prepare`: converts a source to a directory that `load_dataset` can load."""

import logging
from pathlib import Path

from hf_msa.common.errors import InputError
from hf_msa.common.paths import exists, is_directory
from hf_msa.data.convert import convert_source
from hf_msa.data.options import DEFAULT_OPTIONS, SourceOptions, SourceRequirements
from hf_msa.data.schema import Corpus
from hf_msa.data.sources.download import fetch_source
from hf_msa.data.sources.resolver import resolve_source
from hf_msa.data.storage.prepared import is_prepared_dataset, load_prepared_dataset
from hf_msa.data.storage.summary import raise_for_unreadable_files

logger = logging.getLogger(__name__)


def prepare_dataset(
    source: str, output_directory: Path, options: SourceOptions = DEFAULT_OPTIONS, device: str | None = None
) -> Corpus:
    """Converts a source to a prepared dataset and logs its summary.

    Args:
        source: A local path, a URL or an `hf://` path.
        output_directory: The destination, which must be empty or not exist.
        options: Options for parsing `source`.
        device: The device for feature extraction from raw media. None selects a GPU if one is available.

    Returns:
        The prepared corpus.

    Raises:
        InputError: If `output_directory` is not empty, or `source` is invalid or already prepared. Also raised after
            the dataset is written if unreadable media files were skipped.
    """
    if exists(output_directory) and (not is_directory(output_directory) or any(output_directory.iterdir())):
        raise InputError(f"{output_directory}: exists and is not an empty directory; choose another output directory")
    path = fetch_source(source, options.dataset_revision)
    if is_prepared_dataset(path):
        raise InputError(f"{source}: dataset is already prepared; pass it directly to --data")
    output_directory = output_directory.resolve()
    resolved_source = resolve_source(path, options, SourceRequirements(device=device))
    summary = convert_source(resolved_source, output_directory, options)
    logger.info(summary)
    corpus = load_prepared_dataset(output_directory)
    raise_for_unreadable_files(corpus.info.unreadable)
    return corpus
