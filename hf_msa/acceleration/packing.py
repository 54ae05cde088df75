"""Sequence packing for text encoder layers, which avoids computation on padding tokens on CPU."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hf_msa.acceleration.attention import build_attention_bias

# The layers of these encoders use no position information and accept a 4D mask, so packing preserves their outputs.
BERT_LIKE_MODEL_TYPES = ("bert", "electra", "roberta", "xlm-roberta")
MIN_PACKED_ROW_TOKENS = 48
# At approximately this sequence length, attention costs as much as the rest of a layer.
ATTENTION_BREAK_EVEN_TOKENS = 600
# A batch is packed only if the estimated cost is below this fraction of the cost of the padded batch.
MAX_PACKED_COST_RATIO = 0.97


class _PackedLayout(NamedTuple):
    row_count: int
    row_length: int
    offsets: list[int]  # The start index of each sequence in the flattened packed batch.


def forward_packed_layers(
    layers: nn.Module, hidden_states: Tensor, attention_mask: Tensor | None = None, **kwargs: Any
) -> Any:
    """Runs the layer stack of a BERT-like encoder, with several sequences per row if that is cheaper.

    Args:
        layers: The layer stack, such as `BertEncoder`.
        hidden_states: Embeddings of shape (batch, tokens, hidden_size).
        attention_mask: Packing requires an additive padding bias of shape (batch, 1, 1, tokens).
        **kwargs: Passed to the `forward` of `layers`.

    Returns:
        The output of `layers`, with `last_hidden_state` in the shape of `hidden_states`.
    """
    forward = type(layers).forward
    bias = attention_mask
    if bias is None or bias.shape[1:3] != (1, 1) or not bias.is_floating_point() or torch.compiler.is_compiling():
        return forward(layers, hidden_states, attention_mask=bias, **kwargs)
    mask = bias[:, 0, 0] == 0
    row_count, row_length, offsets = _find_packed_layout(mask.sum(1).tolist())
    if _estimate_cost(row_count, row_length) >= MAX_PACKED_COST_RATIO * _estimate_cost(*mask.shape):
        return forward(layers, hidden_states, attention_mask=bias, **kwargs)

    # `packed_indices` maps each padded position to a packed position, and `source_indices` is its inverse.
    packed_indices = torch.tensor(offsets)[:, None] + mask.cumsum(1) - 1
    token_indices = torch.arange(mask.numel()).view_as(mask)[mask]
    source_indices = token_indices.new_full((row_count, row_length), -1).put_(packed_indices[mask], token_indices)
    sequence_ids = source_indices // mask.shape[1]
    packed_bias = build_attention_bias(sequence_ids[:, :, None] == sequence_ids[:, None], bias.dtype)
    output = forward(layers, _gather_tokens(hidden_states, source_indices), attention_mask=packed_bias, **kwargs)
    output.last_hidden_state = _gather_tokens(output.last_hidden_state, packed_indices)
    return output


def _gather_tokens(states: Tensor, indices: Tensor) -> Tensor:
    """Selects token states by their 2D `indices` into the flattened batch. Negative indices select token 0."""
    return states.flatten(0, 1).index_select(0, indices.flatten().clamp(min=0)).unflatten(0, indices.shape)


def _find_packed_layout(lengths: list[int]) -> _PackedLayout:
    """Packs the sequences greedily, longest first, for up to six row counts and returns the cheapest layout."""
    max_row_count = -(-sum(lengths) // max(MIN_PACKED_ROW_TOKENS, *lengths))
    indices_by_length = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    layouts = []
    for row_count in range(max(1, max_row_count - 5), max_row_count + 1):
        row_lengths = [0] * row_count
        start_positions = {}
        for index in indices_by_length:
            row = row_lengths.index(min(row_lengths))
            start_positions[index] = (row, row_lengths[row])
            row_lengths[row] += lengths[index]
        row_length = max(row_lengths)
        offsets = [row * row_length + column for _, (row, column) in sorted(start_positions.items())]
        layouts.append(_PackedLayout(row_count, row_length, offsets))
    return min(layouts, key=lambda layout: _estimate_cost(layout.row_count, layout.row_length))


def _estimate_cost(row_count: int, row_length: int) -> float:
    return row_count * row_length * (1 + row_length / ATTENTION_BREAK_EVEN_TOKENS)
