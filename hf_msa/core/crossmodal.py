"""The layers of the crossmodal transformer of Tsai et al., 2019, which several models use."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hf_msa.core.batch import Stream
from hf_msa.core.configuration import MSAConfig, setting
from hf_msa.core.layers import DotProductAttention, last_observed, perceptron


class CrossmodalConfig(MSAConfig):
    """Stores the hyperparameters of the layers in this module. Each `setting` field is also a training flag."""

    hidden_size: int = setting(50, "hidden size d that all modalities are projected to", 2)
    num_heads: int = setting(10, "number of attention heads", 1)
    num_layers: int = setting(4, "number of layers in each transformer", 1)
    attention_dropout: float | int = setting(0.1, "dropout probability of the attention weights", 0, 0.99)
    positions: bool = setting(True, "add sinusoidal positional encodings, as in the paper; MMSA omits them")

    def validate_hidden_size(self) -> None:
        """Validates `hidden_size`.

        Raises:
            ValueError: If it is odd or not divisible by `num_heads`.
        """
        if self.hidden_size % self.num_heads or self.hidden_size % 2:
            raise ValueError(
                f"hidden_size must be even and divisible by num_heads ({self.num_heads}), got {self.hidden_size}"
            )


class Projection(nn.Module):
    """Applies a temporal convolution without bias. Sequences shorter than the kernel are zero-padded.

    Args:
        width: The feature dimension.
        size: The output dimension.
        kernel: The kernel size.
        dropout: The dropout probability of the inputs.
    """

    def __init__(self, width: int, size: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.kernel = kernel
        self.dropout = nn.Dropout(dropout)
        # One matrix multiplication is faster than `nn.Conv1d` on short sequences.
        self.taps = nn.Linear(width, kernel * size, bias=False)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        """Applies the convolution.

        Args:
            values, mask: (batch, length, width) and (batch, length).

        Returns:
            (batch, length, size).
        """
        projected = self.taps(self.dropout(values) * mask[..., None])
        taps = pad(projected, (0, 0, 0, self.kernel - 1)).chunk(self.kernel, -1)
        return torch.stack([tap[:, offset : offset + mask.shape[1]] for offset, tap in enumerate(taps)]).sum(0)

    def whole_windows(self, mask: Tensor) -> Tensor:
        """Masks the output positions whose window includes padding, except for position 0.

        Args:
            mask: The right-padded input mask, of shape (batch, length).

        Returns:
            The output mask, of the same shape.
        """
        positions = torch.arange(mask.shape[1], device=mask.device)
        last_position = (mask.sum(1, keepdim=True) - self.kernel).clamp(min=0)
        return mask & (positions <= last_position)


class Layer(nn.Module):
    """Applies a pre-norm transformer layer. Queries, keys and values share one LayerNorm.

    Args:
        size: The hidden size.
        config: The model config.
        dropout_ratio: The attention dropout probability, as a fraction of `config.attention_dropout`.
        is_causal: Whether a position attends only to itself and to earlier positions.
    """

    def __init__(self, size: int, config: CrossmodalConfig, dropout_ratio: float = 1, is_causal: bool = False) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(size)
        self.feed_forward_norm = nn.LayerNorm(size)
        self.query = nn.Linear(size, size)
        self.key_value = nn.Linear(size, 2 * size)
        self.output = nn.Linear(size, size)
        self.attend = DotProductAttention(config.num_heads, dropout_ratio * config.attention_dropout, is_causal)
        self.feed_forward = perceptron(size, 4 * size, size)

    def forward(self, states: Tensor, source: Tensor, mask: Tensor) -> Tensor:
        """Applies attention with `states` as queries and `source` as keys, then the feed-forward network.

        Args:
            states, source, mask: (batch, queries, size), (batch, keys, size) and (batch, keys).

        Returns:
            (batch, queries, size).
        """
        normalized = self.attention_norm(states)
        normalized_source = normalized if source is states else self.attention_norm(source)
        keys, values = self.key_value(normalized_source).chunk(2, -1)
        states = states + self.output(self.attend(self.query(normalized), keys, values, mask))
        return states + self.feed_forward(self.feed_forward_norm(states))


class Transformer(nn.Module):
    """Applies a stack of layers with either crossmodal attention or self-attention.

    Args:
        size: The hidden size.
        config: The model config.
        extra_layers: The number of layers in addition to `config.num_layers`.
        **layer_options: Passed to each `Layer`.
    """

    def __init__(self, size: int, config: CrossmodalConfig, extra_layers: int = 0, **layer_options: Any) -> None:
        super().__init__()
        self.with_positions = config.positions
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(
            Layer(size, config, **layer_options) for _ in range(config.num_layers + extra_layers)
        )
        self.norm = nn.LayerNorm(size)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Runs the self-attention transformer.

        Args:
            states, mask: (batch, length, size) and (batch, length).

        Returns:
            (batch, length, size).
        """
        states = self._embed_inputs(states)
        for layer in self.layers:
            states = layer(states, states, mask)
        return self.norm(states)

    def cross(self, states: Tensor, source: Stream) -> Tensor:
        """Runs the crossmodal transformer. Every layer attends to the same source embeddings.

        Args:
            states: The target sequence, of shape (batch, length, size).
            source: The source sequence and its mask.

        Returns:
            States of shape (batch, length, size).
        """
        source_states, source_mask = source
        states = self._embed_inputs(states)
        source_states = self._embed_inputs(source_states)
        for layer in self.layers:
            states = layer(states, source_states, source_mask)
        return self.norm(states)

    def last(self, states: Tensor, mask: Tensor) -> Tensor:
        """Runs the self-attention transformer. The last layer computes only the last valid position.

        Args:
            states: A sequence of shape (batch, length, size).
            mask: The valid positions, of shape (batch, length).

        Returns:
            The last valid state, of shape (batch, size). Zero for a fully masked sequence.
        """
        states = self._embed_inputs(states)
        *lower_layers, last_layer = self.layers
        for layer in lower_layers:
            states = layer(states, states, mask)
        last_state = last_layer(last_observed(states, mask)[:, None], states, mask)
        return self.norm(last_state)[:, 0] * mask.any(1, keepdim=True)

    def _embed_inputs(self, states: Tensor) -> Tensor:
        _, length, size = states.shape
        states = size**0.5 * states
        if self.with_positions:
            frequencies = 10000 ** -torch.linspace(0, 1, size // 2, device=states.device)
            angles = torch.arange(1, length + 1, device=states.device)[:, None] * frequencies
            states = states + torch.cat([angles.sin(), angles.cos()], -1).to(states.dtype)
        return self.dropout(states)


class Head(nn.Module):
    """Computes y = Linear(r + MLP(r)).

    Args:
        size: The input dimension.
        outputs: The output dimension.
        dropout: The dropout probability of the MLP.
    """

    def __init__(self, size: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.residual = perceptron(size, size, size, dropout=dropout)
        self.output = nn.Linear(size, outputs)

    def forward(self, fused: Tensor) -> Tensor:
        """Computes the model outputs.

        Args:
            fused: (batch, size).

        Returns:
            (batch, outputs).
        """
        return self.output(fused + self.residual(fused))
