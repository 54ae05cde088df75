"""Validation of --output paths against accidental overwrites and unsupported file extensions."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from transformers.utils import SAFE_WEIGHTS_NAME

from hf_msa.common.atomic_io import is_standard_output
from hf_msa.common.errors import InputError
from hf_msa.common.paths import STANDARD_STREAM, exists, is_directory, is_file
from hf_msa.core.serialization import TRAINING_FINGERPRINTS_FILE
from hf_msa.data.storage.prepared import MANIFEST_FILE

# Files of a checkpoint or a prepared dataset whose extensions are also valid for an output file.
_PROTECTED_FILE_PATTERNS = (
    "*config.json",
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "requirements.txt",
    "results.json",
    "run.json",
    "predictions.csv",
    TRAINING_FINGERPRINTS_FILE,
    MANIFEST_FILE,
)


def check_output(output: Path, suffixes: Sequence[str], inputs: Iterable[str | Path]) -> None:
    """Validates the --output path of a command.

    Args:
        output: Output path. Standard output is always valid.
        suffixes: Supported file extensions, in lowercase and with the leading period.
        inputs: Input paths of the command.

    Raises:
        InputError: If `output` is a directory, an input, or a file of a checkpoint or a prepared dataset, or if its
            extension is not in `suffixes`.
    """
    if is_standard_output(output):
        return
    target = output.resolve()
    if is_directory(target):
        raise InputError(f"{output} is a directory; choose another --output")
    check_not_overwritten(output, inputs)
    if _is_protected_file(target, suffixes):
        raise InputError(f"{output} is part of a checkpoint or a dataset; choose another --output")
    if exists(output) and not is_file(output):  # The name of a pipe or a device does not imply a format.
        return
    for path in (output, target):
        if path.suffix.lower() not in ("", *suffixes):
            raise InputError(f"{path}: unsupported file extension; --output takes {', '.join(suffixes)} or -")


def check_not_overwritten(output: Path, inputs: Iterable[str | Path]) -> None:
    """Checks that `output` is not one of the input files.

    Files are compared by inode, because links and case-insensitive file systems give one file multiple paths.

    Args:
        output: Output path.
        inputs: Input paths, where "-" is standard input.

    Raises:
        InputError: If `output` and an input are the same file.
    """
    input_paths = (Path("/dev/stdin" if source == STANDARD_STREAM else source).expanduser() for source in inputs)
    if is_file(output) and any(is_file(path) and output.samefile(path) for path in input_paths):
        raise InputError(f"{output} is one of the inputs; choose another --output")


def report_written(output: Path, description: str) -> None:
    """Prints a confirmation that `output` was written.

    Args:
        output: Output path. If it is standard output, the confirmation is printed to stderr.
        description: Description of the content, such as "12 rows".
    """
    print(f"Wrote {description} to {output}", file=sys.stderr if is_standard_output(output) else sys.stdout)


def _is_protected_file(path: Path, suffixes: Sequence[str]) -> bool:
    """Returns whether `path` belongs to a checkpoint or a prepared dataset."""
    has_protected_name = any(path.match(pattern) for pattern in _PROTECTED_FILE_PATTERNS)
    has_other_format = is_file(path) and path.suffix.lower() not in suffixes
    if not (has_protected_name or has_other_format):
        return False
    return any(is_file(path.with_name(name)) for name in (SAFE_WEIGHTS_NAME, MANIFEST_FILE))
