"""Tests of the CMU-MultimodalSDK reader."""

import numpy as np
import pytest
from data_layouts import get_expected_rows, read_rows, write_csd, write_label_csd, write_sdk, write_table

h5py = pytest.importorskip("h5py")


def test_sdk_reader_preserves_spans_and_allows_missing_vision(examples, tmp_path, prepare_corpus):
    write_sdk(examples, tmp_path)
    with h5py.File(tmp_path / "CMU_MOSI_Visual_Facet_42.csd", "a") as file:
        del file["Visual_Facet_42/data/1e5"]
    rows = read_rows(prepare_corpus(tmp_path, single_split="test").splits, excluded_columns=())
    spans = [[rows[example.id]["start"], rows[example.id]["end"]] for example in examples]
    assert spans == [example.span for example in examples]
    ids_without_vision = {clip_id for clip_id, row in rows.items() if not row["vision_features"]}
    assert ids_without_vision == {examples[index].id for index in (1, 6, 7, 8)}


def test_word_features_equal_mean_of_valid_overlapping_frames(tmp_path, prepare_corpus, capsys):
    write_csd(tmp_path / "Labels.csd", {"v": [([-2, 0, 0, 0, 0, 0, 1], 0, 3)]})
    write_csd(tmp_path / "Words.csd", {"v": [([b"a"], 0, 1), ([b"sp"], 1, 2), ([b"b"], 2, 3)]})
    frames = [([2], 0, 0.4), ([-np.inf], 0.4, 0.8), ([4], 0.8, 1.2), ([100], 1.2, 2), ([7], 2, 9)]
    write_csd(tmp_path / "COVAREP.csd", {"v": frames})
    (row,) = prepare_corpus(tmp_path, single_split="test").splits["test"]
    assert (row["text"], row["label"], row["audio_features"]) == ("a b", -2, [[3], [7]])
    assert "1 non-finite" in capsys.readouterr().out


@pytest.mark.parametrize("shift", [0, 1])
def test_shifted_word_timestamps_are_corrected(shift, tmp_path, prepare_corpus):
    words = ["w" * length for length in np.random.default_rng(0).integers(1, 9, 600)]
    boundaries = np.cumsum([0, *map(len, words), 1]) / 8
    entries = [([word.encode()], boundaries[i + shift], boundaries[i + shift + 1]) for i, word in enumerate(words)]
    write_csd(tmp_path / "Words.csd", {"v": entries})
    write_csd(tmp_path / "Labels.csd", {"v": [([1], boundaries[i], boundaries[i + 5]) for i in range(0, 600, 5)]})
    texts = prepare_corpus(tmp_path, single_split="test").splits["test"]["text"]
    assert list(texts) == [" ".join(words[i : i + 5]) for i in range(0, 600, 5)]


def test_label_table_assigns_splits_and_reports_skipped_videos(
    examples, tmp_path, prepare_corpus, get_prepare_error, capsys
):
    source = write_sdk(examples, tmp_path / "sdk")
    assert "--label_table" in get_prepare_error(source)
    corpus = prepare_corpus(source, label_table=write_table(examples[3:], tmp_path / "label.csv"))
    assert read_rows(corpus.splits) == get_expected_rows(examples[3:])
    assert "Skipped 3 clips of videos that are in no split: 0071." in capsys.readouterr().out


def test_sdk_vision_option_selects_sequence(examples, tmp_path, prepare_corpus, get_prepare_error):
    write_sdk(examples, tmp_path)
    write_csd(tmp_path / "OpenFace2.csd", {"0071": [([1.0, 2.0], 0, 99)]})
    assert str(prepare_corpus(tmp_path, single_split="test").info.features["vision"]) == "facet, 4 dimensions"
    corpus = prepare_corpus(tmp_path, single_split="test", sdk_vision="OpenFace2.csd")
    assert str(corpus.info.features["vision"]) == "openface, 2 dimensions"
    assert "no .csd file for Typo.csd" in get_prepare_error(tmp_path, sdk_vision="Typo.csd")


@pytest.mark.parametrize(
    ("defect", "expected_message"),
    [
        ("link", "external HDF5 link"),
        ("external", "external or virtual storage"),
        ("oversized", "exceeds the limit"),
        ("truncated", "truncated"),
    ],
)
def test_invalid_csd_file_is_rejected(defect, expected_message, examples, tmp_path, get_prepare_error):
    write_sdk(examples, tmp_path)
    path = tmp_path / "CMU_MOSI_COVAREP.csd"
    with h5py.File(path, "a") as file:
        group = file["COVAREP/data/1e5"]
        del group["features"]
        if defect == "link":
            group["features"] = h5py.ExternalLink("CMU_MOSI_Visual_Facet_42.csd", "Visual_Facet_42/data/1e5/features")
        elif defect == "external":
            group.create_dataset("features", (1, 3), "f4", external=str(tmp_path / "external.bin"))
        elif defect == "oversized":
            group.create_dataset("features", (10**9, 3), "f4", chunks=True)
    if defect == "truncated":
        path.write_bytes(path.read_bytes()[:3000])
    message = get_prepare_error(tmp_path, single_split="test")
    assert expected_message in message
    assert path.name in message


def test_sentiment_file_takes_precedence_over_emotion_file(examples, tmp_path, prepare_corpus):
    write_sdk(examples, tmp_path)
    (tmp_path / "CMU_MOSI_Opinion_Labels.csd").unlink()
    write_label_csd(tmp_path / "CMU_MOSI_LabelsEmotions.csd", examples, lambda _: [0.5] * 6)
    write_label_csd(tmp_path / "CMU_MOSI_LabelsSentiment.csd", examples, lambda example: [example.label])
    rows = read_rows(prepare_corpus(tmp_path, single_split="test").splits)
    assert [rows[example.id]["label"] for example in examples] == pytest.approx([example.label for example in examples])


@pytest.mark.parametrize("names", [["features"], ["train/audio"], ["audio", "labels"]])
def test_non_sdk_hdf5_error_describes_expected_layout(names, tmp_path, get_prepare_error):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in names:
            file[name] = np.ones((2, 3))
    assert "NAME/data/VIDEO/features" in get_prepare_error(tmp_path / "a.h5")
