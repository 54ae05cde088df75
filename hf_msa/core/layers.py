"""Mask-aware tensor operations and basic layers."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from hf_msa.acceleration.attention import build_attention_bias, register_attention_layer
from hf_msa.common.masking import allow_one


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Computes the softmax over the valid positions of the last axis.

    Args:
        scores: Shape (..., length).
        mask: A boolean tensor that broadcasts to `scores`; True at valid positions.

    Returns:
        Probabilities in the shape of `scores`, with 0 at masked positions. A fully masked sequence is all zeros.
    """
    return scores.masked_fill(~allow_one(mask), -torch.inf).softmax(-1) * mask


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Averages each sequence over its valid positions.

    Args:
        values: Shape (batch, length, feature_dim).
        mask: Shape (batch, length); True at valid positions.

    Returns:
        A tensor of shape (batch, feature_dim), with zeros for a fully masked sequence.
    """
    return (values * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def last_observed(values: Tensor, mask: Tensor) -> Tensor:
    """Selects the last valid position of each sequence.

    Args:
        values: Shape (batch, length, feature_dim).
        mask: Shape (batch, length); True at valid positions.

    Returns:
        A tensor of shape (batch, feature_dim), with zeros for a fully masked sequence.
    """
    last_indices = (mask * torch.arange(mask.shape[1], device=mask.device)).amax(1)
    return take_rows(values, last_indices[:, None])[:, 0] * mask.any(1, keepdim=True)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """Gathers time steps from each sequence.

    Args:
        values: Shape (batch, length, feature_dim).
        rows: Shape (batch, count); indices along axis 1 of `values`.

    Returns:
        A tensor of shape (batch, count, feature_dim).
    """
    return values.gather(1, rows[..., None].expand(-1, -1, values.shape[-1]))


def perceptron(*sizes: int, dropout: float = 0) -> nn.Sequential:
    """Builds an MLP with ReLU and dropout between its linear layers, and no activation after the last.

    Args:
        *sizes: The input size, any hidden sizes, and the output size.
        dropout: The dropout probability.

    Returns:
        A module that maps (..., sizes[0]) to (..., sizes[-1]).
    """
    layers: list[nn.Module] = [nn.Linear(sizes[0], sizes[1])]
    for input_size, output_size in pairwise(sizes[1:]):
        layers += [nn.ReLU(), nn.Dropout(dropout), nn.Linear(input_size, output_size)]
    return nn.Sequential(*layers)


@register_attention_layer
class DotProductAttention(nn.Module):
    """Computes multi-head attention, softmax(Q K^T / sqrt(d)) V, over the valid keys. Has no projection layers.

    Args:
        heads: The number of attention heads.
        dropout: The dropout probability of the attention weights.
        is_causal: Whether a query ignores later keys. A single query is the last position, and so attends to all.
    """

    def __init__(self, heads: int, dropout: float = 0, is_causal: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.dropout_p = dropout
        self.is_causal = is_causal

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, kernel: Callable = scaled_dot_product_attention
    ) -> Tensor:
        """Attends from the queries to the valid keys.

        Args:
            q: Queries of shape (batch, queries, heads * d).
            k: Keys of shape (batch, keys, heads * d).
            v: Values of shape (batch, keys, heads * d).
            mask: Shape (batch, keys); True at valid keys.
            kernel: A function with the positional parameters of `scaled_dot_product_attention`.

        Returns:
            A tensor of shape (batch, queries, heads * d), with zeros for a clip without valid keys.
        """
        bias = build_attention_bias(allow_one(self._expand_mask(mask, q.shape[1])), q.dtype)
        dropout_p = self.dropout_p if self.training else 0.0
        output = kernel(self._split_heads(q), self._split_heads(k), self._split_heads(v), bias, dropout_p)
        return output.transpose(1, 2).flatten(2) * mask.any(1)[:, None, None]

    def weights(self, q: Tensor, k: Tensor, mask: Tensor) -> Tensor:
        """Computes the attention weights, which the fused kernel in `forward` does not return.

        Args:
            q: Queries of shape (batch, queries, heads * d).
            k: Keys of shape (batch, keys, heads * d).
            mask: Shape (batch, keys); True at valid keys.

        Returns:
            The weights before dropout, of shape (batch, heads, queries, keys).
        """
        q = self._split_heads(q)
        k = self._split_heads(k)
        return masked_softmax(q @ k.mT / q.shape[-1] ** 0.5, self._expand_mask(mask, q.shape[2])[:, None])

    def _expand_mask(self, mask: Tensor, query_count: int) -> Tensor:
        """Returns a mask of shape (batch, queries or 1, keys)."""
        if not self.is_causal:
            return mask[:, None]
        key_positions = torch.arange(mask.shape[1], device=mask.device)
        query_positions = torch.arange(query_count, device=mask.device) + mask.shape[1] - query_count
        return mask[:, None] & (key_positions <= query_positions[:, None])

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)
