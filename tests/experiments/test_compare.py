"""Tests for `hf-msa compare`, including training, saving and reloading each ablation."""

import json
import shutil
import subprocess
from statistics import mean, stdev

import numpy as np
import pytest
from factories import (
    build_flags,
    parametrize_representative_models,
    read_csv,
    read_results,
    run_expecting_error,
    train_model,
    write_dataset,
)

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.cli import main
from hf_msa.data.splits import benchmarks
from hf_msa.experiments import published_results
from hf_msa.metrics.bootstrap import compute_paired_intervals
from hf_msa.metrics.functional import compute_sentiment_metrics
from hf_msa.reporting.comparison import ComparisonRow, write_comparison


@parametrize_representative_models
def test_ablations_train_reload_and_have_distinct_metrics(name, encoder, dataset, tmp_path, capsys):
    main(["compare", "--variants", "--seeds", "1", *build_flags(name, encoder, dataset, tmp_path, num_train_epochs=1)])
    variants = published_results.load_published_results(name).variants
    maes = {row["run"]: float(row["mean"]) for row in read_csv(tmp_path / "comparison.csv") if row["metric"] == "mae"}
    assert list(maes) == ["full", "text-only", "shuffled", *variants]
    assert len(set(maes.values())) == len(maes)
    assert read_results(tmp_path / "text-only/seed-1")["modalities"] == ["text"]
    for variant, ablation in variants.items():
        run_directory = tmp_path / variant / "seed-1"
        config = load_checkpoint(str(run_directory))[0].config.to_dict()
        assert all(config[flag] == value for flag, value in ablation.flags.items() if "pretraining" not in flag)
        capsys.readouterr()
        main(["evaluate", str(run_directory), "--data", str(dataset), "--json"])
        assert json.loads(capsys.readouterr().out)["mae"] == pytest.approx(maes[variant], abs=1e-6)


def test_comparison_reuses_finished_runs_and_aggregates_metrics(encoder, dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(benchmarks.BENCHMARK_SPLIT_SIZES, "mosi", (44, 13, 11))
    command = ["compare", *build_flags("tmrn", encoder, dataset, tmp_path, num_train_epochs=1)]
    command += ["--controls", "text-only", "--seeds", "1"]
    main(command)
    initial_mtime_ns = (tmp_path / "full/seed-1/model.safetensors").stat().st_mtime_ns
    main([*command, "2"])
    assert (tmp_path / "full/seed-1/model.safetensors").stat().st_mtime_ns == initial_mtime_ns

    full_maes, text_only_maes = (
        [read_results(tmp_path / run / f"seed-{seed}")["test"]["mae"] for seed in (1, 2)]
        for run in ("full", "text-only")
    )
    full_row, text_only_row = (row for row in read_csv(tmp_path / "comparison.csv") if row["metric"] == "mae")
    actual = [
        float(cell) for cell in (full_row["mean"], full_row["std"], full_row["published"], text_only_row["difference"])
    ]
    assert actual == pytest.approx(
        [mean(full_maes), stdev(full_maes), 0.704, mean(text_only_maes) - mean(full_maes)], abs=1e-6
    )
    assert float(text_only_row["difference_low"]) <= actual[-1] <= float(text_only_row["difference_high"])
    markdown = (tmp_path / "comparison.md").read_text().replace("**", "")
    assert f"| full | {mean(full_maes):.3f} ± {stdev(full_maes):.3f} |" in markdown
    assert "full (published) & 0.704 & 0.784 & 48.7" in (tmp_path / "comparison.tex").read_text()


def test_text_only_comparison_skips_multimodal_ablation_and_rejects_invalid_flags(encoder, tmp_path, capsys):
    data = write_dataset(tmp_path / "text", features={}, aligned=False)
    flags = build_flags("tmrn", encoder, data, tmp_path / "out", max_steps=1)
    main(["compare", *flags, "--seeds", "1", "--variants", "without-tgsa"])
    assert "Skipping without-tgsa" in capsys.readouterr().err
    table = (tmp_path / "out/comparison.md").read_text()
    assert table.startswith("TMRN (text-only)")
    assert "published" not in table.lower()
    assert "did you mean 'without-tgsa'" in run_expecting_error("compare", *flags, "--variants", "without-tgas")
    assert "must not contain duplicates" in run_expecting_error("compare", *flags, "--seeds", "1", "1")
    assert "--seeds" in run_expecting_error("compare", *flags, "--seed", "1")


def test_ablation_identical_to_full_model_is_skipped(encoder, dataset, tmp_path, capsys):
    flags = build_flags("qmf", encoder, dataset, tmp_path, max_steps=1, average_pooling=True, modalities="text")
    main(["compare", *flags, "--seeds", "1", "--variants", "average-pooling", "global-mixture"])
    assert "Skipping average-pooling" in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"full", "global-mixture"}


def test_caption_is_escaped_in_markdown_and_latex(tmp_path):
    write_comparison(tmp_path, r"<b>a_b \input{x} 5%", [ComparisonRow("full", [{"mae": 1.0, "corr": None}], {})], "mae")
    assert (tmp_path / "comparison.md").read_text().startswith(r"\<b\>a\_b \\input{x} 5%")
    assert r"a\_b \textbackslash{}input\{x\} 5\%" in (tmp_path / "comparison.tex").read_text()


def test_best_values_are_bold_and_latex_table_has_a_label(tmp_path):
    rows = [ComparisonRow("a", [{"mae": 0.9, "corr": 0.7}], {}), ComparisonRow("b", [{"mae": 0.8, "corr": 0.6}], {})]
    write_comparison(tmp_path / "my table", "Two.", rows, "mae")
    assert "| a | 0.900 | **0.700** |" in (markdown := (tmp_path / "my table/comparison.md").read_text())
    assert "| b | **0.800** | 0.600 |" in markdown
    latex = (tmp_path / "my table/comparison.tex").read_text()
    assert r"b & \textbf{0.800} & 0.600" in latex and r"\label{tab:my-table-comparison}" in latex


def test_paired_interval_covers_the_variation_between_seeds():
    labels = np.zeros(20)
    baseline = [np.full(20, 1.0)] * 3
    candidate = [np.full(20, error) for error in (0.5, 1.0, 1.5)]  # Within a run, every video has the same error.
    [intervals] = compute_paired_intervals(
        [baseline, candidate], labels, list(map(str, range(20))), compute_sentiment_metrics
    )
    assert intervals["mae"] == pytest.approx((-0.5, 0.5))


@pytest.mark.parametrize("seed_count", [1, 2])
@pytest.mark.parametrize("intervals", [{}, {"mae": (-0.1, 0.1)}])
def test_caption_mentions_std_and_bootstrap_only_when_present(seed_count, intervals, tmp_path):
    runs = [{"mae": 1.0}] * seed_count
    write_comparison(tmp_path, "Two.", [ComparisonRow("a", runs, {}), ComparisonRow("b", runs, intervals)], "mae")
    for name in ("comparison.md", "comparison.tex"):
        content = (tmp_path / name).read_text()
        assert ("standard deviation" in content) == (seed_count > 1)
        assert ("bootstrap" in content) == bool(intervals)


def test_model_comparison_without_text_omits_failed_model(encoder, tmp_path):
    data = write_dataset(tmp_path / "frames", aligned=False)
    output_directory = tmp_path / "out"
    flags = build_flags("lmf", encoder, data, output_directory, max_steps=2, modalities="audio,vision", rank=2)[2:]
    message = run_expecting_error("compare", "--model", "lmf", "mfn", "lf-lstm", "--seeds", "1", "2", *flags)
    assert "omitted from the table: mfn: the data is not word-aligned" in message
    rows = {row["run"]: row for row in read_csv(output_directory / "comparison.csv") if row["metric"] == "mae"}
    maes = {
        name: mean(read_results(output_directory / name / f"seed-{seed}")["test"]["mae"] for seed in (1, 2))
        for name in rows
    }
    assert list(rows) == ["lmf", "lf-lstm"]
    assert read_results(output_directory / "lmf/seed-1")["recipe"]["rank"] == 2
    assert float(rows["lf-lstm"]["difference"]) == pytest.approx(maes["lf-lstm"] - maes["lmf"], abs=1e-6)
    assert (
        "| MAE difference vs. lmf | Parameters | Training time (s) |"
        in (output_directory / "comparison.md").read_text()
    )

    main(
        [
            "compare",
            str(output_directory / "lmf"),
            str(output_directory / "lf-lstm"),
            "--output_dir",
            str(tmp_path / "rebuilt"),
        ]
    )
    assert (tmp_path / "rebuilt/comparison.md").read_text() == (output_directory / "comparison.md").read_text()
    main(["compare", "--model", "lmf", "--seeds", "1", *flags, "--output_dir", str(tmp_path / "single_model")])
    assert "text-only" not in (tmp_path / "single_model/comparison.md").read_text()


def test_comparison_rejects_mismatched_test_clips_and_unfinished_runs(runs, encoder, dataset, tmp_path):
    train_model("lmf", encoder, dataset, tmp_path / "other", max_steps=1)
    assert "different clips" in run_expecting_error(
        "compare", runs["tmrn"], tmp_path / "other", "--output_dir", tmp_path
    )
    assert "not a finished run" in run_expecting_error("compare", runs["tmrn"], tmp_path)


def test_table_reports_training_time_of_lowest_seed(runs, tmp_path):
    for seed, seconds in ((9, 111), (10, 222)):
        run_directory = shutil.copytree(runs["qmf"], tmp_path / f"qmf/seed-{seed}")
        results = read_results(run_directory)
        results["recipe"]["seed"] = seed
        results["training_seconds"] = seconds
        (run_directory / "results.json").write_text(json.dumps(results))
    main(["compare", str(tmp_path / "qmf"), "--output_dir", str(tmp_path)])
    assert "| 111 |" in (tmp_path / "comparison.md").read_text()


def test_sweep_trains_each_value_and_writes_plot(encoder, dataset, tmp_path):
    flags = build_flags("tmrn", encoder, dataset, tmp_path, max_steps=1)
    main(["compare", *flags, "--seeds", "1", "--sweep", "num_layers", "1", "3"])
    for num_layers in (1, 3):
        assert read_results(tmp_path / f"num_layers-{num_layers}/seed-1")["recipe"]["num_layers"] == num_layers
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")
def test_latex_table_compiles(tmp_path):
    scores = [{"mae": 1.0, "corr": 0.5}, {"mae": 1.2, "corr": 0.4}]
    rows = [
        ComparisonRow("a_b & 5%", scores, {}, {"mae": 0.9}),
        ComparisonRow("[x] #1", scores, {"mae": (-0.1, 0.1)}, parameters=10**6),
    ]
    write_comparison(tmp_path, "~ $ ^ {", rows, "mae")
    (tmp_path / "a.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{comparison}\end{document}"
    )
    assert subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True).returncode == 0
