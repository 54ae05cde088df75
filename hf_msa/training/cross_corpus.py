"""Prepares the corpora of `--test_data`, and computes the test metrics of each corpus of a run."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from datasets import DatasetDict, concatenate_datasets

from hf_msa.checkpoints.provenance import load_provenance
from hf_msa.common.errors import InputError
from hf_msa.data.labels.remapping import drop_unknown_classes
from hf_msa.data.merging import check_compatible_features, make_names_unique, reconcile_labels
from hf_msa.data.schema import Corpus
from hf_msa.data.splits.leakage import describe_leakage, drop_leaked_labels
from hf_msa.evaluation.prediction import compute_row_metrics
from hf_msa.tasks import Task
from hf_msa.training.config.arguments import RunArguments

logger = logging.getLogger(__name__)

TEST_DATA_SPLIT_PREFIX = "test:"  # In predictions.csv, the `split` of a clip of `--test_data` is this and its name.


def add_test_corpora(corpus: Corpus, test_corpora: Sequence[Corpus], run: RunArguments) -> Corpus:
    """Selects the test clips of other corpora, and converts their labels to those of the training corpus.

    The test clips are the test split if the source defines one, and otherwise all clips. Clips of classes that the
    training corpus lacks are removed, and so are the labels of clips that overlap the training data.

    Args:
        corpus: The training corpus.
        test_corpora: The corpora of `--test_data`.
        run: The run's arguments. The training data of its initial checkpoint also counts as overlap.

    Returns:
        `corpus` with its `test_corpora`.

    Raises:
        InputError: If the labels or the features are incompatible, or a corpus has no usable test clip.
    """
    training_fingerprints = load_provenance(run.checkpoint).add_run(corpus).training_fingerprints
    used_modalities = corpus.info.features.keys() & (run.requested_modalities or corpus.info.features)
    prepared_corpora = []
    for test_corpus in make_names_unique(test_corpora):
        name = test_corpus.info.name
        check_compatible_features([corpus, test_corpus])
        splits = test_corpus.splits
        has_test_split = "test" in splits and test_corpus.split_seed is None
        clips = splits["test"] if has_test_split else concatenate_datasets(list(splits.values()))
        test_corpus = drop_unknown_classes(
            replace(test_corpus, splits=DatasetDict(test=clips)), corpus.info.label_names
        )
        test_corpus = drop_leaked_labels(reconcile_labels(test_corpus, corpus.info), training_fingerprints)
        if all(label is None for label in test_corpus.splits["test"]["label"][:]):
            raise InputError(f"--test_data {name} has no labeled test clips outside the training data")
        if test_corpus.trained_on:
            logger.warning(f"{name}: {describe_leakage(test_corpus.trained_on)}")
        if missing_modalities := used_modalities - test_corpus.info.features.keys():
            logger.warning(f"{name} has no {' and no '.join(sorted(missing_modalities))}, so it is tested without them")
        prepared_corpora.append(test_corpus)
    unreadable_files = [message for source in (corpus, *prepared_corpora) for message in source.unreadable]
    return replace(corpus, test_corpora=prepared_corpora, unreadable=unreadable_files)


def compute_metrics_by_column(rows: Iterable[Mapping[str, Any]], column: str, task: Task) -> dict[str, dict[str, Any]]:
    """Computes the metrics of each group of prediction rows.

    Args:
        rows: Prediction rows. Those without a label or without `column` are ignored.
        column: The key that groups the rows.
        task: The model's task.

    Returns:
        The metrics and the number of `clips`, by value of `column`.
    """
    rows_by_value = defaultdict(list)
    for row in rows:
        if row["label"] is not None and column in row:
            rows_by_value[row[column]].append(row)
    return {value: compute_row_metrics(group, task) | {"clips": len(group)} for value, group in rows_by_value.items()}
