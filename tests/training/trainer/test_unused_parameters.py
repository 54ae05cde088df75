"""Tests EMA and DDP with parameters that receive no gradient in some steps."""

from pathlib import Path

import pytest
import torch
from distributed import launch_two_processes
from factories import EXAMPLE_MODEL_FILE, build_flags, load_weights, train_model, write_dataset
from transformers import LongformerConfig, LongformerModel

from hf_msa.testing import write_tiny_encoder
from hf_msa.training.trainer.ema import register_ema, use_ema_weights


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("optimizer_class", [torch.optim.AdamW, torch.optim.RMSprop, torch.optim.SGD])
def test_ema_includes_steps_before_first_gradient(optimizer_class, resume):
    parameters = early, late, unused = [torch.nn.Parameter(torch.ones(1)) for _ in range(3)]
    optimizer = optimizer_class(parameters, lr=0.1)
    history = []
    register_ema(optimizer, 0.5)
    for step in range(4):
        optimizer.zero_grad()
        loss = early + late if step >= 2 else early
        loss.sum().backward()
        optimizer.step()
        history.append(torch.cat(parameters).detach())
        if resume:
            state = optimizer.state_dict()
            optimizer = optimizer_class(parameters, lr=0.1)
            register_ema(optimizer, 0.5)
            optimizer.load_state_dict(state)
    expected = sum(weight * values for weight, values in zip([1, 2, 4, 8], history, strict=True)) / 15
    with use_ema_weights(optimizer):
        torch.testing.assert_close(torch.cat(parameters), expected)
    assert torch.equal(torch.cat(parameters), history[-1]) and late < unused


def test_ddp_matches_single_process_with_unused_parameters(tmp_path):
    # Longformer's global attention weights receive no gradient, and `rare` receives one only in some batches.
    encoder = write_tiny_encoder(tmp_path / "encoder")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = LongformerConfig(vocab_size=200, attention_window=4, **sizes, **no_dropout)
    LongformerModel(config).save_pretrained(encoder)
    branch = """        if batch.labels is not None and self.training and (batch.labels > 1.5).any():
            outputs = outputs + self.rare * (batch.labels > 1.5)[:, None]
        if batch.labels is None:"""
    source = EXAMPLE_MODEL_FILE.read_text().replace("        if batch.labels is None:", branch)
    source = source.replace(
        "        self.gate =", "        self.rare = nn.Parameter(torch.zeros(1))\n        self.gate ="
    )
    model_file = tmp_path / "conditional.py"
    model_file.write_text(source)
    data = write_dataset(tmp_path / "data", {"train": 16, "validation": 5, "test": 3})
    settings = dict.fromkeys(("dropout", "modality_dropout", "feature_dropout", "feature_shift", "weight_decay"), 0)
    settings |= {"optim": "sgd", "max_grad_norm": 0, "warmup_steps": 0, "num_train_epochs": 1, "average_decay": 0.5}
    settings |= {"learning_rate": 0.1, "encoder_learning_rate": 0.1, "activation_checkpointing": True}

    arguments = build_flags(model_file, encoder, data, tmp_path / "ddp", per_device_train_batch_size=2, **settings)
    launch_two_processes(Path(__file__).parents[3] / "train.py", *arguments)
    train_model(model_file, encoder, data, tmp_path / "single", per_device_train_batch_size=4, **settings)
    torch.testing.assert_close(load_weights(tmp_path / "ddp"), load_weights(tmp_path / "single"), atol=1e-5, rtol=0)
    assert load_weights(tmp_path / "ddp")["rare"] != 0
