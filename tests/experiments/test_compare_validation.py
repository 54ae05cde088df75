"""Tests for input validation, table preservation and run labeling in `hf-msa compare`."""

import json
import shutil

import pytest
from factories import build_flags, read_results, run_expecting_error

from hf_msa.cli import main


@pytest.fixture
def compare_flags(encoder, dataset, tmp_path):
    return ["--seeds", "1", *build_flags("lmf", encoder, dataset, tmp_path / "out", max_steps=1)[2:]]


def read_tables(directory):
    return {path.name: path.read_bytes() for path in directory.glob("comparison.*")}


def copy_run(source, destination, seed, **overrides):
    shutil.copytree(source, destination)
    results = read_results(destination)
    results["modalities"] = overrides.pop("modalities", results["modalities"])
    results["recipe"] |= {"seed": seed, **overrides}
    (destination / "results.json").write_text(json.dumps(results))


def test_existing_table_is_preserved_when_rows_fail(compare_flags, tmp_path):
    main(["compare", "--model", "lmf", "lf-lstm", *compare_flags])
    tables = read_tables(tmp_path / "out")
    assert len(tables) == 3

    message = run_expecting_error(
        "compare", "--model", "lmf", "lf-lstm", "ef-lstm", *compare_flags, "--learning_rate", "0.5"
    )
    assert "different settings" in message
    assert not (tmp_path / "out/ef-lstm").exists()
    assert read_tables(tmp_path / "out") == tables

    (tmp_path / "out/lmf/seed-1/predictions.csv").write_text("corrupt\nfile\n")
    assert "is unchanged" in run_expecting_error("compare", "--model", "lmf", "lf-lstm", *compare_flags)
    assert read_tables(tmp_path / "out") == tables


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [("max_tokens 16 1", "max_tokens must be"), ("modalities text smell", "smell"), ("metrics mosi sims", "sims")],
)
def test_sweep_with_invalid_value_fails_before_training(sweep, expected, compare_flags, tmp_path):
    assert expected in run_expecting_error("compare", "--model", "lmf", *compare_flags, "--sweep", *sweep.split())
    assert not (tmp_path / "out").exists()


def test_sweep_over_test_sets_fails_before_training(encoder, tmp_path):
    rows = [f"video{index},the film was good {index},{index % 7 - 3}" for index in range(80)]
    table = tmp_path / "table.csv"
    table.write_text("\n".join(["video_id,text,label", *rows]))
    flags = build_flags("lmf", encoder, table, tmp_path / "out", max_steps=1)
    assert "differ in test clips" in run_expecting_error(
        "compare", *flags, "--seeds", "1", "--sweep", "split_seed", "1", "2"
    )
    assert not (tmp_path / "out").exists()


def test_caption_lists_seeds_and_modalities_per_row(runs, tmp_path):
    for seed in (1, 2):
        copy_run(runs["qmf"], tmp_path / f"a/seed-{seed}", seed)
    copy_run(runs["qmf"], tmp_path / "b/seed-7", 7, modalities=["text"])
    main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--output_dir", str(tmp_path)])
    caption = (tmp_path / "comparison.md").read_text().splitlines()[0]
    assert "(text, audio, vision; text-only for b)" in caption
    assert "with seeds 1, 2; seed 7 for b." in caption


@pytest.mark.parametrize(("seed", "overrides", "expected"), [(1, {}, "same seed"), (2, {"dropout": 0.7}, "dropout")])
def test_row_rejects_duplicate_seeds_and_differing_recipes(seed, overrides, expected, runs, tmp_path):
    copy_run(runs["qmf"], tmp_path / "row/seed-1", 1)
    copy_run(runs["qmf"], tmp_path / "row/seed-2", seed, **overrides)
    assert expected in run_expecting_error("compare", tmp_path / "row", "--output_dir", tmp_path)


def test_table_marks_rows_with_different_training_settings(encoder, dataset, tmp_path):
    flags = build_flags("lmf", encoder, dataset, tmp_path, max_steps=1)
    main(["compare", *flags, "--seeds", "1", "--sweep", "freeze_text_encoder", "true", "false"])
    markdown = (tmp_path / "comparison.md").read_text()
    assert "| text: frozen |" in markdown and "| text: fine-tuned |" in markdown
    assert markdown.endswith("| freeze\\_text\\_encoder | True | False |\n")
