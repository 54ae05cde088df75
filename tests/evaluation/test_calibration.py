"""Tests prediction intervals and confidences after training and after `hf-msa calibrate`."""

import json
import math
import shutil

import numpy as np
import pytest
from factories import (
    load_pipeline,
    load_weights,
    parametrize_representative_models,
    read_csv,
    read_results,
    run_expecting_error,
    train_model,
)

from hf_msa.cli import main
from hf_msa.data.sample import make_sample


@pytest.fixture
def uncalibrated_checkpoint(runs, tmp_path):
    """Returns a checkpoint without the `calibration` keys, as earlier releases saved it."""
    directory = shutil.copytree(runs["qmf"], tmp_path / "uncalibrated")
    for filename in ("config.json", "results.json"):
        content = json.loads((directory / filename).read_text())
        del content["calibration"]
        (directory / filename).write_text(json.dumps(content))
    return directory


@parametrize_representative_models
def test_training_calibrates_on_validation_and_reports_test_coverage(name, runs):
    test_rows = [row for row in read_csv(runs[name] / "predictions.csv") if row["split"] == "test"]
    coverage = sum(float(row["low"]) <= float(row["label"]) <= float(row["high"]) for row in test_rows) / len(test_rows)
    assert read_results(runs[name])["calibration"]["coverage"] == pytest.approx(coverage) and coverage > 0.7
    assert f"cover {100 * coverage:.1f}% of the test labels" in (runs[name] / "README.md").read_text()

    pipeline = load_pipeline(runs[name])
    assert len(pipeline.model.config.calibration) == 7
    validation = make_sample().splits["validation"].to_list()
    trimodal_clips = [clip for clip in validation if np.any(clip["audio_features"]) and np.any(clip["vision_features"])]
    text_only_clips = [{"text": clip["text"], "label": clip["label"]} for clip in validation]
    half_widths = []
    for clips in (trimodal_clips, text_only_clips):
        results = pipeline(clips)
        errors = sorted(abs(result["score"] - clip["label"]) for result, clip in zip(results, clips, strict=True))
        most_neutral_result = min(results, key=lambda result: abs(result["score"]))
        half_widths.append(most_neutral_result["high"] - most_neutral_result["score"])
        assert half_widths[-1] == pytest.approx(errors[math.ceil(0.9 * (len(errors) + 1)) - 1], abs=1e-4)
        assert all(0.5 <= result["confidence"] <= 1 for result in results)
    assert half_widths[1] > half_widths[0] and results[0]["modalities"] == ["text"]
    assert [pipeline(" ")[key] for key in ("score", "low", "high", "confidence")] == [None] * 4


def test_calibrate_command_reproduces_training_calibration(uncalibrated_checkpoint, runs, capsys):
    checkpoint = uncalibrated_checkpoint
    assert load_pipeline(checkpoint)("good").keys() == {"label", "score", "truncated"}
    message = run_expecting_error("calibrate", checkpoint, "--data", "sample", "--split", "train")
    assert "cannot calibrate on the train split" in message

    main(["calibrate", str(checkpoint), "--data", "sample"])
    assert load_pipeline(checkpoint)("good") == load_pipeline(runs["qmf"])("good")
    assert read_results(checkpoint) == read_results(runs["qmf"])
    expected_weights = load_weights(runs["qmf"])
    assert all(tensor.equal(expected_weights[name]) for name, tensor in load_weights(checkpoint).items())

    capsys.readouterr()
    main(["evaluate", str(checkpoint), "--data", "sample", "--json"])
    assert json.loads(capsys.readouterr().out)["calibration"] == pytest.approx(read_results(checkpoint)["calibration"])


def test_calibrate_on_text_table_preserves_other_subsets_and_edited_files(runs, tmp_path, capsys):
    checkpoint = shutil.copytree(runs["qmf"], tmp_path / "run")
    table = tmp_path / "new.csv"
    rows = [f"my {'very ' * index}own film was good,{index % 7 - 3}" for index in range(12)]
    table.write_text("\n".join(["text,label", *rows[:7]]))
    assert "at least 9" in run_expecting_error("calibrate", checkpoint, "--data", table)
    rows_with_split = [f"{row},{split}" for row in rows for split in ("train", "test")]
    table.write_text("\n".join(["text,label,split", *rows_with_split]))
    assert "no validation split" in run_expecting_error("calibrate", checkpoint, "--data", table)

    table.write_text("\n".join(["text,label", *rows]))
    (checkpoint / "seen_clips.npy").unlink()  # A downloaded checkpoint has no fingerprint file.
    (checkpoint / "handler.py").write_text("# custom handler")
    (checkpoint / "requirements.txt").write_text("einops \r\n", encoding="utf-8-sig")
    main(["calibrate", str(checkpoint), "--data", str(table)])
    pipeline = load_pipeline(checkpoint)
    before = load_pipeline(runs["qmf"]).model.config.calibration
    after = pipeline.model.config.calibration
    assert after["text"]["clips"] == 12 and after | {"text": before["text"]} == before and len(after) == 7
    assert "Keeping the previous calibration for the other modality subsets" in capsys.readouterr().out
    assert "of the test labels" not in (checkpoint / "README.md").read_text()

    copy = tmp_path / "copy"
    pipeline.save_pretrained(copy)
    assert (copy / "handler.py").read_text() == "# custom handler"
    assert {"einops", "torch>=2.6"} <= set((copy / "requirements.txt").read_text().split())


def test_fine_tuning_calibration_excludes_initial_checkpoint_data(encoder, tmp_path):
    rows = [f"my {'very ' * (index % 20)}own {'odd ' * (index // 20)}film,{index % 7 - 3}" for index in range(60)]
    for stage, train_count, row_count in (("first", 40, 50), ("second", 30, 60)):
        train_rows = [f"{row},train" for row in rows[:train_count]]
        validation_rows = [f"{row},validation" for row in rows[train_count:row_count]]
        (tmp_path / f"{stage}.csv").write_text("\n".join(["text,label,split", *train_rows, *validation_rows]))
    train_model("qmf", encoder, tmp_path / "first.csv", tmp_path / "first")
    train_model("qmf", encoder, tmp_path / "second.csv", tmp_path / "second", init_from=tmp_path / "first")
    assert load_pipeline(tmp_path / "second").model.config.calibration["text"]["clips"] == 10


def test_fine_tuning_discards_previous_calibration(runs, encoder, tmp_path):
    pipeline = load_pipeline(runs["qmf"])
    pipeline.model.train()(**pipeline.processor("good"))
    pipeline.model.eval()
    assert "low" not in pipeline("good")
    train_model("qmf", encoder, "sample", tmp_path, init_from=runs["qmf"], num_train_epochs=1)
    assert load_pipeline(tmp_path)("good")["low"] != load_pipeline(runs["qmf"])("good")["low"]


def test_explain_page_renders_prediction_interval(runs, tmp_path):
    main(["explain", str(runs["tmrn"]), "--text", "the film was good", "--output", str(tmp_path / "page.html")])
    result = load_pipeline(runs["tmrn"])("the film was good")
    page = (tmp_path / "page.html").read_text()
    assert f"90% interval: {result['low']:+.2f} to {result['high']:+.2f}" in page
    assert f"left: {100 * (result['low'] + 3) / 6:.2f}%" in page
