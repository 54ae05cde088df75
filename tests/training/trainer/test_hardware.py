"""Tests micro-batching and multi-GPU arguments on a CPU."""

import numpy as np
import pytest
import torch
from datasets import Dataset
from factories import build_flags, build_model, run_expecting_error

from hf_msa.data.sample import make_sample
from hf_msa.testing import TEST_SPLIT_SIZES
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.trainer.trainer import MSATrainer


def test_micro_batches_reduce_padding_and_match_full_batch_gradients(encoder):
    model, processor = build_model("tmrn", encoder)
    clips = make_sample(TEST_SPLIT_SIZES).splits["train"].to_list()[:32]
    clips[5]["audio_features"] = np.random.default_rng(0).normal(50, 20, (4000, 6)).tolist()
    split = Dataset.from_list(clips)
    trainer = MSATrainer(model.double(), parse_settings(build_flags("tmrn", encoder)).training, processor, split, split)
    batch = trainer.train_dataset.collate(range(32))
    assert sum(micro_batch["audio_mask"].numel() for micro_batch in batch["micro_batches"]) < 4000 + 31 * 10

    full_batch_loss = model(**processor.collate(clips)).loss
    micro_batch_loss = trainer.compute_loss(model, batch)
    actual_gradients = torch.autograd.grad(micro_batch_loss, list(model.parameters()))
    expected_gradients = torch.autograd.grad(full_batch_loss, list(model.parameters()))
    torch.testing.assert_close(actual_gradients, expected_gradients)
    assert trainer.evaluate()["eval_mae"] == pytest.approx(full_batch_loss.item())


def test_process_uses_one_gpu_when_two_are_visible(encoder):
    args = parse_settings(build_flags("tmrn", encoder, per_device_train_batch_size=8)).training
    args._n_gpu = 2  # transformers sets this to the number of visible GPUs
    model, processor = build_model("tmrn", encoder)
    clips = make_sample(TEST_SPLIT_SIZES).splits["test"]
    assert MSATrainer(model, args, processor, clips, clips)._wrap_model(model) is model
    assert args.train_batch_size == 8


@pytest.mark.parametrize("flags", [["--fsdp", "full_shard"], ["--deepspeed", "zero.json"]], ids=str)
def test_sharding_flags_are_rejected(flags):
    assert "not supported" in run_expecting_error("train", *flags)


@pytest.mark.parametrize("backend", ["FSDP", "DEEPSPEED"])
def test_sharding_environment_variables_are_rejected(backend, monkeypatch):
    monkeypatch.setenv(f"ACCELERATE_USE_{backend}", "true")
    assert "not supported" in run_expecting_error("train")
