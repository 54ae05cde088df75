"""Builds optimizer parameter groups with layer-wise learning rate decay."""

from collections.abc import Set
from typing import Any

from torch import Tensor

from hf_msa.core import MSAModel
from hf_msa.encoders.layer_depths import get_layer_depths
from hf_msa.training.config.arguments import MSATrainingArguments
from hf_msa.training.trainer.lora import is_adapter_parameter


def build_parameter_groups(
    model: MSAModel, args: MSATrainingArguments, decay_parameter_names: Set[str]
) -> list[dict[str, Any]]:
    """Groups the trainable parameters by learning rate and weight decay.

    Args:
        model: The model. Parameters with a prefix in `model.undecayed` get no weight decay.
        args: The training arguments with the learning rates, `layer_decay` and `weight_decay`.
        decay_parameter_names: The names of the parameters that are eligible for weight decay.

    Returns:
        The optimizer's parameter groups.
    """
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    decay_exponents = _count_layers_above(model)
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in parameters.items():
        learning_rate = args.learning_rate
        if name in decay_exponents:
            learning_rate = args.lora_learning_rate if is_adapter_parameter(name) else args.encoder_learning_rate
            learning_rate *= args.layer_decay ** decay_exponents[name]
        uses_weight_decay = name in decay_parameter_names and not name.startswith(model.undecayed)
        weight_decay = args.weight_decay if uses_weight_decay else 0.0
        groups.setdefault((learning_rate, weight_decay), []).append(parameter)
    return [
        {"params": group, "lr": learning_rate, "weight_decay": weight_decay}
        for (learning_rate, weight_decay), group in groups.items()
    ]


def _count_layers_above(model: MSAModel) -> dict[str, int]:
    """Maps the name of each pretrained parameter to the number of layers above it in its encoder."""
    counts: dict[str, int] = {}
    for encoder_name, encoder in model.pretrained_encoders.items():
        depths = get_layer_depths(encoder)
        max_depth = max(depths.values(), default=0)
        counts |= {f"{encoder_name}.{name}": max_depth - depth for name, depth in depths.items()}
    return counts
