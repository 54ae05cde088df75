"""Tests of missing-value handling and column selection in the feature readers."""

import json

import numpy as np
import pytest
from data_layouts import write_csd

from hf_msa.common.features import FeatureSpec


def test_prepared_dataset_stores_missing_values_as_nan(write_text_file, prepare_corpus):
    row = {"text": "good", "audio_features": [[200, 1], [np.nan, 2], [None, -np.inf], [1e300, 4]]}
    corpus = prepare_corpus(write_text_file(json.dumps(row), "clips.jsonl"))
    expected = [[200, 1], [np.nan, 2], [np.nan, np.nan], [np.nan, 4]]
    np.testing.assert_array_equal(corpus.splits["test"][0]["audio_features"], expected)


def test_word_pooling_excludes_and_counts_missing_values(tmp_path, prepare_corpus, capsys):
    write_csd(tmp_path / "Labels.csd", {"v": [([1], 0, 3)]})
    write_csd(tmp_path / "Words.csd", {"v": [([b"a"], 0, 2), ([b"b"], 2, 3)]})
    write_csd(tmp_path / "COVAREP.csd", {"v": [([200, 1], 0, 1), ([-np.inf, 3], 1, 2), ([np.nan, 5], 2, 3)]})
    (row,) = prepare_corpus(tmp_path, single_split="test").splits["test"]
    np.testing.assert_array_equal(row["audio_features"], [[200, 2], [np.nan, 5]])
    assert " 2 non-finite" in capsys.readouterr().out


@pytest.mark.parametrize(
    "header", ["Frame,StartTime,EndTime,AU1,AU12", "frame,Start Time,End Time,AU1,Joy", "Frame,start,end,AU1,AU2"]
)
def test_facet_export_is_detected_from_unpadded_action_unit_names(header, write_text_file, prepare_corpus):
    write_text_file(f"{header}\n1,0,0.03,0.5,-1\n2,0.03,0.07,,\n3,0.07,0.1,0.25,2\n", "face.csv")
    corpus = prepare_corpus(write_text_file("text,vision_features\ngood,face.csv\n"))
    assert corpus.info.features["vision"] == FeatureSpec(2, "facet")
    assert corpus.splits["test"][0]["vision_features"] == [[0.5, -1], [0, 0], [0.25, 2]]
