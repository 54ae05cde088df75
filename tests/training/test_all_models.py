"""Tests training, resuming, DDP and loading without hf_msa across the built-in models."""

import json
import shutil

import pytest
import torch
from backbone_factories import write_waveform_inputs
from distributed import launch_two_processes
from factories import (
    MODELS,
    REPRESENTATIVE_MODELS,
    SMALL_MODEL_SETTINGS,
    get_deterministic_settings,
    get_fast_settings,
    load_weights,
    read_csv,
    read_results,
    train_model,
    write_dataset,
)
from remote_code import assert_reproduces_without_package
from transformers import BertModel

from hf_msa.testing import write_tiny_encoder
from hf_msa.training.trainer.trainer import MSATrainer

# The representative models have more detailed tests in other modules.
REMAINING_MODELS = [name for name in MODELS if name not in REPRESENTATIVE_MODELS]
MODELS_WITH_BATCH_LOSSES = ("dlf", "misa", "mmim")  # their losses depend on how a batch is sharded across processes
DDP_TRAINING_SCRIPT = """
import json, sys, hf_msa, torch
for flags in json.loads(sys.argv[1]):
    hf_msa.train(**flags)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_models_fit_sample_and_reload_without_package(encoder, tmp_path):
    for name in REMAINING_MODELS:
        results = train_model(name, encoder, "sample", tmp_path / name, **get_fast_settings(name))
        assert results["test"]["corr"] > 0.5, name
    waveform_flags = write_waveform_inputs(tmp_path / "pitch")
    train_model("mmml", encoder, output_directory=tmp_path / "waveforms", num_train_epochs=1, **waveform_flags)
    shutil.rmtree(waveform_flags["audio_encoder"])
    test_rows = [row for row in read_csv(tmp_path / "pitch/label.csv") if row["split"] == "test"]
    media_clips = [{"text": row["text"], "media": f"pitch/{row['media']}"} for row in test_rows]
    (tmp_path / "media_clips.json").write_text(json.dumps(media_clips))
    checkpoints = {str(tmp_path / name): tmp_path / name for name in (*REMAINING_MODELS, "waveforms")}
    assert_reproduces_without_package(checkpoints, tmp_path, pipeline_only=list(checkpoints)[:-1], HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("name", ["self-mm", "mmim", "mfn"])
def test_resume_restores_sample_state_and_cached_text_states(name, encoder, dataset, tmp_path, monkeypatch):
    schedule = {"num_train_epochs": 4, "per_device_train_batch_size": 16}
    original_step = MSATrainer.training_step

    def interrupt_training_step(trainer, *args):
        if trainer.state.global_step == 10:
            raise KeyboardInterrupt
        return original_step(trainer, *args)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(MSATrainer, "training_step", interrupt_training_step)
        train_model(name, encoder, dataset, tmp_path / "resumed", **schedule)
    assert (tmp_path / "resumed/checkpoint-9/clip_state.safetensors").exists() == (name != "mfn")
    resumed, uninterrupted = (
        train_model(name, encoder, dataset, tmp_path / run, **schedule) for run in ("resumed", "uninterrupted")
    )
    assert resumed["validation_mae_by_step"] == uninterrupted["validation_mae_by_step"]
    assert resumed["own_losses"] == uninterrupted["own_losses"] and all(uninterrupted["own_losses"].values())
    assert not list((tmp_path / "uninterrupted").rglob("clip_state*"))


def test_ddp_matches_single_process_for_remaining_models(tmp_path):
    encoder = write_tiny_encoder(tmp_path / "encoder", dropout=0)
    data = write_dataset(tmp_path / "data", {"train": 32, "validation": 13, "test": 11})
    common_flags = {"text_encoder": str(encoder), "data": str(data), "bf16": False, "per_device_train_batch_size": 8}
    run_flags = []
    for name in REMAINING_MODELS:
        flags = common_flags | SMALL_MODEL_SETTINGS[name] | get_deterministic_settings(name) | {"num_train_epochs": 2}
        run_flags.append(flags | {"model": name, "output_dir": str(tmp_path / name)})
    waveform_flags = SMALL_MODEL_SETTINGS["tmrn"] | get_deterministic_settings("tmrn") | {"num_train_epochs": 2}
    waveform_flags |= write_waveform_inputs(tmp_path / "pitch") | {"augment": ["noise"], "augment_probability": 1}
    ddp_overrides = {"per_device_train_batch_size": 4, "output_dir": str(tmp_path / "waveforms")}
    run_flags.append(common_flags | waveform_flags | ddp_overrides)
    (tmp_path / "train_models.py").write_text(DDP_TRAINING_SCRIPT)
    launch_two_processes(tmp_path / "train_models.py", json.dumps(run_flags))
    for name in REMAINING_MODELS:
        ddp_results = read_results(tmp_path / name)
        assert ddp_results["processes"] == 2
        if name not in MODELS_WITH_BATCH_LOSSES:
            single_results = train_model(
                name,
                encoder,
                data,
                tmp_path / f"{name}-single",
                per_device_train_batch_size=16,
                **get_deterministic_settings(name) | {"num_train_epochs": 2},
            )
            assert ddp_results["own_losses"] == pytest.approx(single_results["own_losses"], abs=1e-3), name
            torch.testing.assert_close(
                load_weights(tmp_path / name), load_weights(tmp_path / f"{name}-single"), atol=2e-4, rtol=0
            )
    single_directory = tmp_path / "waveforms-single"
    train_model("tmrn", encoder, output_directory=single_directory, per_device_train_batch_size=8, **waveform_flags)
    torch.testing.assert_close(load_weights(tmp_path / "waveforms"), load_weights(single_directory), atol=2e-4, rtol=0)


def test_frozen_encoder_cache_matches_uncached_training(encoder, dataset, tmp_path, monkeypatch):
    calls = []
    original_forward = BertModel.forward

    def record_forward(*args, **kwargs):
        calls.append(1)
        return original_forward(*args, **kwargs)

    monkeypatch.setattr(BertModel, "forward", record_forward)
    call_counts = []
    for epochs in (1, 3):
        calls.clear()
        cached = train_model(
            "tmrn", encoder, dataset, tmp_path / f"{epochs}", num_train_epochs=epochs, freeze_text_encoder=True
        )
        call_counts.append(len(calls))
    assert call_counts[0] == call_counts[1]
    encoder_weights = {
        key.removeprefix("text_encoder."): value
        for key, value in load_weights(tmp_path / "3").items()
        if key.startswith("text_encoder.")
    }
    assert encoder_weights
    assert all(torch.equal(value, load_weights(encoder)[key]) for key, value in encoder_weights.items())

    monkeypatch.setattr(MODELS["tmrn"], "edits_embeddings", True)
    monkeypatch.setattr("hf_msa.training.trainer.dataset.MAX_CPU_CACHE_BYTES", 0)  # disables the input cache
    uncached = train_model(
        "tmrn", encoder, dataset, tmp_path / "uncached", num_train_epochs=3, freeze_text_encoder=True
    )
    assert uncached["validation_mae_by_step"] == pytest.approx(cached["validation_mae_by_step"], abs=1e-4)
