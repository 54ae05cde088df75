"""Tests on public dataset files, which are not in the repository. They run only if HF_MSA_REFERENCE_DATA is set."""

import csv

import pytest
from data_layouts import read_rows

from hf_msa.data.readers.feature_files import read_feature_file


@pytest.fixture(scope="module")
def mosi_rows(reference_directory):
    with (reference_directory / "mosi/label.csv").open(encoding="utf-8-sig", newline="") as file:
        return {f"{row['video_id']}$_${row['clip_id']}": row for row in csv.DictReader(file)}


@pytest.mark.parametrize(
    ("name", "expected_sizes"),
    [
        ("mosi/label.csv", [1284, 229, 686]),
        ("mosei/label.csv", [16326, 1871, 4659]),
        ("ravdess/label.csv", [840, 120, 240]),
        ("ravdess/Processed/unaligned.pkl", [840, 120, 240]),
    ],
)
def test_split_sizes_match_official_counts(name, expected_sizes, reference_directory, prepare_corpus):
    corpus = prepare_corpus(reference_directory / name, media="ignore")
    assert [len(split) for split in corpus.splits.values()] == expected_sizes


def test_sdk_clips_match_official_label_table(reference_directory, prepare_corpus, mosi_rows):
    pytest.importorskip("h5py")
    rows = read_rows(prepare_corpus(reference_directory / "mosi/sdk").splits)
    assert rows.keys() == mosi_rows.keys()
    for key, row in rows.items():
        assert row["split"].startswith(mosi_rows[key]["mode"])
        assert row["label"] == pytest.approx(float(mosi_rows[key]["label"]), abs=1e-6)
    # The two transcripts were segmented independently, so some clips differ in their first or last word.
    text_matches = [row["text"].replace("'", "") == mosi_rows[key]["text"].lower() for key, row in rows.items()]
    assert sum(text_matches) > 0.85 * len(rows)


def test_misa_validation_split_matches_official_label_table(reference_directory, prepare_corpus, mosi_rows):
    corpus = prepare_corpus(reference_directory / "mosi/misa/dev.pkl")
    rows = read_rows(corpus.splits)
    assert rows.keys() == {key for key, row in mosi_rows.items() if row["mode"] == "valid"}
    assert sum(len(row["text"].split()) for row in rows.values()) == 2524
    assert all(row["label"] == pytest.approx(float(mosi_rows[key]["label"]), abs=1e-6) for key, row in rows.items())
    assert corpus.info.aligned
    assert [spec.width for spec in corpus.info.features.values()] == [74, 47]


def test_covarep_and_openface_files_have_expected_shapes(reference_directory):
    frames, feature_type, _ = read_feature_file(reference_directory / "formats/covarep_ZUXBRvtny7o_9.mat")
    assert (frames.shape, feature_type) == ((349, 74), "covarep")
    path = reference_directory / "formats/openface_-3nNcZdcdvU.csv"
    with path.open() as file:
        lines = list(csv.DictReader(file, skipinitialspace=True))
    frames, feature_type, _ = read_feature_file(path)
    assert (frames.shape, feature_type) == ((len(lines), len(lines[0]) - 5), "openface")
    assert frames[:, 0].tolist() == [float(line["AU01_r"]) * int(line["success"]) for line in lines]
