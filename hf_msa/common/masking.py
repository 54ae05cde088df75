"""Attention mask utilities."""

import torch
from torch import Tensor


def allow_one(mask: Tensor) -> Tensor:
    """Unmasks index 0 of every fully masked sequence, so that softmax does not produce NaN.

    Args:
        mask: A boolean tensor of shape (..., length), True at valid positions.

    Returns:
        A mask of the same shape with at least one True value along the last axis.
    """
    return torch.cat([mask[..., :1] | ~mask.any(-1, keepdim=True), mask[..., 1:]], -1)
