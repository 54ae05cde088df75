"""Tests for the breakdowns of `evaluate`, and for the extra outputs of `predict`."""

import numpy as np
import pytest
from emotion_tables import make_rows, write_rows
from factories import load_pipeline, read_csv, run_expecting_error, train_model
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import hf_msa
from hf_msa.cli import main

CLASS_NAMES = ["anger", "happy", "sad"]


@pytest.fixture(scope="module")
def checkpoint(encoder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("emotions")
    table = write_rows(directory / "t.jsonl", make_rows())
    train_model("tmrn", encoder, table, directory / "run", label_column="emotion", learning_rate=1e-2)
    return directory / "run"


@pytest.fixture
def rows():
    rows = [row | {"split": "test"} for row in make_rows(30, seed=1)]
    return [
        row | {"emotion": "sad", "text": "[/b] good \x1b[2J"} if index < 4 else row for index, row in enumerate(rows)
    ]


def test_breakdowns_match_scikit_learn(checkpoint, rows, tmp_path, capsys):
    table = write_rows(tmp_path / "new.jsonl", rows)
    results = hf_msa.evaluate(checkpoint, table, slice_by=["Sex", "speaker"], worst=3)
    outputs = load_pipeline(checkpoint)(
        [{key: row[key] for key in ("text", "gaze_features")} for row in rows], abstain=False
    )
    y_true = np.array([row["emotion"] for row in rows])
    y_pred = np.array([output["label"] for output in outputs])

    matrix = [list(counts.values()) for counts in results["confusion_matrix"].values()]
    assert matrix == confusion_matrix(y_true, y_pred, labels=CLASS_NAMES).tolist()
    actual = np.array([list(results["classes"][name].values()) for name in CLASS_NAMES], float)
    expected = precision_recall_fscore_support(y_true, y_pred, average=None, labels=CLASS_NAMES, zero_division=np.nan)
    np.testing.assert_allclose(actual.T, expected)
    is_female = np.array([row["sex"] == "female" for row in rows])
    female_metrics = results["slices"]["Sex"]["female"]
    assert female_metrics["accuracy"] == pytest.approx((y_true == y_pred)[is_female].mean())
    assert female_metrics["clips"] == is_female.sum() and len(results["slices"]["speaker"]) == 8
    errors = [1 - output["probabilities"][label] for output, label in zip(outputs, y_true, strict=True)]
    assert [clip["error"] for clip in results["worst"]] == pytest.approx(sorted(errors)[:-4:-1], abs=1e-5)
    assert results["worst"][0]["text"] == rows[np.argmax(errors)]["text"]

    main(["evaluate", str(checkpoint), "--data", str(table), "--slice_by", "text", "--worst", "30"])
    stdout = capsys.readouterr().out
    assert stdout.count("[/b] good") == 5 and "\x1b" not in stdout and "Confusion matrix" in stdout
    assert "no column 'age'" in run_expecting_error("evaluate", checkpoint, "--data", table, "--slice_by", "age")


def test_predict_keeps_columns_and_exports_embeddings_in_row_order(checkpoint, tmp_path):
    rows = make_rows(20, seed=1)
    table = write_rows(tmp_path / "new.jsonl", rows)
    command = ["predict", str(checkpoint), str(table), "--output", str(tmp_path / "scores.csv")]
    main([*command, "--keep_columns", "sex", "text", "--embeddings", str(tmp_path / "embeddings.npy")])
    output_rows = read_csv(tmp_path / "scores.csv")
    assert [(row["sex"], row["text"]) for row in output_rows] == [(row["sex"], row["text"]) for row in rows]
    clips = [{key: row[key] for key in ("text", "gaze_features")} for row in rows]
    expected = [result["hidden_states"] for result in load_pipeline(checkpoint)(clips, output_hidden_states=True)]
    np.testing.assert_allclose(np.load(tmp_path / "embeddings.npy"), expected, atol=1e-5)
    assert "cannot include label" in run_expecting_error(*command, "--keep_columns", "label")
    assert "part of a checkpoint" in run_expecting_error(*command, "--embeddings", checkpoint / "seen_clips.npy")
