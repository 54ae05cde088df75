"""Tests for grouping by speaker, video and content in the automatic split and the validation holdout."""

import hashlib
import json
from collections import defaultdict

import numpy as np
import pytest
from datasets import load_dataset

from hf_msa.checkpoints.provenance import Provenance
from hf_msa.common.errors import InputError
from hf_msa.data.loading import load_corpus
from hf_msa.data.options import SourceOptions
from hf_msa.data.prepare import prepare_dataset
from hf_msa.training.splits import ensure_splits

ALL_SPLITS = ["train", "validation", "test"]


@pytest.fixture
def write_rows(write_text_file):
    """A function that writes a JSONL table in which each row's label is its index."""

    def write_jsonl(rows):
        lines = (json.dumps({"text": f"clip {index}", "label": index} | row) for index, row in enumerate(rows))
        return str(write_text_file("\n".join(lines), "clips.jsonl"))

    return write_jsonl


def load_training_corpus(source, seed=0):
    return ensure_splits(load_corpus(source, SourceOptions(split_seed=seed)), seed)


def count_groups_in_several_splits(corpus, get_group):
    splits_by_group = defaultdict(set)
    for name, split in corpus.splits.items():
        for label in split["label"][:]:
            splits_by_group[get_group(int(label))].add(name)
    return sum(len(splits) > 1 for splits in splits_by_group.values())


@pytest.mark.parametrize("column", ["speaker", "Speaker ID"])
def test_speakers_are_disjoint_across_splits_despite_repeated_texts(column, write_rows):
    rows = [{column: f"{'Aa'[index // 20 % 2]}ctor {index % 20}", "text": f"line {index % 3}"} for index in range(200)]
    corpus = load_training_corpus(write_rows(rows))
    assert list(corpus.splits) == ALL_SPLITS
    assert count_groups_in_several_splits(corpus, lambda index: index % 20) == 0


def test_split_groups_speakers_of_same_video_but_not_unknown_speakers(write_rows):
    rows = [{"video_id": f"call {index // 2}", "speaker": f"{index // 6} {index % 2}"} for index in range(120)]
    rows += [{"video_id": f"other {index}", "speaker": ""} for index in range(60)]
    corpus = load_training_corpus(write_rows(rows))
    assert count_groups_in_several_splits(corpus, lambda index: index // 6 if index < 120 else index) == 0
    assert all(None in split["speaker"][:] for split in corpus.splits.values())


def test_validation_holdout_groups_by_speakers_stored_in_prepared_dataset(write_rows, tmp_path):
    rows = [{"speaker": f"{index % 10:03}", "split": "train"} for index in range(100)]
    prepare_dataset(write_rows(rows), tmp_path / "prepared")
    assert load_dataset(str(tmp_path / "prepared"))["train"]["speaker"][:] == [row["speaker"] for row in rows]
    corpus = load_training_corpus(str(tmp_path / "prepared"))
    assert list(corpus.splits) == ["train", "validation"]
    assert count_groups_in_several_splits(corpus, lambda index: index % 10) == 0


@pytest.mark.parametrize("split_column", [{}, {"split": "train"}])
@pytest.mark.parametrize("has_videos", [False, True])
def test_rounded_duplicates_get_same_split(split_column, has_videos, write_rows):
    frames = np.random.default_rng(0).normal(size=(60, 3, 4))
    rows = []
    for index, values in enumerate([*frames, *frames.astype(np.float16), *frames.round(3)]):
        row = split_column | {"text": "same", "audio_features": values.tolist()}
        if has_videos:
            row["video_id"] = f"v{index}"
        rows.append(row)
    corpus = load_training_corpus(write_rows(rows))
    assert count_groups_in_several_splits(corpus, lambda index: index % 60) == 0


def test_mojibake_duplicates_get_same_split(write_rows):
    rows = [{"text": f"{word} {index}"} for word in ("café", "cafÃ©", "cafe\u0301") for index in range(40)]
    assert count_groups_in_several_splits(load_training_corpus(write_rows(rows)), lambda index: index % 40) == 0


@pytest.mark.parametrize("sizes", [(4, 4, 4), (30, 2, 2, 2, 2)])
def test_rebalancing_fills_all_splits_and_assigns_largest_group_to_train(sizes, write_rows):
    source = write_rows([{"video_id": f"v{video}"} for video, size in enumerate(sizes) for _ in range(size)])
    for seed in range(12):
        splits = load_corpus(source, SourceOptions(split_seed=seed)).splits
        assert list(splits) == ALL_SPLITS
        assert len(splits["train"]) >= max(sizes)


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([{"speaker": str(index % 2)} for index in range(50)], "need 3 independent groups, but its 50 clips form 2"),
        ([{"video_id": str(index % 2)} for index in range(50)], "need 3 independent groups"),
        ([{"speaker": str(min(index, 2))} for index in range(50)], "48 of its 50 clips form one group"),
        ([{"speaker": "Ann", "split": "train"}] * 50, "need 2 independent groups.*rename the speaker column"),
    ],
)
def test_unsplittable_corpus_loads_but_is_rejected_for_training(rows, expected_message, write_rows, tmp_path):
    source = write_rows(rows)
    prepare_dataset(source, tmp_path / "prepared")
    for data in (source, str(tmp_path / "prepared")):
        corpus = load_corpus(data)
        with pytest.raises(InputError, match=expected_message):
            ensure_splits(corpus, 0)


def test_validation_holdout_groups_by_video_when_test_split_contains_all_speakers(write_rows):
    rows = [
        {"video_id": f"v{index // 2}", "speaker": str(index % 2), "split": "train" if index < 80 else "test"}
        for index in range(100)
    ]
    corpus = load_training_corpus(write_rows(rows))
    assert list(corpus.splits) == ALL_SPLITS
    assert count_groups_in_several_splits(corpus, lambda index: index // 2) == 0


def test_split_without_speakers_is_backward_compatible(write_rows):
    draws = [int.from_bytes(hashlib.sha256(f"0 clip {index}".encode()).digest()[:6]) / 2**48 for index in range(100)]
    test = load_corpus(write_rows([{}] * 100)).splits["test"]
    assert test["label"][:] == [index for index, draw in enumerate(draws) if draw < 0.1]


@pytest.mark.parametrize("row_count", [100, 110])
def test_provenance_without_fingerprints_reports_overlap_after_speaker_grouping(row_count, write_rows):
    split_sizes = load_corpus(write_rows([{}] * 100)).splits.num_rows
    provenance = Provenance(unrecorded=[{"name": "clips.jsonl", "clips": split_sizes, "split_seed": 0}])
    assert not provenance.may_overlap_test_split(load_corpus(write_rows([{}] * row_count)))
    speaker_rows = [{"speaker": index % 10} for index in range(row_count)]
    assert provenance.may_overlap_test_split(load_corpus(write_rows(speaker_rows)))
