"""Gradient buffers at fixed memory addresses, as CUDA graphs require."""

import math

from torch import nn

ALIGNMENT_ELEMENT_COUNT = 64  # fused optimizer kernels require aligned gradients


class StaticGradients:
    """Allocates the gradients of all trainable parameters as views of one persistent buffer.

    Args:
        model: The model, already on its training device.
    """

    def __init__(self, model: nn.Module) -> None:
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        aligned_sizes = [
            math.ceil(parameter.numel() / ALIGNMENT_ELEMENT_COUNT) * ALIGNMENT_ELEMENT_COUNT
            for parameter in self.parameters
        ]
        self.buffer = self.parameters[0].new_zeros(sum(aligned_sizes))
        self.views = [
            chunk[: parameter.numel()].view_as(parameter)
            for chunk, parameter in zip(self.buffer.split(aligned_sizes), self.parameters, strict=True)
        ]

    def attach_views(self) -> None:
        """Zeroes the buffer and assigns its views to `.grad`, if the Trainer has set the gradients to None.

        Has no effect between gradient accumulation steps, so the gradients accumulate.
        """
        if self.parameters[0].grad is None:
            self.buffer.zero_()
            for parameter, view in zip(self.parameters, self.views, strict=True):
                parameter.grad = view
