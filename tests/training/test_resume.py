"""Tests that rerunning an interrupted run produces the weights of an uninterrupted run."""

import errno
import signal
import subprocess
import sys
from functools import cache

import pytest
import torch
from factories import (
    build_flags,
    load_weights,
    parametrize_representative_models,
    read_results,
    run_expecting_error,
    train_model,
)
from filelock import FileLock

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.cli import main
from hf_msa.training import run
from hf_msa.training.trainer.trainer import MSATrainer

# An epoch has 6 steps, so save_steps=4 also saves checkpoints within epochs.
SCHEDULE_SETTINGS = {"num_train_epochs": 3, "per_device_train_batch_size": 8, "save_strategy": "steps", "save_steps": 4}
SIGKILL_DURING_SAVE_SCRIPT = """
import os, signal, sys, torch
from hf_msa.cli import main

def save_and_kill(content, path, original_save=torch.save):
    original_save(content, path)
    if str(path).endswith(os.path.join("checkpoint-12", "optimizer.pt")):
        os.truncate(path, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

torch.save = save_and_kill
main(["train", *sys.argv[1:]])
"""


@pytest.fixture(scope="module")
def get_uninterrupted_run(encoder, dataset, tmp_path_factory):
    """Returns a function that trains once per model and settings, and returns the run directory."""

    @cache
    def train_uninterrupted(name, **settings):
        run_directory = tmp_path_factory.mktemp("uninterrupted")
        train_model(name, encoder, dataset, run_directory, **settings)
        return run_directory

    return train_uninterrupted


@pytest.fixture
def assert_resumes(encoder, dataset, get_uninterrupted_run, capsys):
    def assert_resume_matches(name, run_directory, from_step, schedule=SCHEDULE_SETTINGS):
        resumed = train_model(name, encoder, dataset, run_directory, **schedule)
        assert f"Resuming from {run_directory}/checkpoint-{from_step}\n" in capsys.readouterr().out
        uninterrupted_directory = get_uninterrupted_run(name, **schedule)
        uninterrupted = read_results(uninterrupted_directory)
        assert uninterrupted.pop("training_seconds") > 0  # a resumed run does not report training_seconds
        assert resumed == uninterrupted
        torch.testing.assert_close(load_weights(run_directory), load_weights(uninterrupted_directory), atol=0, rtol=0)

    return assert_resume_matches


@pytest.fixture
def interrupt_run(encoder, dataset, tmp_path):
    def interrupt_at_step(name, step, method="training_step", error=KeyboardInterrupt, **overrides):
        original_method = getattr(MSATrainer, method)

        def raise_at_step(trainer, *args, **kwargs):
            if trainer.state.global_step == step:
                raise error
            return original_method(trainer, *args, **kwargs)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(MSATrainer, method, raise_at_step)
            train_model(name, encoder, dataset, tmp_path / "run", **SCHEDULE_SETTINGS, **overrides)
        return tmp_path / "run"

    return interrupt_at_step


def test_run_resumes_after_sigkill_during_save(encoder, dataset, tmp_path, assert_resumes):
    command = [
        sys.executable,
        "-c",
        SIGKILL_DURING_SAVE_SCRIPT,
        *build_flags("tmrn", encoder, dataset, tmp_path / "run", **SCHEDULE_SETTINGS),
    ]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert_resumes("tmrn", tmp_path / "run", 8)


@parametrize_representative_models
def test_run_resumes_after_keyboard_interrupt(name, interrupt_run, assert_resumes):
    run_directory = interrupt_run(name, 13)
    assert len(list(run_directory.glob("checkpoint-*"))) == 2
    assert load_checkpoint(str(run_directory / "checkpoint-12"))[0].config.model_type == name
    assert_resumes(name, run_directory, 12)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), RuntimeError("file write failed")])
def test_run_resumes_after_disk_full_error(interrupt_run, assert_resumes, error):
    assert_resumes("tmrn", interrupt_run("tmrn", 8, "_save_optimizer_and_scheduler", error), 6)


@pytest.mark.parametrize("corrupt_file", ["rng_state.pth", "model.safetensors"])
def test_resume_skips_corrupt_checkpoint(interrupt_run, assert_resumes, corrupt_file):
    run_directory = interrupt_run("tmrn", 9)
    (run_directory / "checkpoint-8" / corrupt_file).write_bytes(b"")
    assert_resumes("tmrn", run_directory, 6)


@pytest.mark.parametrize(
    ("name", "overrides"), [("tmrn", {"average_decay": 0.9}), ("qmf", {"phase_pretraining_epochs": 1})]
)
def test_run_resumes_with_ema_or_pretraining(interrupt_run, assert_resumes, name, overrides):
    assert_resumes(name, interrupt_run(name, 13, **overrides), 12, SCHEDULE_SETTINGS | overrides)


def test_resume_after_early_stopping_does_not_train(encoder, dataset, tmp_path, assert_resumes):
    schedule = {"num_train_epochs": 40, "learning_rate": 0.03, "early_stopping_patience": 1}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(run, "build_model_card", None)
        train_model("tmrn", encoder, dataset, tmp_path / "run", **schedule)
    last_step = max(int(path.name.split("-")[1]) for path in (tmp_path / "run").glob("checkpoint-*"))
    assert_resumes("tmrn", tmp_path / "run", last_step, schedule)
    assert len(read_results(tmp_path / "run")["validation_mae_by_step"]) < 40


def test_incomplete_run_rejects_changed_settings_and_concurrent_run(encoder, dataset, interrupt_run):
    run_directory = interrupt_run("tmrn", 5)
    assert "different settings" in run_expecting_error(
        "train", *build_flags("tmrn", encoder, dataset, run_directory, **SCHEDULE_SETTINGS, seed=1)
    )
    with FileLock(run_directory / ".lock"):
        assert "locked by another run" in run_expecting_error(
            "train", *build_flags("tmrn", encoder, dataset, run_directory, **SCHEDULE_SETTINGS)
        )
    assert (run_directory / "checkpoint-4/optimizer.pt").exists()


def test_resume_rejects_different_split_seed(encoder, tmp_path):
    rows = "".join(f"good {index},2\nawful {index},-2\n" for index in range(20))
    (tmp_path / "clips.csv").write_text("text,label\n" + rows)
    for seed in "01":
        main(["prepare", str(tmp_path / "clips.csv"), str(tmp_path / seed), "--split_seed", seed])
    train_model("qmf", encoder, tmp_path / "0", tmp_path / "run")
    flags = build_flags("qmf", encoder, tmp_path / "1", tmp_path / "run", num_train_epochs=2)
    assert "data checksum was" in run_expecting_error("train", *flags)
