"""Tests for the automatic split of tables without a split column."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_msa.data.loading import load_corpus
from hf_msa.data.options import SourceOptions

# Each factory builds a row from a clip index. In layouts with videos, rows 3k to 3k + 2 belong to one video.
ROW_FACTORIES = {
    "text": lambda index: {"text": f"clip {index}"},
    "row ids": lambda index: {"id": f"row_{index}", "text": f"clip {index}"},
    "videos": lambda index: {"video_id": f"v{index // 3}", "text": f"clip {index}"},
    "videos in ids": lambda index: {"id": f"talk{index // 3}_{index % 3}" if index else "odd", "text": f"clip {index}"},
    "features": lambda index: {"audio_features": [[index + 1, 1]]},
}
CLIP_COUNT = 600


def compute_splits_by_clip(directory, layout, clip_indices, **options):
    """Returns the set of splits that contain each clip index. The label of a row stores its clip index."""
    rows = [ROW_FACTORIES[layout](index) | {"label": index} for index in clip_indices]
    for row_index, row in enumerate(rows):
        is_duplicate = clip_indices.index(row["label"]) < row_index
        if "id" in row and is_duplicate:  # Ids must be unique, even for duplicate rows.
            row["id"] = f"{row['id']}{row_index:03}"
    (directory / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    splits_by_clip = {}
    for split, clips in load_corpus(str(directory / "t.jsonl"), SourceOptions(**options)).splits.items():
        for label in clips["label"]:
            splits_by_clip.setdefault(int(label), set()).add(split)
    return splits_by_clip


@pytest.fixture(scope="module", params=ROW_FACTORIES)
def reference_assignment(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("splits")
    return directory, request.param, compute_splits_by_clip(directory, request.param, list(range(CLIP_COUNT)))


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=80))
def test_split_is_invariant_to_shuffled_duplicated_and_removed_rows(reference_assignment, clip_indices):
    directory, layout, expected = reference_assignment
    clip_indices = [*clip_indices, *range(100, 200)]  # Add enough rows that no empty split triggers rebalancing.
    actual = compute_splits_by_clip(directory, layout, clip_indices)
    assert actual == {index: expected[index] for index in clip_indices}


def test_split_has_expected_fractions_groups_videos_and_depends_on_seed(reference_assignment):
    directory, layout, splits_by_clip = reference_assignment
    splits = [split for index in range(CLIP_COUNT) for split in splits_by_clip[index]]
    fractions = [splits.count(name) / CLIP_COUNT for name in ("train", "validation", "test")]
    assert fractions == pytest.approx([0.8, 0.1, 0.1], abs=0.05)
    is_grouped_by_video = all(
        splits_by_clip[index] == splits_by_clip[index + 1] == splits_by_clip[index + 2]
        for index in range(3, CLIP_COUNT, 3)
    )
    assert is_grouped_by_video == ("videos" in layout)
    assert compute_splits_by_clip(directory, layout, list(range(CLIP_COUNT)), split_seed=1) != splits_by_clip


def test_case_and_whitespace_duplicates_get_same_split(write_text_file, prepare_corpus):
    rows = "".join(f"Clip  {index},{index % 2}\nCLIP {index},{index % 2}\n" for index in range(100))
    corpus = prepare_corpus(write_text_file(f"text,label\n{rows}"))
    texts_per_split = [{text.lower() for text in split["text"]} for split in corpus.splits.values()]
    assert len(texts_per_split) == 3
    assert sum(map(len, texts_per_split)) == 100
