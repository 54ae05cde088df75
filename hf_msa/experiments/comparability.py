"""Validates before training that the rows of a comparison have comparable test metrics."""

from collections.abc import Mapping
from typing import Any

from hf_msa.common.errors import InputError
from hf_msa.data.schema import Corpus
from hf_msa.training.config.arguments import Settings
from hf_msa.training.data import build_label_config


def check_same_test_set(rows: Mapping[str, tuple[Settings, Corpus]]) -> None:
    """Validates that all rows have the same test clips, labels, task and metrics.

    Args:
        rows: The settings and the corpus of each row, by row name.

    Raises:
        InputError: If a row differs from the first row.
    """
    first_name, *other_names = rows
    expected = _describe_test_set(*rows[first_name])
    for name in other_names:
        actual = _describe_test_set(*rows[name])
        differing_keys = [key for key in expected if actual[key] != expected[key]]
        if differing_keys:
            raise InputError(
                f"the rows {first_name} and {name} differ in {', '.join(differing_keys)}, so their metrics are not "
                "comparable; train them separately"
            )


def _describe_test_set(settings: Settings, corpus: Corpus) -> dict[str, Any]:
    test_split = corpus.splits["test"]
    config = build_label_config(settings, corpus)
    id_label_pairs = zip(test_split["id"][:], test_split["label"][:], strict=True)
    return {
        "test clips or labels": {clip_id: label for clip_id, label in id_label_pairs if label is not None},
        "task": (config["problem_type"], config["id2label"]),
        "label_range": config["label_range"],
        "clips or labels of test_data": [other.splits["test"]["label"][:] for other in corpus.test_corpora],
        "folds": settings.run.folds,
        "metrics": config["metrics"] or "mosi",
    }
