"""DDP support for models in which some parameters receive no gradient.

DDP waits for a gradient of every parameter. Its `find_unused_parameters` option traverses the autograd graph at every
step, and covers only the last forward pass before a backward pass, whereas each micro-batch has a forward pass.
"""

from typing import Any

import torch
from torch import Tensor, nn


class _AttachParameters(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, loss: Tensor, *parameters: Tensor) -> Tensor:
        context.parameter_count = len(parameters)
        return loss.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        parameter_gradients = [None] * context.parameter_count
        return gradient, *parameter_gradients


def attach_parameters(loss: Tensor, model: nn.Module) -> Tensor:
    """Adds every trainable parameter to the autograd graph of `loss`, without changing any gradient.

    Args:
        loss: The loss of one batch.
        model: The model that computed `loss`.

    Returns:
        The same loss. Its backward pass runs DDP's hook for every parameter, and DDP reduces a missing gradient as 0.
    """
    return _AttachParameters.apply(loss, *(parameter for parameter in model.parameters() if parameter.requires_grad))
