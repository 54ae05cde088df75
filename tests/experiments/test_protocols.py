"""Tests for cross-validation, cross-corpus tables, robustness tables and trackers in `compare`."""

import importlib.util
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from statistics import mean

import numpy as np
import pytest
from emotion_tables import make_rows, write_rows
from factories import build_flags, read_csv, read_results, run_expecting_error
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_msa
from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.data.splits.folds import split_groups


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(0, 15), min_size=1, max_size=60), st.integers(2, 6), st.integers(0, 99))
def test_no_group_is_in_two_folds_or_two_splits(groups, fold_count, seed):
    groups = np.array(groups)
    try:
        folds = [split_groups(groups, fold_count, fold, seed) for fold in range(1, fold_count + 1)]
    except InputError:
        # Every fold needs a group, and its other folds need two. With 3 or more folds, the first implies the second.
        assert len(set(groups)) < fold_count or fold_count == 2
        return
    for splits in folds:
        assert all(map(len, splits)) and sorted(np.concatenate(splits)) == list(range(len(groups)))
        assert sum(len(set(groups[indices])) for indices in splits) == len(set(groups))
    assert sorted(np.concatenate([test for _, _, test in folds])) == list(range(len(groups)))
    assert sum(len(set(groups[test])) for _, _, test in folds) == len(set(groups))


def test_cross_validation_pools_every_clip_once_and_resumes(encoder, tmp_path):
    table = write_rows(tmp_path / "t.jsonl", make_rows())
    other_rows = [
        row | {"emotion": {"anger": "Angry", "sad": "calm"}.get(row["emotion"], "joy")} for row in make_rows(seed=1)
    ]
    output = tmp_path / "out"
    flags = {"model": "ef-lstm", "text_encoder": encoder, "data": table, "label_column": "emotion", "align": "uniform"}
    flags |= {"max_steps": 2, "bf16": False, "output_dir": output, "seeds": 1, "controls": "none", "folds": 3}
    flags |= {"group_column": "speaker", "test_data": write_rows(tmp_path / "other.jsonl", other_rows)}
    [metrics] = hf_msa.compare(**flags)["full"]

    rows_by_fold = [read_csv(output / f"full/fold-{fold}/seed-1/predictions.csv") for fold in (1, 2, 3)]
    test_rows = [row for rows in rows_by_fold for row in rows if row["split"] == "test"]
    assert len({row["id"] for row in test_rows}) == len(test_rows) == 48
    assert metrics["accuracy"] == pytest.approx(mean(row["prediction"] == row["label"] for row in test_rows))
    assert "3-fold cross-validation by speaker" in (markdown := (output / "comparison.md").read_text())

    other_test_rows = [row for row in rows_by_fold[0] if row["split"] == "test:other.jsonl"]
    assert sorted(row["label"] for row in other_test_rows) == ["anger", "anger", "happy", "happy"]
    accuracy = mean(row["prediction"] == row["label"] for row in other_test_rows)
    assert read_results(output / "full/fold-1/seed-1")["test_data"]["other.jsonl"]["accuracy"] == pytest.approx(
        accuracy
    )
    assert "on other.jsonl, trained on t.jsonl" in (output / "test-data-1.md").read_text()

    main(["compare", str(output / "full"), "--output_dir", str(tmp_path / "rebuilt")])
    assert (tmp_path / "rebuilt/comparison.md").read_text() == markdown
    shutil.rmtree(output / "full/fold-2")
    assert "has 2 of 3 folds" in run_expecting_error("compare", output / "full", "--output_dir", tmp_path / "rebuilt")
    mtime_ns = (output / "full/fold-1/seed-1/model.safetensors").stat().st_mtime_ns
    assert hf_msa.compare(**flags)["full"] == [metrics]
    assert (output / "full/fold-1/seed-1/model.safetensors").stat().st_mtime_ns == mtime_ns


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--folds 3", "use `hf-msa compare`"),
        ("--group_column sex", "require --folds"),
        ("--folds 3 --fold 1 --group_column sex", "2 groups are too few"),
        ("--folds 3 --fold 1 --group_column age", "no column 'age'"),
        ("--missing_protocol modalities --missing_rate 0.9", "between 0 and 0.7"),
    ],
)
def test_invalid_protocol_is_rejected(flags, expected, encoder, tmp_path):
    table = write_rows(tmp_path / "t.jsonl", make_rows())
    argv = build_flags("tmrn", encoder, table, tmp_path / "out", label_column="emotion")
    assert expected in run_expecting_error("train", *argv, *flags.split())


@pytest.mark.parametrize(("protocol", "models"), [("erasure", ["lnln", "lf-lstm"]), ("modalities", ["lf-lstm"])])
def test_robustness_table_has_each_model_and_rate(protocol, models, encoder, dataset, tmp_path):
    flags = build_flags("lf-lstm", encoder, dataset, tmp_path, max_steps=2, missing_protocol=protocol)[2:]
    main(["compare", *flags, "--model", *models, "--controls", "none", "--seeds", "1", "--missing_rates", "0", "0.5"])
    maes = {
        (row["run"], row["missing_rate"]): float(row["mean"])
        for row in read_csv(tmp_path / "robustness.csv")
        if row["metric"] == "mae"
    }
    for name in models if protocol == "erasure" else ["full"]:
        results = read_results(tmp_path / name / "seed-1")
        assert results["recipe"].get("missing_protocol") == ("erasure" if protocol == "erasure" else None)
        assert maes[name, "0"] == pytest.approx(results["test"]["mae"], abs=1e-5) != maes[name, "0.5"]
        assert maes[name, "mean"] == pytest.approx((maes[name, "0"] + maes[name, "0.5"]) / 2)
    if protocol == "modalities":
        recipe = read_results(tmp_path / "full/rate-0.5/seed-1")["recipe"]
        assert (recipe["missing_protocol"], recipe["init_from"]) == ("modalities", "seed-1")
    assert "| Run | 0 | 0.5 | mean |" in (tmp_path / "robustness.md").read_text()
    assert (tmp_path / "robustness.png").read_bytes().startswith(b"\x89PNG")


def test_each_tracker_has_one_run_per_row_and_fold_with_test_metrics(encoder, tmp_path):
    for name in ("tensorboard", "trackio", "wandb"):
        if not importlib.util.find_spec(name):
            pytest.skip(f"requires {name}")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    # The trackers read their directories at import time, and start threads, so they get their own process.
    environment = dict.fromkeys(("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"), str(tmp_path))
    environment |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "TRACKIO_DIR": str(tmp_path / "trackio")}
    table = write_rows(tmp_path / "t.jsonl", make_rows())
    flags = build_flags("tmrn", encoder, table, tmp_path / "out", label_column="arousal", max_steps=1, folds=2)
    flags += ["--report_to", "tensorboard", "trackio", "wandb", "--seeds", "1", "--controls", "text-only"]
    script = "import sys; from hf_msa.cli import main; main(sys.argv[1:])"
    subprocess.run([sys.executable, "-c", script, "compare", *flags], env=os.environ | environment, check=True)

    names = [f"out/{row}/fold-{fold}/seed-1" for row in ("full", "text-only") for fold in (1, 2)]
    expected_maes = {name: pytest.approx(read_results(tmp_path / name)["test"]["mae"]) for name in names}
    tensorboard_runs = {path.parent for path in tmp_path.rglob("events.out.tfevents.*")}
    assert expected_maes == {
        str(path.parent.relative_to(tmp_path)): EventAccumulator(str(path)).Reload().Scalars("test/mae")[0].value
        for path in tensorboard_runs
    }
    wandb_logs = [path.read_bytes() for path in tmp_path.glob("wandb/offline-run-*/*.wandb")]
    assert sorted([name for name in names if name.encode() in log] for log in wandb_logs) == [[name] for name in names]
    assert all(b"test/mae" in log for log in wandb_logs)
    with closing(sqlite3.connect(tmp_path / "trackio/huggingface.db")) as database:
        records = database.execute("SELECT run_id, run_name, metrics FROM metrics").fetchall()
    assert len({run_id for run_id, _, _ in records}) == len(names)
    assert expected_maes == {
        name: json.loads(log)["test/mae"] for _, name, log in records if "test/mae" in json.loads(log)
    }
