"""Tests for LoRA training, resuming and weight merging."""

import pytest
import torch
from factories import build_flags, build_model, load_weights, run_expecting_error, train_model
from safetensors.torch import load_file

from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.trainer.trainer import MSATrainer

LORA_SETTINGS = {"lora_rank": 2, "lora_learning_rate": 0.01, "per_device_train_batch_size": 8, "num_train_epochs": 3}


def test_checkpoint_has_merged_low_rank_update(encoder, dataset, tmp_path):
    results = train_model("tmrn", encoder, dataset, tmp_path, select_fusion_weight=False, **LORA_SETTINGS)
    merged_weights = load_weights(tmp_path)
    base_weights = load_file(encoder / "model.safetensors")
    assert merged_weights.keys() == build_model("tmrn", encoder)[0].state_dict().keys()
    for name in base_weights:
        if name.startswith("pooler"):
            continue
        delta = merged_weights[f"text_encoder.{name}"] - base_weights[name]
        if name.startswith("encoder") and delta.ndim == 2:
            assert torch.linalg.matrix_rank(delta, atol=1e-5) == 2, name
        else:
            assert not delta.any(), name
    # validation_mae_by_step is computed with the adapters, and the final MAE with the merged weights.
    assert min(results["validation_mae_by_step"].values()) == pytest.approx(results["validation"]["mae"], abs=1e-5)


def test_lora_enables_activation_checkpointing_without_changing_weights(encoder, dataset, tmp_path):
    assert parse_settings(build_flags("tmrn", encoder, lora_rank=2)).training.activation_checkpointing
    train_model("tmrn", encoder, dataset, tmp_path / "default", **LORA_SETTINGS)
    train_model("tmrn", encoder, dataset, tmp_path / "disabled", activation_checkpointing=False, **LORA_SETTINGS)
    torch.testing.assert_close(load_weights(tmp_path / "default"), load_weights(tmp_path / "disabled"), atol=0, rtol=0)


def test_resumed_lora_run_matches_uninterrupted_run(encoder, dataset, tmp_path, monkeypatch):
    original_step = MSATrainer.training_step
    settings = LORA_SETTINGS | {"average_decay": 0.5}

    def interrupt_training_step(trainer, *args):
        if trainer.state.global_step == 8:
            raise KeyboardInterrupt
        return original_step(trainer, *args)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(MSATrainer, "training_step", interrupt_training_step)
        train_model("tmrn", encoder, dataset, tmp_path / "resumed", **settings)
    resumed, uninterrupted = (
        train_model("tmrn", encoder, dataset, tmp_path / name, **settings) for name in ("resumed", "uninterrupted")
    )
    assert resumed["validation_mae_by_step"] == uninterrupted["validation_mae_by_step"]
    torch.testing.assert_close(
        load_weights(tmp_path / "resumed"), load_weights(tmp_path / "uninterrupted"), atol=0, rtol=0
    )


@pytest.mark.parametrize("name", ["qmf", "tfn"])
def test_lora_requires_trainable_encoder(name, encoder, dataset, tmp_path):
    assert "requires a trainable encoder" in run_expecting_error(
        "train", *build_flags(name, encoder, dataset, tmp_path, lora_rank=2)
    )
