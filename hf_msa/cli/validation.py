"""Checks for repeated flags and missing paths that run before the slow import of torch."""

import argparse
from collections import Counter
from collections.abc import Sequence

from hf_msa.common.errors import InputError
from hf_msa.data.source_uri import is_local, resolve_existing_path
from hf_msa.media.formats import has_media_suffix

_PATH_ARGUMENTS = ("checkpoint", "source", "data", "init_from", "word_vectors", "label_table")
_LIST_FLAGS = (
    "label_column",
    "metadata_columns",
    "keep_columns",
    "slice_by",
    "test_data",
    "modalities",
    "language",
    "seeds",
    "variants",
    "controls",
    "missing_rates",
)
_REPEATED_FLAG_HINTS = dict.fromkeys(_LIST_FLAGS, "pass it once, followed by all of its values") | {
    "data": "pass it once; training takes several datasets after one --data",
    "label_table": "it takes one table, so concatenate the tables first",
    "model": "pass it once; `compare` takes several models after one --model",
    "recipe": "it takes one recipe, and flags override its values",
    "sweep": "it takes one hyperparameter; use `hf-msa search` for several",
}


def check_repeated_flags(argv: Sequence[str]) -> None:
    """Rejects a repeated flag that selects inputs or runs, because argparse would silently use only its last value.

    Args:
        argv: Command-line arguments without the program name.

    Raises:
        InputError: If such a flag occurs more than once.
    """
    flags = (argument.partition("=")[0] for argument in argv if argument.startswith("--"))
    flag_counts = Counter(flag.removeprefix("--").replace("-", "_") for flag in flags)
    for name, hint in _REPEATED_FLAG_HINTS.items():
        if flag_counts[name] > 1:
            raise InputError(f"--{name} was passed {flag_counts[name]} times: {hint}")


def check_paths(args: argparse.Namespace) -> None:
    """Checks that the local paths in `args` exist. Their content is validated when it is loaded.

    Args:
        args: Parsed arguments of any command.

    Raises:
        InputError: If a local path does not exist.
    """
    inputs = getattr(args, "inputs", [])
    if len(inputs) > 1:  # A missing media file must not prevent predictions for the other inputs.
        inputs = [source for source in inputs if not has_media_suffix(source)]
    sources = [getattr(args, name, None) for name in _PATH_ARGUMENTS]
    for source in (*sources, *inputs):
        if source and is_local(source):
            resolve_existing_path(source)


def check_training_paths(flags: Sequence[str]) -> None:
    """Checks that the local paths in the training flags exist.

    Args:
        flags: Unparsed flags of `hf-msa train`.

    Raises:
        InputError: If a local path does not exist.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in _PATH_ARGUMENTS:
        parser.add_argument(f"--{name}", nargs="?")
    args, _ = parser.parse_known_args(flags)
    check_paths(args)
