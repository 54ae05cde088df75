"""Tests for `hf-msa evaluate` and `hf-msa predict`."""

import json
import shutil

import pytest
from datasets import load_dataset
from factories import (
    load_pipeline,
    parametrize_representative_models,
    read_csv,
    read_results,
    run_expecting_error,
    write_dataset,
)
from tqdm.auto import tqdm

from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.common.features import FeatureSpec
from hf_msa.evaluation.data import find_media_files


@parametrize_representative_models
def test_evaluate_and_predict_reproduce_training_results(runs, name, tmp_path, capsys):
    main(["evaluate", str(runs[name]), "--data", "sample", "--split", "validation", "--json"])
    assert json.loads(capsys.readouterr().out).items() >= read_results(runs[name])["validation"].items()

    main(["predict", str(runs[name]), "sample", "--output", str(tmp_path / "scores.csv")])
    rows = read_csv(tmp_path / "scores.csv")
    assert list(rows[0])[:2] == ["id", "prediction"] and len(rows) == 896
    expected = [(row["id"], row["prediction"]) for row in read_csv(runs[name] / "predictions.csv")]
    assert [(row["id"], row["prediction"]) for row in rows[640:]] == expected


def test_predict_scores_text_table_and_preserves_string_ids(runs, tmp_path):
    table = tmp_path / "new.csv"
    table.write_text("id,text\n=1+1,the film was excellent\n-3g5,the film was awful\n0071,good\n")
    for output in ("scores.csv", "scores.jsonl"):
        main(["predict", str(runs["tmrn"]), str(table), "--output", str(tmp_path / output)])
    rows = read_csv(tmp_path / "scores.csv")
    assert [row["id"] for row in rows] == ["'=1+1", "'-3g5", "0071"]
    assert [row["polarity"] for row in rows[:2]] == ["positive", "negative"] and float(rows[1]["prediction"]) < 0
    lines = (tmp_path / "scores.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in lines] == ["=1+1", "-3g5", "0071"]

    assert "no labels" in run_expecting_error("evaluate", runs["tmrn"], "--data", table)
    assert "one of the inputs" in run_expecting_error("predict", runs["tmrn"], table, "--output", table)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        (
            {"features": {"audio": FeatureSpec(6, "covarep")}},
            "(synthetic, 6 dimensions), got (covarep, 6 dimensions)",
        ),
        ({"aligned": False}, "not word-aligned"),
    ],
)
def test_incompatible_features_are_rejected_without_overwriting_output(runs, tmp_path, info, message):
    data = write_dataset(tmp_path / "data", **info)
    output = tmp_path / "scores.csv"
    output.write_text("previous content")
    assert message in run_expecting_error("predict", runs["qmf"], data, "--output", output)
    assert message in run_expecting_error("evaluate", runs["qmf"], "--data", data)
    assert output.read_text() == "previous content"


def test_evaluate_rejects_mismatched_label_range(runs, tmp_path):
    data = write_dataset(tmp_path / "data", label_range=(1, 5))
    assert "has a scale of -3 to 3" in run_expecting_error("evaluate", runs["tmrn"], "--data", data)


def test_evaluate_ignores_bundled_code_and_reports_corrupt_checkpoint(runs, dataset, tmp_path):
    checkpoint = shutil.copytree(runs["qmf"], tmp_path / "copy")
    for path in checkpoint.glob("*.py"):
        path.write_text("raise SystemError('ran')")
    main(["evaluate", str(checkpoint), "--data", "sample"])
    (checkpoint / "model.safetensors").write_bytes((checkpoint / "model.safetensors").read_bytes()[:-100])
    assert "corrupt" in run_expecting_error("evaluate", checkpoint, "--data", dataset)
    assert "no complete" in run_expecting_error("evaluate", tmp_path, "--data", dataset)


@pytest.mark.parametrize("missing_file", ["processor_config.json", "tokenizer.json"])
def test_evaluate_rejects_incomplete_checkpoint(runs, tmp_path, missing_file):
    checkpoint = shutil.copytree(runs["tmrn"], tmp_path / "copy", ignore=shutil.ignore_patterns(missing_file))
    assert f"is missing {missing_file}" in run_expecting_error("evaluate", checkpoint, "--data", "sample")
    assert "pass the checkpoint directory" in run_expecting_error(
        "evaluate", checkpoint / "config.json", "--data", "sample"
    )


def test_model_trained_on_aligned_features_rejects_unaligned_features(runs, tmp_path):
    data = write_dataset(tmp_path / "data", aligned=False)
    assert "trained on word-aligned features, got unaligned features" in run_expecting_error(
        "evaluate", runs["tmrn"], "--data", data
    )


def test_predict_ignores_invalid_labels_and_protects_table_in_input_directory(runs, tmp_path):
    table = tmp_path / "label.csv"
    content = "text,sentiment\ngood,positive\nawful,negative\n"
    table.write_text(content)
    assert "one of the inputs" in run_expecting_error("predict", runs["tmrn"], tmp_path, "--output", table)
    assert table.read_text() == content
    for _ in range(2):  # The second run must not read the output of the first run as an input.
        main(["predict", str(runs["tmrn"]), str(tmp_path), "--output", str(tmp_path / "scores.csv")])
    assert [row["id"] for row in read_csv(tmp_path / "scores.csv")] == ["1", "2"]
    assert "'positive' is not a number" in run_expecting_error("evaluate", runs["tmrn"], "--data", table)


def test_pipeline_rejects_incompatible_inputs(runs, tmp_path):
    (tmp_path / "t.jsonl").write_text(json.dumps({"audio_features": [[1] * 6]}))
    main(["prepare", str(tmp_path / "t.jsonl"), str(tmp_path / "data"), "--audio_kind", "covarep"])
    pipeline = load_pipeline(str(runs["tmrn"]))
    with pytest.raises(InputError, match="covarep"):
        pipeline(load_dataset(str(tmp_path / "data"))["test"])
    with pytest.raises(InputError, match="audio_features"):
        pipeline({"text": "good", "audio": [[1] * 6]})
    with pytest.raises(InputError, match="not an audio or video file"):
        pipeline(str(tmp_path / "t.jsonl"))


def test_bf16_predictions_match_fp32_within_tolerance(runs, dataset, tmp_path):
    scores = []
    for extra_flags in ([], ["--bf16"]):
        main(["predict", str(runs["tmrn"]), str(dataset), "--output", str(tmp_path / "s.csv"), *extra_flags])
        scores.append([float(row["prediction"]) for row in read_csv(tmp_path / "s.csv")])
    assert scores[0] != scores[1] and scores[1] == pytest.approx(scores[0], abs=0.05)


def test_find_media_files_includes_broken_symlinks(tmp_path):
    (tmp_path / "a.mp4").symlink_to("missing.mp4")
    assert find_media_files(str(tmp_path)) == [tmp_path / "a.mp4"]


def test_progress_bar_updates_per_batch(runs, tmp_path, monkeypatch):
    increments = []

    def record_update(bar, count=1):
        if bar.desc == "scoring":
            increments.append(count)

    monkeypatch.setattr(tqdm, "update", record_update)
    main(["predict", str(runs["qmf"]), "sample", "--output", str(tmp_path / "scores.csv")])
    assert sum(increments) == 896 and 6 < len(increments) < 40
