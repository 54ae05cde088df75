"""Tests that calibration uses distinct held-out clips, and that coverage is measured on other clips."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from factories import read_results, run_expecting_error, train_model
from huggingface_hub import snapshot_download
from review_tables import CSV_ROWS, write_csv

from hf_msa.cli import main
from hf_msa.data.loading import load_corpus
from hf_msa.evaluation.calibration import get_unseen_validation_indices


def read_calibration(checkpoint):
    return json.loads((checkpoint / "config.json").read_text())["calibration"]


@pytest.fixture(scope="module")
def training_table(tmp_path_factory):
    rows = [f"{row},{index % 12}" for index, row in enumerate(CSV_ROWS[:144])]
    return write_csv(tmp_path_factory.mktemp("data") / "reviews.csv", rows, "text,label,speaker")


@pytest.fixture(scope="module")
def run_directory(encoder, training_table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train_model("tmrn", encoder, training_table, directory, max_steps=1)
    return directory


@pytest.fixture
def checkpoint(run_directory, tmp_path):
    return shutil.copytree(run_directory, tmp_path / "checkpoint")


@pytest.fixture
def run_evaluate(capsys):
    def run_command(checkpoint, data, *flags):
        capsys.readouterr()
        main(["evaluate", str(checkpoint), "--data", data, "--json", *flags])
        return json.loads(capsys.readouterr().out)

    return run_command


@pytest.mark.parametrize("header", ["text,label,note", "text,label,video_id"])
def test_duplicate_only_table_is_rejected_and_preserves_calibration(header, checkpoint, tmp_path):
    expected = read_calibration(checkpoint)
    table = write_csv(tmp_path / "copies.csv", [f"{CSV_ROWS[-1]},{index}" for index in range(9)], header)
    assert "has 1 distinct" in run_expecting_error("calibrate", checkpoint, "--data", table, "--label_range", -3, 3)
    assert expected and read_calibration(checkpoint) == expected


def test_duplicates_do_not_change_calibration(checkpoint, tmp_path):
    main(["calibrate", str(checkpoint), "--data", write_csv(tmp_path / "a.csv", CSV_ROWS[-18:])])
    expected = read_calibration(checkpoint)
    main(["calibrate", str(checkpoint), "--data", write_csv(tmp_path / "b.csv", CSV_ROWS[-18:] + CSV_ROWS[-1:] * 200)])
    assert read_calibration(checkpoint) == expected and expected["text"]["clips"] == 18


def test_run_does_not_calibrate_on_duplicates_of_training_clips(tmp_path):
    rows = [f"{row},train" for row in CSV_ROWS[:20]] + [f"{row},validation" for row in CSV_ROWS[18:23]]
    corpus = load_corpus(write_csv(tmp_path / "t.csv", rows, "text,label,split"))
    assert get_unseen_validation_indices(corpus, None) == [2, 3, 4]


def test_calibration_clips_are_excluded_from_coverage_only(checkpoint, run_evaluate, tmp_path):
    calibration_table = write_csv(tmp_path / "a.csv", CSV_ROWS[-18:])
    main(["calibrate", str(checkpoint), "--data", calibration_table])
    assert "calibration" not in run_evaluate(checkpoint, calibration_table)
    mixed_table = write_csv(tmp_path / "b.csv", CSV_ROWS[-45:])
    results = run_evaluate(checkpoint, mixed_table)
    expected = run_evaluate(checkpoint, write_csv(tmp_path / "c.csv", CSV_ROWS[-45:-18]))["calibration"]
    assert results["clips"] == 45 and results["calibration"] == pytest.approx(expected)

    main(["calibrate", str(checkpoint), "--data", write_csv(tmp_path / "d.csv", CSV_ROWS[-72:-45])])
    assert run_evaluate(checkpoint, mixed_table)["calibration"]["clips"] == 45


@pytest.mark.parametrize("has_fingerprints", [True, False])
def test_coverage_excludes_validation_clips_of_run(has_fingerprints, checkpoint, training_table, run_evaluate):
    if not has_fingerprints:
        (checkpoint / "seen_clips.npy").unlink()
    assert "calibration" not in run_evaluate(checkpoint, training_table, "--split", "validation")
    assert run_evaluate(checkpoint, training_table)["calibration"] == pytest.approx(
        read_results(checkpoint)["calibration"]
    )


def test_push_omits_fingerprints_and_coverage_still_excludes_calibration_table(checkpoint, hub, run_evaluate, tmp_path):
    table = write_csv(tmp_path / "a.csv", CSV_ROWS[-18:])
    main(["calibrate", str(checkpoint), "--data", table])
    main(["push", str(checkpoint), "tester/calibrated"])
    download = Path(snapshot_download("tester/calibrated", local_dir=tmp_path / "download"))
    assert not list(download.glob("*.np[yz]"))
    assert "calibration" not in run_evaluate(download, table)


def test_calibrating_downloaded_checkpoint_preserves_leakage_check(checkpoint, training_table, tmp_path):
    (checkpoint / "seen_clips.npy").unlink()
    main(["calibrate", str(checkpoint), "--data", write_csv(tmp_path / "a.csv", CSV_ROWS[-18:])])
    assert "is split differently" in run_expecting_error(
        "evaluate", checkpoint, "--data", training_table, "--split_seed", 1
    )


def test_evaluation_excludes_new_clips_of_training_speakers(checkpoint, training_table, run_evaluate, tmp_path):
    rows = Path(training_table).read_text().splitlines()[1:]
    rows += [f"{row},{index % 12}" for index, row in enumerate(CSV_ROWS[144:168])]
    results = run_evaluate(checkpoint, write_csv(tmp_path / "more.csv", rows, "text,label,speaker"))
    test_speaker_count = read_results(checkpoint)["data"]["clips"]["test"] / 12
    assert results["clips"] == 14 * test_speaker_count


def test_classifier_checkpoint_supports_recalibration(checkpoint, run_evaluate, tmp_path):
    results = {"model": "text-first", "base_model": None, "data": {"name": "the data of a classifier"}}
    results["weights_sha256"] = read_results(checkpoint)["weights_sha256"]
    (checkpoint / "results.json").write_text(json.dumps(results))  # Matches the output of `hf-msa start`.
    (checkpoint / "seen_clips.npy").unlink()
    expected_card = (checkpoint / "README.md").read_text()
    for row_count in (18, 27):
        main(["calibrate", str(checkpoint), "--data", write_csv(tmp_path / "a.csv", CSV_ROWS[-row_count:])])
        assert read_calibration(checkpoint)["text"]["clips"] == row_count
    assert (checkpoint / "README.md").read_text() == expected_card
    assert run_evaluate(checkpoint, write_csv(tmp_path / "b.csv", CSV_ROWS[:45]))["calibration"]["clips"] == 45


def test_released_fingerprints_exclude_training_clips_after_calibration(run_evaluate, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/formats-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    checkpoint = tmp_path / "calibrated"
    data = tmp_path / "regression-dataset"
    main(["calibrate", str(checkpoint), "--data", str(data)])
    assert "calibration" not in run_evaluate(checkpoint, str(data), "--split", "validation")
    flags = ["--data", data / "data/train.parquet", "--single_split", "test", "--feature_rows", "words"]
    assert "all labeled test clips" in run_expecting_error("evaluate", checkpoint, *flags)


def test_clips_in_unsupported_language_are_excluded_from_calibration(checkpoint, tmp_path):
    rows = [*CSV_ROWS[-18:], "Das Essen war kalt und die Bedienung unfreundlich,-2"]
    main(["calibrate", str(checkpoint), "--data", write_csv(tmp_path / "mixed.csv", rows)])
    assert read_calibration(checkpoint)["text"]["clips"] == 18
