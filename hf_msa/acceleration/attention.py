"""Attention kernels for the fusion layers and the text encoder, optimized for CPU."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from hf_msa.acceleration.cpu_kernels import apply_dropout

# A larger score matrix takes too much memory to materialize.
MAX_ATTENTION_SCORE_ELEMENTS = 1 << 24

LayerType = TypeVar("LayerType", bound=type[nn.Module])

_attention_layer_types: set[type[nn.Module]] = set()


def register_attention_layer(layer_type: LayerType) -> LayerType:
    """Registers a layer class whose attention kernel `patch_cpu_kernels` replaces with `compute_attention`.

    Subclasses are not registered, because they can override `forward` with a different signature.

    Args:
        layer_type: A module class whose `forward` accepts the keyword argument `kernel`.

    Returns:
        `layer_type`, so that this function can be used as a class decorator.
    """
    _attention_layer_types.add(layer_type)
    return layer_type


def is_attention_layer(layer: nn.Module) -> bool:
    """Checks whether the class of a layer was registered with `register_attention_layer`.

    Args:
        layer: Any module.

    Returns:
        True if the exact type of `layer` is registered.
    """
    return type(layer) in _attention_layer_types


def compute_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, dropout_p: float = 0) -> Tensor:
    """Computes softmax(Q K^T / sqrt(d) + bias) V with the faster of the fused and the unfused implementation.

    Args:
        q: Queries of shape (batch, heads, queries, d).
        k: Keys of shape (batch, heads, keys, d).
        v: Values of shape (batch, heads, keys, d).
        bias: An additive bias or a boolean mask that broadcasts to (batch, heads, queries, keys), or None.
        dropout_p: Dropout probability of the attention weights.

    Returns:
        A tensor of shape (batch, heads, queries, d).
    """
    # On CPU, the fused kernel is slow in bf16, and with dropout torch falls back to an even slower fp32 kernel.
    is_small_bf16 = q.dtype == torch.bfloat16 and q.shape[:-1].numel() * k.shape[-2] <= MAX_ATTENTION_SCORE_ELEMENTS
    is_unfused_faster = q.is_cpu and (is_small_bf16 or dropout_p)
    has_boolean_mask = bias is not None and bias.dtype == torch.bool
    if not is_unfused_faster or has_boolean_mask:
        return scaled_dot_product_attention(q, k, v, bias, dropout_p)

    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if bias is not None:
        scores.add_(bias)
    return apply_dropout(scores.softmax(-1), dropout_p) @ v


def build_attention_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """Converts a boolean attention mask to an additive bias.

    Args:
        mask: Shape (batch, queries or 1, keys); True where attention is allowed.
        dtype: The dtype of the bias.

    Returns:
        A tensor of shape (batch, 1, queries or 1, keys): 0 where `mask` is True, otherwise the minimum of `dtype`.
    """
    return (~mask[:, None]).to(dtype) * torch.finfo(dtype).min


def forward_attention_layer(layer: Any, *args: Tensor, **kwargs: Tensor) -> Tensor:
    """Runs a registered attention layer with `compute_attention` as its kernel.

    Args:
        layer: A layer for which `is_attention_layer` is True.
        *args: Positional arguments of its `forward`.
        **kwargs: Keyword arguments of its `forward`.

    Returns:
        The output of the layer.
    """
    return type(layer).forward(layer, *args, **kwargs, kernel=compute_attention)


def forward_encoder_attention(
    layer: Any, hidden_states: Tensor, attention_mask: Tensor | None = None, **_: Any
) -> tuple:
    """Runs the self-attention layer of a BERT-like encoder with `compute_attention`.

    Args:
        layer: A module with the attributes of `BertSelfAttention`.
        hidden_states: Shape (batch, tokens, hidden_size).
        attention_mask: The `bias` argument of `compute_attention`.

    Returns:
        The output of shape (batch, tokens, hidden_size), and None in place of the attention weights.
    """
    q, k, v = (
        projection(hidden_states).unflatten(-1, (layer.num_attention_heads, -1)).transpose(1, 2)
        for projection in (layer.query, layer.key, layer.value)
    )
    dropout_p = layer.dropout.p if layer.training else 0.0
    output = compute_attention(q, k, v, attention_mask, dropout_p)
    return output.transpose(1, 2).flatten(2), None
