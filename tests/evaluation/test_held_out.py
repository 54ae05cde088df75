"""Tests that test metrics exclude clips that overlap a checkpoint's training data."""

import json
import shutil

import numpy as np
import pytest
from factories import build_flags, load_pipeline, read_csv, read_results, run_expecting_error, train_model
from review_tables import CSV_ROWS, write_csv

from hf_msa.cli import main


def parse_label(row):
    return float(row.split(",")[1])


def read_split_indices(run_directory, split):
    """Returns the zero-based indices of the table rows that the run assigned to `split`."""
    return {int(row["id"]) - 1 for row in read_csv(run_directory / "predictions.csv") if row["split"] == split}


@pytest.fixture(scope="module")
def checkpoint(encoder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("held-out")
    train_model("tmrn", encoder, write_csv(directory / "reviews.csv", CSV_ROWS[:200]), directory / "run", max_steps=2)
    return directory / "run"


@pytest.fixture
def run_evaluate(capsys):
    def run_command(checkpoint, data, *flags):
        capsys.readouterr()
        main(["evaluate", str(checkpoint), "--data", str(data), "--json", *flags])
        return json.loads(capsys.readouterr().out)

    return run_command


@pytest.mark.parametrize("flags", [[], ["--single_split", "test"], ["--split", "test"]])
def test_reordered_table_reproduces_test_split_of_run(checkpoint, flags, run_evaluate, tmp_path):
    metrics = run_evaluate(checkpoint, write_csv(tmp_path / "sorted.csv", sorted(CSV_ROWS[:200])), *flags)
    results = read_results(checkpoint)
    assert metrics["clips"] == results["data"]["clips"]["test"]
    assert metrics["mae"] == pytest.approx(results["test"]["mae"])


def test_non_overlapping_table_is_evaluated_on_all_rows(checkpoint, run_evaluate, tmp_path):
    metrics = run_evaluate(checkpoint, write_csv(tmp_path / "new.csv", CSV_ROWS[200:]))
    assert (metrics["clips"], metrics["trained_on"]) == (70, 0)


def test_training_rows_with_different_ids_are_excluded_or_rejected(checkpoint, run_evaluate, tmp_path):
    test_indices = read_split_indices(checkpoint, "test")
    leaked_indices = [index for index in range(200) if index not in test_indices][:30]
    leaked_rows = [f"v{index},{CSV_ROWS[index].upper()},test" for index in leaked_indices]
    header = "video_id,text,label,split"
    message = run_expecting_error("evaluate", checkpoint, "--data", write_csv(tmp_path / "a.csv", leaked_rows, header))
    assert "all labeled test clips" in message
    metrics = run_evaluate(checkpoint, write_csv(tmp_path / "b.csv", [*leaked_rows, f"w,{CSV_ROWS[-1]},test"], header))
    assert (metrics["clips"], metrics["trained_on"]) == (1, 30)


def test_checkpoint_without_fingerprints_accepts_only_original_split(checkpoint, encoder, run_evaluate, tmp_path):
    copy = shutil.copytree(checkpoint, tmp_path / "download", ignore=shutil.ignore_patterns("seen_clips.npy"))
    table = write_csv(tmp_path / "reviews.csv", sorted(CSV_ROWS[:200]))
    results = read_results(checkpoint)
    assert run_evaluate(copy, table)["mae"] == pytest.approx(results["test"]["mae"])
    for flags in (["--split_seed", 1], ["--single_split", "test"]):
        assert "is split differently" in run_expecting_error("evaluate", copy, "--data", table, *flags)
    subset_metrics = run_evaluate(copy, write_csv(tmp_path / "other.csv", CSV_ROWS[1:200]))
    assert results["data"]["clips"]["test"] - subset_metrics["clips"] in (0, 1)

    del results["data"]["split_seed"]  # Releases that split by row index did not store `split_seed`.
    (copy / "results.json").write_text(json.dumps(results))
    assert "is split differently" in run_expecting_error("evaluate", copy, "--data", table)
    assert "test" not in train_model("tmrn", encoder, table, tmp_path / "fine-tuned", init_from=copy, max_steps=1)
    assert "is split differently" in run_expecting_error("evaluate", tmp_path / "fine-tuned", "--data", table)


def test_save_pretrained_preserves_provenance(checkpoint, run_evaluate, tmp_path):
    copy = tmp_path / "copy"
    load_pipeline(str(checkpoint)).save_pretrained(copy)
    table = write_csv(tmp_path / "t.csv", CSV_ROWS[1:])
    assert run_evaluate(copy, table) == run_evaluate(checkpoint, table)
    assert read_results(copy) == read_results(checkpoint)


def test_leakage_check_detects_renamed_videos(encoder, run_evaluate, tmp_path):
    tables = {}
    for prefix in ("a", "b"):
        rows = [f"{prefix}{index},{row}" for index, row in enumerate(CSV_ROWS)]
        tables[prefix] = write_csv(tmp_path / f"{prefix}.csv", rows, "video,text,label")
    results = train_model("tmrn", encoder, tables["a"], tmp_path / "run", max_steps=1)
    assert run_evaluate(tmp_path / "run", tables["b"])["clips"] == results["data"]["clips"]["test"]


@pytest.mark.parametrize("class_count", [2, 3])
def test_integer_class_labels_require_label_range_for_regression_model(checkpoint, class_count, encoder, tmp_path):
    table = write_csv(tmp_path / "t.csv", [f"film {index},{index % class_count}" for index in range(30)])
    assert "--label_range" in run_expecting_error("evaluate", checkpoint, "--data", table)
    flags = build_flags("tmrn", encoder, table, tmp_path / "run", init_from=checkpoint)
    assert "--label_range" in run_expecting_error("train", *flags)


def test_run_metrics_exclude_train_split_and_initial_checkpoint_data(checkpoint, encoder, tmp_path):
    test_indices = read_split_indices(checkpoint, "test")
    leaked_row = next(CSV_ROWS[index] for index in range(200) if index not in test_indices)
    splits = {
        "train": CSV_ROWS[200:230],
        "validation": CSV_ROWS[230:240],
        "test": [leaked_row, CSV_ROWS[200], *CSV_ROWS[240:243]],
    }
    rows = [f"{row},{split}" for split, split_rows in splits.items() for row in split_rows]
    table = write_csv(tmp_path / "t.csv", rows, "text,label,split")
    results = train_model("tmrn", encoder, table, tmp_path / "run", init_from=checkpoint, max_steps=1)

    predictions = read_csv(tmp_path / "run/predictions.csv")[-5:]
    assert results["data"]["trained_on"] == 2
    assert [bool(row["label"]) for row in predictions] == [False, False, True, True, True]
    errors = [abs(float(row["label"]) - float(row["prediction"])) for row in predictions[2:]]
    assert results["test"]["mae"] == pytest.approx(np.mean(errors))
    assert "exclude 2 clips" in (tmp_path / "run/README.md").read_text()


def test_identical_text_in_different_videos_is_not_leakage(encoder, tmp_path):
    rows = [f"{split},{row},{split}" for split in ("train", "validation", "test") for row in CSV_ROWS[:9]]
    table = write_csv(tmp_path / "t.csv", rows, "video_id,text,label,split")
    assert train_model("tmrn", encoder, table, tmp_path / "run", max_steps=1)["data"]["trained_on"] == 0


def test_training_derives_validation_split_and_accepts_unlabeled_test_split(encoder, tmp_path):
    rows = [f"{row},train" for row in CSV_ROWS[:40] * 2] + ["nice plot,,test", ",,test"]
    table = write_csv(tmp_path / "t.csv", rows, "text,label,split")
    results = train_model("tmrn", encoder, table, tmp_path / "run", max_steps=1)
    predictions = read_csv(tmp_path / "run/predictions.csv")
    validation_ids = sorted(int(row["id"]) for row in predictions if row["split"] == "validation")
    validation_count = len(validation_ids)
    assert 0 < validation_count < 24
    # Each row and its duplicate, 40 rows later, are assigned to the same split.
    midpoint = validation_count // 2
    assert [row_id + 40 for row_id in validation_ids[:midpoint]] == validation_ids[midpoint:]
    assert results["data"]["clips"] == {"train": 80 - validation_count, "validation": validation_count, "test": 2}
    assert "test" not in results
    assert [bool(row["prediction"]) for row in predictions[-2:]] == [True, False]
    assert "has no labels" in run_expecting_error("evaluate", tmp_path / "run", "--data", table)


def test_fine_tuning_inherits_label_range_and_rejects_ambiguous_range(checkpoint, encoder, run_evaluate, tmp_path):
    positive_table = write_csv(tmp_path / "p.csv", [row for row in CSV_ROWS[200:] if parse_label(row) > 0])
    flags = build_flags("tmrn", encoder, positive_table, tmp_path / "a")
    assert "--label_range LOW HIGH" in run_expecting_error("train", *flags)
    assert "--label_range LOW HIGH" in run_expecting_error("evaluate", checkpoint, "--data", positive_table)
    assert run_evaluate(checkpoint, positive_table, "--label_range", "-3", "3")["clips"] > 20

    interior_table = write_csv(tmp_path / "i.csv", [row for row in CSV_ROWS[200:] if abs(parse_label(row)) < 3])
    cases = [("b", interior_table, {}, [-3, 3]), ("c", positive_table, {"label_range": [0, 4]}, [0, 4])]
    for name, table, options, expected_range in cases:
        results = train_model("tmrn", encoder, table, tmp_path / name, init_from=checkpoint, max_steps=1, **options)
        assert results["data"]["label_range"] == expected_range

    rating_table = write_csv(tmp_path / "s.csv", [f"film {index},{2 + index % 4}" for index in range(40)])
    flags = build_flags("tmrn", encoder, rating_table, tmp_path / "d", init_from=checkpoint)
    assert "scale of -3 to 3" in run_expecting_error("train", *flags)
    assert "may be scores or class ids" in run_expecting_error("train", "--data", rating_table)
    results = train_model("tmrn", encoder, rating_table, tmp_path / "e", max_steps=1, task="regression")
    assert results["data"]["label_range"] == [1, 5]
