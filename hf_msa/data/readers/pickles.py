"""Detection of a pickle's layout, and dispatch to the matching reader."""

from pathlib import Path

from hf_msa.common.errors import InputError
from hf_msa.data.options import SourceOptions
from hf_msa.data.parsing import SPLITS_BY_ALIAS, format_examples, parse_split_name
from hf_msa.data.readers.misa import SplitExamples, read_misa
from hf_msa.data.readers.mmsa import read_mmsa
from hf_msa.data.readers.mult import read_mult
from hf_msa.data.readers.safe_unpickler import load_pickle
from hf_msa.data.readers.split_dict import get_splits
from hf_msa.data.records import ParsedSource
from hf_msa.data.tables.table import Table


def read_pickles(paths: list[Path], label_table: Table | None, options: SourceOptions) -> ParsedSource:
    """Reads a dataset from pickle files.

    Args:
        paths: One pickle of any supported layout, or one MISA-style pickle per split.
        label_table: The transcripts of a MulT pickle. Other layouts ignore it.
        options: The source options.

    Returns:
        The parsed source.

    Raises:
        InputError: If a pickle is corrupt or has an unsupported layout.
    """
    contents = {path: load_pickle(path) for path in paths}
    if all(isinstance(content, list) for content in contents.values()):
        split_examples = [
            SplitExamples(str(path), _resolve_split(path, options), examples) for path, examples in contents.items()
        ]
        return read_misa(split_examples, options)

    path, content = next((path, content) for path, content in contents.items() if not isinstance(content, list))
    if len(paths) > 1:
        raise InputError(f"{path}: expected a list of clips, as in MISA's train.pkl, got {type(content).__name__}")
    splits = get_splits(content) if isinstance(content, dict) else {}
    if splits and all(isinstance(split, list) for split in splits.values()):
        split_examples = [
            SplitExamples(f"{path}, {name}", parse_split_name(name), examples) for name, examples in splits.items()
        ]
        parsed = read_misa(split_examples, options)
    elif splits and all(isinstance(split, dict) for split in splits.values()):
        is_mult = all("labels" in split and "raw_text" not in split for split in splits.values())
        parsed = read_mult(path, splits, label_table, options) if is_mult else read_mmsa(path, splits, options)
    else:
        actual = f"keys {format_examples(map(str, content))}" if isinstance(content, dict) else type(content).__name__
        raise InputError(f"{path}: expected a dict with the splits train, valid and test, got {actual}")
    ignored_keys = [str(key) for key in content if key not in splits]
    if ignored_keys:
        parsed.notes.append(f"Ignored keys: {format_examples(ignored_keys)}.")
    return parsed


def _resolve_split(path: Path, options: SourceOptions) -> str:
    split = options.single_split or SPLITS_BY_ALIAS.get(path.stem.lower())
    if not split:
        raise InputError(f"{path}: cannot infer the split from the file name; pass --single_split")
    return split
