"""Tests that DDP and gradient accumulation match single-process training at the same global batch size."""

from pathlib import Path

import pytest
import torch
from distributed import launch_two_processes
from factories import (
    build_flags,
    load_weights,
    parametrize_representative_models,
    read_csv,
    read_results,
    train_model,
    write_dataset,
)

from hf_msa.data.sample import make_sample
from hf_msa.testing import write_tiny_encoder

SPLIT_SIZES = {"train": 32, "validation": 13, "test": 11}
# SGD without gradient clipping, so that an incorrectly scaled gradient changes the weights.
SGD_SETTINGS = {
    "optim": "sgd",
    "max_grad_norm": 0,
    "learning_rate": 0.1,
    "encoder_learning_rate": 0.1,
    "warmup_steps": 0,
    "dropout": 0,
    "modality_dropout": 0,
    "feature_dropout": 0,
    "feature_shift": 0,
    "num_train_epochs": 1,
    "per_device_eval_batch_size": 4,
}


@pytest.fixture(scope="module")
def deterministic_encoder(tmp_path_factory):
    return write_tiny_encoder(tmp_path_factory.mktemp("encoder"), dropout=0)


def write_sparse_feature_dataset(directory):
    """Only 2 training clips have audio and vision, so most per-process batches contain only text."""
    write_dataset(directory, SPLIT_SIZES)
    clips = make_sample(SPLIT_SIZES).splits["train"]
    zero_features = {"audio_features": [[0] * 6], "vision_features": [[0] * 8]}
    clips = clips.map(lambda _, index: {} if index < 2 else zero_features, with_indices=True, features=clips.features)
    clips.to_parquet(directory / "data/train.parquet")
    return directory


@parametrize_representative_models
def test_ddp_matches_single_process(name, deterministic_encoder, tmp_path):
    data = write_sparse_feature_dataset(tmp_path / "data")
    ddp_flags = build_flags(
        name, deterministic_encoder, data, tmp_path / "ddp", per_device_train_batch_size=4, **SGD_SETTINGS
    )
    stderr = launch_two_processes(Path(__file__).parents[2] / "train.py", *ddp_flags)
    assert "broadcast_buffers" not in stderr and "Generating train split" not in stderr

    single_results = train_model(
        name, deterministic_encoder, data, tmp_path / "single", per_device_train_batch_size=8, **SGD_SETTINGS
    )
    ddp_results = read_results(tmp_path / "ddp")
    assert (single_results["processes"], ddp_results["processes"]) == (1, 2)
    torch.testing.assert_close(load_weights(tmp_path / "ddp"), load_weights(tmp_path / "single"), atol=1e-5, rtol=0)
    assert ddp_results["validation_mae_by_step"] == pytest.approx(single_results["validation_mae_by_step"], abs=1e-5)
    test_ids = [row["id"] for row in read_csv(tmp_path / "ddp/predictions.csv") if row["split"] == "test"]
    assert test_ids == list(make_sample(SPLIT_SIZES).splits["test"]["id"])


@parametrize_representative_models
def test_gradient_accumulation_matches_full_batch_with_partial_last_step(
    name, deterministic_encoder, dataset, tmp_path
):
    train_model(
        name, deterministic_encoder, dataset, tmp_path / "full_batch", per_device_train_batch_size=16, **SGD_SETTINGS
    )
    train_model(
        name,
        deterministic_encoder,
        dataset,
        tmp_path / "accumulated",
        per_device_train_batch_size=8,
        gradient_accumulation_steps=2,
        **SGD_SETTINGS,
    )
    train_model(
        name, deterministic_encoder, dataset, tmp_path / "half_batch", per_device_train_batch_size=8, **SGD_SETTINGS
    )
    full_batch = load_weights(tmp_path / "full_batch")
    torch.testing.assert_close(load_weights(tmp_path / "accumulated"), full_batch, atol=1e-5, rtol=0)
    assert any(
        not torch.allclose(value, full_batch[key], atol=1e-3)
        for key, value in load_weights(tmp_path / "half_batch").items()
    )
