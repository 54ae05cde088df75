"""Tests for parallel training of seeds in `hf-msa compare`."""

import shutil
import sys

import psutil
import pytest
import torch
from factories import build_flags, read_results

from hf_msa.cli import main
from hf_msa.data.loading import load_corpus
from hf_msa.distributed import local_workers
from hf_msa.training.config.parsing import parse_settings


@pytest.fixture
def comparison_runner(encoder, dataset, tmp_path, monkeypatch):
    def run_comparison(directory_name, parallel_runs):
        plan = local_workers.WorkerPlan(parallel_runs, 1)
        monkeypatch.setattr("hf_msa.experiments.run_groups.plan_workers", lambda *_: plan)
        # Use a corpus that differs from --data, to detect a worker that reloads the source instead of receiving it.
        monkeypatch.setattr("hf_msa.experiments.compare.load_test_corpus", lambda _: load_corpus("sample"))
        output_directory = tmp_path / directory_name
        flags = build_flags("qmf", encoder, dataset, output_directory, max_steps=2, modalities="text")
        main(["compare", *flags, "--seeds", "1", "2", "3"])
        return [read_results(output_directory / f"full/seed-{seed}")["weights_sha256"] for seed in (1, 2, 3)]

    return run_comparison


def test_worker_weights_match_in_process_retry_after_worker_failure(comparison_runner, capsys, monkeypatch):
    parallel_checksums = comparison_runner("parallel", 2)
    stdout = capsys.readouterr().out
    assert "seed-3: run is already complete" in stdout
    assert "seed 2, in parallel with seed 3" in stdout
    assert stdout.count("Training QMF") == 2
    assert len(set(parallel_checksums)) == 3

    monkeypatch.setattr(local_workers, "WORKER_COMMAND", [sys.executable, "-c", "raise SystemExit(1)"])
    assert comparison_runner("retried", 2) == parallel_checksums
    assert capsys.readouterr().out.count("Training QMF") == 3


def test_resumed_comparison_trains_first_pending_seed_without_workers(comparison_runner, tmp_path, capsys):
    expected_checksums = comparison_runner("resumed", 1)
    for seed in (2, 3):
        shutil.rmtree(tmp_path / f"resumed/full/seed-{seed}")
    assert comparison_runner("resumed", 2) == expected_checksums
    assert "in parallel with" not in capsys.readouterr().out


def test_keyboard_interrupt_terminates_workers_and_restores_thread_count(tmp_path):
    initial_thread_count = torch.get_num_threads()
    initial_children = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt), local_workers.train_in_workers([["--output_dir", str(tmp_path)]], None, 3):
        [worker] = set(psutil.Process().children()) - initial_children
        assert torch.get_num_threads() == 3
        raise KeyboardInterrupt
    assert not worker.is_running()
    assert not any(tmp_path.iterdir())
    assert torch.get_num_threads() == initial_thread_count


@pytest.mark.parametrize(
    ("model", "parameter_count", "training_seconds", "memory_limit", "expected_plan"),
    [
        ("qmf", 1e6, 60, "max", (3, 2)),
        ("lmf", 1e8, 60, "max", (3, 2)),  # LMF freezes its text encoder, so it counts as a small model.
        ("tmrn", 1e8, 60, "max", (1, 6)),
        ("qmf", 1e6, 2, "max", (1, 2)),
        ("qmf", 1e6, 60, "1000000", (1, 2)),
    ],
)
def test_worker_plan_depends_on_model_size_duration_and_memory(
    model, parameter_count, training_seconds, memory_limit, expected_plan, tmp_path, monkeypatch
):
    (tmp_path / "memory.max").write_text(memory_limit)
    monkeypatch.setattr(local_workers, "CGROUP_MEMORY_LIMIT_FILES", [tmp_path / "memory.max"])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    virtual_memory = psutil.virtual_memory()._replace(available=1 << 40)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: virtual_memory)
    settings = parse_settings(["--model", model, "--data", str(tmp_path), "--use_cpu"])
    results = {"parameters": parameter_count, "training_seconds": training_seconds}
    assert local_workers.plan_workers(settings, results, 3) == expected_plan
