"""Maps the labels of a dataset to a checkpoint's class indices or label scale."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from datasets import DatasetDict

from hf_msa.common.errors import InputError
from hf_msa.data.labels.scales import resolve_label_range
from hf_msa.data.parsing import format_examples
from hf_msa.data.schema import Corpus, CorpusInfo, build_label_feature

logger = logging.getLogger(__name__)

# Corpora name the same emotions with nouns or with adjectives.
CLASS_NAME_SYNONYMS = {
    "angry": "anger",
    "disgusted": "disgust",
    "fearful": "fear",
    "happiness": "happy",
    "joy": "happy",
    "sadness": "sad",
    "surprised": "surprise",
}


def match_names(names: Sequence[str], candidates: Sequence[str]) -> list[int | None]:
    """Matches class names case-insensitively, and otherwise through `CLASS_NAME_SYNONYMS` if that is unambiguous.

    Args:
        names: The names to look up.
        candidates: The names to search.

    Returns:
        For each name, an index into `candidates`, or None.
    """
    keys, candidate_keys = ([name.casefold() for name in group] for group in (names, candidates))
    synonyms, candidate_synonyms = (
        [CLASS_NAME_SYNONYMS.get(key, key) for key in group] for group in (keys, candidate_keys)
    )
    indices: list[int | None] = []
    for key, synonym in zip(keys, synonyms, strict=True):
        if key in candidate_keys:
            indices.append(candidate_keys.index(key))
        elif synonyms.count(synonym) == candidate_synonyms.count(synonym) == 1:
            indices.append(candidate_synonyms.index(synonym))
        else:
            indices.append(None)
    return indices


def drop_unknown_classes(corpus: Corpus, class_names: Sequence[str]) -> Corpus:
    """Removes the clips whose class a model cannot predict, and logs a warning if there are any.

    Args:
        corpus: A labeled corpus. It is returned unchanged unless it shares a class with `class_names`.
        class_names: The model's class names.

    Returns:
        A corpus with only the shared classes.
    """
    info = corpus.info
    indices = [index for index, match in enumerate(match_names(info.label_names, class_names)) if match is not None]
    if info.task != "classes" or len(indices) in (0, len(info.label_names)):
        return corpus
    splits = DatasetDict()
    for name, split in corpus.splits.items():
        splits[name] = split.select([row for row, label in enumerate(split["label"][:]) if label in indices])
    shared_names = [info.label_names[index] for index in indices]
    logger.warning(
        f"{info.name}: skipping {sum(corpus.splits.num_rows.values()) - sum(splits.num_rows.values()):,} clips of "
        f"classes that the training data lacks: {format_examples(set(info.label_names) - set(shared_names))}"
    )
    return _map_labels(replace(corpus, splits=splits), replace(info, label_names=shared_names), indices.index)


def remap_labels(corpus: Corpus, task: str, label_names: Sequence[str]) -> Corpus:
    """Reindexes the labels of a corpus to a model's label order. Names are compared with `match_names`.

    Args:
        corpus: A labeled corpus.
        task: The model's task.
        label_names: The model's class names, or the names of its outputs.

    Returns:
        The corpus, with labels indexed by `label_names`.

    Raises:
        InputError: If the tasks differ, the corpus has a class that the model does not, or the model has a named
            output that the corpus does not.
    """
    info = corpus.info
    if task == "regression" and len(label_names) == 1:
        label_names = []
    if info.task == task and list(label_names) == info.label_names:
        return corpus

    indices: list[Any]
    if task == "classes":
        indices = match_names(info.label_names, label_names)
    else:
        indices = match_names(label_names, info.label_names)
    if info.task != task or None in indices or not indices:
        model_outputs = format_examples(label_names, 12) or "a score"
        raise InputError(
            f"the model predicts {model_outputs}, but the labels of {info.name} are "
            f"{format_examples(info.label_names, 12) or 'scores'}; select matching labels with --label_column"
        )

    def remap_label(label: Any) -> Any:
        if label is None:
            return None
        if task == "classes":
            return indices[label]
        return [label[index] for index in indices]

    return _map_labels(corpus, replace(info, label_names=list(label_names)), remap_label)


def match_scale(corpus: Corpus, scale: Sequence[float], rescale: bool) -> Corpus:
    """Converts regression labels to a model's scale.

    Args:
        corpus: A corpus with regression labels.
        scale: The lower and upper bound of the model's scale.
        rescale: Whether to map labels that have a different explicit scale linearly onto `scale`.

    Returns:
        The corpus, with `scale` as its `label_range`.

    Raises:
        InputError: If the scale of the corpus is ambiguous, or differs from `scale` and `rescale` is False.
    """
    corpus = resolve_label_range(corpus, scale)
    low, high = scale
    source_low, source_high = corpus.info.label_range or scale
    if (low, high) == (source_low, source_high):
        return corpus
    mismatch = (
        f"model has a scale of {low:g} to {high:g}, but the labels of {corpus.info.name} have a scale of "
        f"{source_low:g} to {source_high:g}"
    )
    if not rescale:
        raise InputError(f"the {mismatch}: pass --label_range {source_low:g} {source_high:g} to rescale them")
    logger.warning(f"The {mismatch}, so they are mapped linearly onto the model's scale.")
    factor = (high - low) / (source_high - source_low)
    source_midpoint = (source_low + source_high) / 2

    def rescale_label(label: Any) -> Any:
        return None if label is None else ((np.array(label) - source_midpoint) * factor + (low + high) / 2).tolist()

    return _map_labels(corpus, replace(corpus.info, label_range=(low, high)), rescale_label)


def drop_labels(corpus: Corpus) -> Corpus:
    """Removes the labels of a corpus.

    Args:
        corpus: A labeled corpus.

    Returns:
        A copy without the `label` column and the label metadata.
    """
    info = replace(corpus.info, label_range=None, task="regression", label_names=[])
    return replace(corpus, splits=corpus.splits.remove_columns("label"), info=info)


def _map_labels(corpus: Corpus, new_info: CorpusInfo, transform: Callable[[Any], Any]) -> Corpus:
    splits = DatasetDict()
    for name, split in corpus.splits.items():
        labels = [transform(label) for label in split["label"][:]]
        splits[name] = split.remove_columns("label").add_column("label", labels, feature=build_label_feature(new_info))
    return replace(corpus, splits=splits, info=new_info)
