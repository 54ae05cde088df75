"""LoRA fine-tuning of the pretrained encoders. Saved models have merged weights, so they load without peft."""

import importlib.util
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hf_msa.common.errors import InputError
from hf_msa.common.permissions import apply_umask

ADAPTER_WEIGHTS_FILE = "lora.safetensors"  # saved in intermediate checkpoints, for resuming
# peft inserts these substrings into the parameter names of adapted layers.
_ADAPTER_NAME_INFIX = ".lora_"
_BASE_LAYER_NAME_INFIX = ".base_layer"


def select_adaptable_encoders(model: Any) -> list[nn.Module]:
    """Selects the encoders that LoRA applies to.

    Args:
        model: The model.

    Returns:
        The pretrained encoders that are not frozen and have a linear layer.
    """
    return [
        encoder
        for name, encoder in model.pretrained_encoders.items()
        if not model.is_encoder_frozen(name) and _has_linear_layer(encoder)
    ]


def _has_linear_layer(encoder: nn.Module) -> bool:
    return any(isinstance(layer, nn.Linear | Conv1D) for layer in encoder.modules())


def is_adapter_parameter(name: str) -> bool:
    """Checks whether a parameter belongs to a LoRA adapter.

    Args:
        name: The name of the parameter.

    Returns:
        False for the base weights.
    """
    return _ADAPTER_NAME_INFIX in name


def add_adapters(model: Any, rank: int) -> None:
    """Adds a LoRA adapter to every linear layer of each trainable encoder, and freezes the encoder's base weights.

    Args:
        model: The model, which is modified in place.
        rank: The rank of the adapters.

    Raises:
        InputError: If peft is not installed.
    """
    if not importlib.util.find_spec("peft"):
        raise InputError('--lora_rank requires peft; run pip install -e ".[lora]" in the repository')
    from peft import LoraConfig, inject_adapter_in_model

    for encoder in select_adaptable_encoders(model):
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"), encoder)
    model.train(model.training)  # freezes the adapters of frozen lower layers


def get_merged_weights(model: Any) -> dict[str, Tensor]:
    """Merges the adapters into a copy of the base weights.

    Args:
        model: A model with adapters. It is not modified.

    Returns:
        The state dict of an equivalent model without adapters.
    """
    weights = {
        name.replace(_BASE_LAYER_NAME_INFIX, ""): value
        for name, value in model.state_dict().items()
        if _ADAPTER_NAME_INFIX not in name
    }
    for name, layer in model.named_modules():
        for adapter in getattr(layer, "lora_A", ()):
            weights[f"{name}.weight"] = weights[f"{name}.weight"] + layer.get_delta_weight(adapter).detach()
    return weights


def save_adapters(model: Any, checkpoint: str) -> None:
    """Saves the unmerged adapter weights.

    Args:
        model: A model with adapters.
        checkpoint: The checkpoint directory.
    """
    path = Path(checkpoint, ADAPTER_WEIGHTS_FILE)
    save_file({name: value for name, value in model.state_dict().items() if _ADAPTER_NAME_INFIX in name}, path)
    apply_umask(path)


def load_adapters(model: Any, checkpoint: str) -> None:
    """Loads the adapter weights when resuming.

    The checkpoint's merged weights do not match the parameter names of adapted layers, so the Trainer leaves the base
    weights of those layers at their pretrained values.

    Args:
        model: A model with adapters.
        checkpoint: The checkpoint directory.
    """
    model.load_state_dict(load_file(Path(checkpoint, ADAPTER_WEIGHTS_FILE)), strict=False)
