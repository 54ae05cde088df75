"""Exponential moving average (EMA) of the weights, stored in the optimizer state so that checkpoints include it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.swa_utils import get_ema_multi_avg_fn

EMA_WEIGHT_KEY = "average"
EMA_STEP_COUNT_KEY = "averaged_steps"


def register_ema(optimizer: Optimizer, decay: float) -> None:
    """Registers hooks that update a bias-corrected EMA of the parameters after each optimizer step.

    Args:
        optimizer: The optimizer, whose state stores the EMA.
        decay: The EMA decay per step, in (0, 1).
    """
    # An optimizer initializes a parameter's state at its first gradient, and only if that state is empty. Until then
    # the parameter is constant, so its EMA equals its value before that step.
    initial_values: dict[torch.Tensor, torch.Tensor] = {}

    def record_initial_values(*_: Any) -> None:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and EMA_WEIGHT_KEY not in optimizer.state[parameter]:
                    initial_values[parameter] = parameter.detach().clone()

    @torch.no_grad()
    def update_ema(*_: Any) -> None:
        while initial_values:
            parameter, value = initial_values.popitem()
            optimizer.state[parameter][EMA_WEIGHT_KEY] = value
        for group in optimizer.param_groups:
            group[EMA_STEP_COUNT_KEY] = group.get(EMA_STEP_COUNT_KEY, 0) + 1
            parameters = [
                parameter for parameter in group["params"] if EMA_WEIGHT_KEY in optimizer.state.get(parameter, ())
            ]
            ema_weights = [optimizer.state[parameter][EMA_WEIGHT_KEY] for parameter in parameters]
            # Apply Adam-style bias correction, so that the initial weights do not contribute to the EMA.
            corrected_decay = 1 - (1 - decay) / (1 - decay ** group[EMA_STEP_COUNT_KEY])
            if ema_weights:
                get_ema_multi_avg_fn(corrected_decay)(ema_weights, parameters, None)

    optimizer.register_step_pre_hook(record_initial_values)
    optimizer.register_step_post_hook(update_ema)


@torch.no_grad()
def swap_ema_weights(optimizer: Optimizer) -> None:
    """Swaps the values of the parameters with their EMA. Has no effect if EMA is disabled.

    Args:
        optimizer: The optimizer that stores the EMA.
    """
    for parameter, state in optimizer.state.items():
        if EMA_WEIGHT_KEY in state:
            current_value = parameter.clone()
            parameter.copy_(state[EMA_WEIGHT_KEY])
            state[EMA_WEIGHT_KEY] = current_value


@contextmanager
def use_ema_weights(optimizer: Optimizer) -> Iterator[None]:
    """Sets the parameters to their EMA inside the context, and restores the training weights on exit.

    Args:
        optimizer: The optimizer that stores the EMA.
    """
    swap_ema_weights(optimizer)
    try:
        yield
    finally:
        swap_ema_weights(optimizer)
