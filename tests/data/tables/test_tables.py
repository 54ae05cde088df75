"""Tests of clip table parsing, validation and feature file references."""

import numpy as np
import pytest
from data_layouts import read_rows
from scipy.io import savemat

from hf_msa.common.features import FeatureSpec

STANDARD_CSV = """video_id,clip_id,text,label,mode
0071,01,NA,-2.5,train
-3g5yACwYnA,2,"good, really; café",0.25,valid
1e5,3,"she said ""no\"\"",1,test
"""
EXPECTED_ROWS = {
    "0071$_$01": {"split": "train", "video_id": "0071", "clip_id": "01", "text": "NA", "label": -2.5},
    "-3g5yACwYnA$_$2": {
        "split": "validation",
        "video_id": "-3g5yACwYnA",
        "clip_id": "2",
        "text": "good, really; café",
        "label": 0.25,
    },
    "1e5$_$3": {"split": "test", "video_id": "1e5", "clip_id": "3", "text": 'she said "no"', "label": 1},
}
TABLES_BY_DIALECT = {
    "clean": STANDARD_CSV,
    "semicolons": 'video_id;clip_id;text;label;mode\n0071;01;NA;-2,5;train\n-3g5yACwYnA;2;"good, really; café";0,25;'
    'valid\n1e5;3;she said "no";1;test',
    "windows": "\ufeff" + STANDARD_CSV.replace("\n", "\r\n"),
    "column aliases": STANDARD_CSV.replace(
        "video_id,clip_id,text,label,mode", " Video ID , CLIP_ID,Transcript , Label,Split"
    ),
    "empty rows": STANDARD_CSV.replace("\n", "\n,,,,\n\n"),
    "empty columns": STANDARD_CSV.replace("\n", ",,\n"),
    "title": "Text\nExported clips, version 2,,,\n\n" + STANDARD_CSV,
    "spaces": STANDARD_CSV.replace("she said", " she\N{NO-BREAK SPACE} said"),
    "repeated header": STANDARD_CSV.replace("1e5", "video_id,clip_id,text,label,mode\n1e5"),
    "minus sign": STANDARD_CSV.replace("-2.5", "\N{MINUS SIGN}2.5"),
    **{name: STANDARD_CSV.replace("valid", name) for name in ("dev", "Val", "VALIDATION")},
    "json": '{"video_id": "0071", "clip_id": "01", "text": "NA", "label": -2.5, "split": "train"}\n\n'
    '{"video_id": "-3g5yACwYnA", "clip_id": 2, "text": "good, really; café", "label": 0.25, "split": "dev"}\n'
    '{"video_id": 1e5, "clip_id": 3, "Text": "she said \\"no\\"", "label": "1", "split": "test"}',
}
OPENFACE_CSV = """frame, face_id, timestamp, confidence, success, AU01_r, AU02_r
1, 0, 0.0, 0.9, 1, 0.5, 2
2, 0, 0.1, 0, 0, 7, 7
"""


@pytest.mark.parametrize("dialect", TABLES_BY_DIALECT)
def test_every_dialect_converts_to_same_rows(dialect, write_text_file, prepare_corpus):
    assert read_rows(prepare_corpus(write_text_file(TABLES_BY_DIALECT[dialect])).splits) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("0.25", "positive", "line 3: the label 'positive' is not a number"),
        ("0.25", "", "line 3: the label is missing"),
        ("0.25", "nan", "line 3: the label 'nan' is not a number"),
        ("0.25", "0,25", "line 3: expected 5 cells, got 6"),
        (",train", "", "line 2: expected 5 cells, got 4"),
        ("1e5,3", "0071,01", "line 4: duplicate id '0071$_$01', first used at"),
        ("valid", "holdout", "line 3: unknown split 'holdout'"),
        ("-3g5yACwYnA", "#NAME?", "line 3: video_id is #NAME?"),
        ("-3g5yACwYnA", "", "line 3: video_id is empty"),
        ('café"', "café", "line 3: misplaced quote"),
        ("text", "words", "no column named text"),
        ("clip_id", "Label", "two columns are named label"),
        ("clip_id,text,label", "score,text,rating", "ambiguous label columns: rating, score"),
        ("video_id,clip_id,text,label,mode\n0071,01,", "", "no header row"),
    ],
)
def test_malformed_table_error_reports_location_and_cause(
    old, new, expected_message, write_text_file, get_prepare_error
):
    message = get_prepare_error(write_text_file(STANDARD_CSV.replace(old, new)))
    assert expected_message in message
    assert "clips.csv" in message


def test_unlabeled_table_becomes_test_split(write_text_file, prepare_corpus):
    corpus = prepare_corpus(write_text_file("text\nfirst\nsecond\nthird\nfourth\n"))
    assert corpus.info.label_range is None
    assert list(corpus.splits) == ["test"]
    assert corpus.splits["test"][1] == {"id": "2", "video_id": "2", "clip_id": "1", "text": "second"}


def test_explicit_ids_and_timestamps_are_preserved(write_text_file, prepare_corpus):
    (row,) = prepare_corpus(write_text_file("id;video;text;start;end\n007;v;hello;1,5;0:01:02,25\n")).splits["test"]
    assert row == {"id": "007", "video_id": "v", "clip_id": "1", "text": "hello", "start": 1.5, "end": 62.25}


def test_label_outside_label_range_is_rejected(write_text_file, get_prepare_error):
    assert "line 2: the label -2.5 is outside" in get_prepare_error(write_text_file(STANDARD_CSV), label_range=(-1, 1))
    assert "LOW < HIGH" in get_prepare_error(write_text_file(STANDARD_CSV), label_range=(3, -3))


def test_video_overlap_between_splits_is_reported(write_text_file, prepare_corpus, capsys):
    prepare_corpus(write_text_file(STANDARD_CSV.replace("1e5", "0071")))
    assert "in two splits: 0071\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    "export", [OPENFACE_CSV, "\ufeffsep=;\n" + OPENFACE_CSV.replace(",", ";").replace(".", ",").upper()]
)
def test_openface_and_covarep_files_load_with_feature_types(export, write_text_file, tmp_path, prepare_corpus):
    write_text_file(export, "face.csv")
    names = np.array(["F0", "VUV", "NAQ"], dtype=object)
    savemat(tmp_path / "audio.mat", {"features": [[120, 1, -np.inf]], "names": names})
    write_text_file("text,audio_features,vision_features\nhello,audio.mat,face.csv\nsilent,,\n")
    corpus = prepare_corpus(tmp_path)
    assert corpus.info.features == {"audio": FeatureSpec(3, "covarep"), "vision": FeatureSpec(2, "openface")}
    np.testing.assert_equal(corpus.splits["test"][:]["audio_features"], [[[120, 1, np.nan]], []])
    assert corpus.splits["test"][:]["vision_features"] == [[[0.5, 2], [0, 0]], []]


@pytest.mark.parametrize(
    ("second_content", "expected_message"),
    [
        (np.ones((2, 4)), "have 4 columns, but previous clips have 3"),
        (np.ones((2, 3, 1)), "(frames, feature_dim)"),
        (np.array([[{}]]), "cannot be read"),
        (np.array([["a", "b", "c"]]), "must be numeric"),
        (np.ones((100_001, 1), "i1"), "exceeds the limit"),
        (np.ones((1, 10_001), "i1"), "exceeds the limit"),
        (OPENFACE_CSV + "3, 0, 0.2\n", "line 4: expected 7 cells, got 3"),
        (OPENFACE_CSV + "2, 1, 0.1, 1, 1, 3, 3\n", "frame 2 has multiple rows"),
        (OPENFACE_CSV, "columns differ from the first file"),
        (None, "does not exist"),
    ],
)
def test_invalid_feature_file_error_reports_row_and_cause(
    second_content, expected_message, write_text_file, tmp_path, get_prepare_error
):
    np.save(tmp_path / "first.npy", np.ones((2, 3)))
    if isinstance(second_content, str):
        write_text_file(second_content, "second.npy")
    elif second_content is not None:
        np.save(tmp_path / "second.npy", second_content)
    message = get_prepare_error(write_text_file("text,audio_features\none,first.npy\ntwo,second.npy\n"))
    assert "clips.csv, line 3" in message
    assert expected_message in message


def test_inconsistent_openface_column_order_is_rejected(write_text_file, get_prepare_error):
    write_text_file(OPENFACE_CSV, "first.csv")
    write_text_file(OPENFACE_CSV.replace("AU01_r, AU02_r", "AU02_r, AU01_r"), "second.csv")
    assert "in type, name or order" in get_prepare_error(
        write_text_file("text,vision_features\none,first.csv\ntwo,second.csv\n")
    )
