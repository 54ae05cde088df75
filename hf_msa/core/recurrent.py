"""Mask-aware LSTM layers. They avoid `PackedSequence`, which disables the fused LSTM kernel on CPU."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hf_msa.core.batch import Stream
from hf_msa.core.layers import last_observed, take_rows

StepFunction = Callable[[list[Tensor], list[Tensor]], list[Tensor]]


def observed_first(values: Tensor, mask: Tensor) -> Stream:
    """Moves the valid positions of each sequence to the front, preserving their order.

    Args:
        values: Shape (batch, length, feature_dim).
        mask: Shape (batch, length); True at valid positions.

    Returns:
        The reordered values and mask, with all masked positions at the end.
    """
    indices = _compute_compacted_indices(mask)
    return _scatter_time_steps(values, indices), torch.zeros_like(mask).scatter(1, indices, mask)


class LSTM(nn.LSTM):
    """Runs a unidirectional, batch-first LSTM over all positions, without a mask.

    Autocast is disabled in this layer, because the bf16 LSTM kernel crashes on some CPUs.

    Args:
        input_size: The input feature dimension.
        hidden_size: The size of the hidden state.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size, batch_first=True)

    def forward(self, inputs: Tensor) -> Tensor:  # type: ignore[override]
        """Computes the hidden state at every position.

        Args:
            inputs: Shape (batch, length, input_size).

        Returns:
            A tensor of shape (batch, length, hidden_size).
        """
        with torch.autocast(inputs.device.type, enabled=False):
            return super().forward(inputs.to(self.all_weights[0][0].dtype))[0]


class FinalState(nn.Module):
    """Pools a sequence into the final hidden state of an LSTM over its valid positions.

    Args:
        input_size: The input feature dimension.
        hidden_size: The size of the hidden state.
        output_size: The size of a linear output projection, or None for no projection.
        dropout: The dropout probability of the final hidden state.
    """

    def __init__(self, input_size: int, hidden_size: int, output_size: int | None = None, dropout: float = 0) -> None:
        super().__init__()
        self.lstm = LSTM(input_size, hidden_size)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden_size, output_size) if output_size else nn.Identity()

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """Encodes each sequence. The final hidden state of a fully masked sequence is zero.

        Args:
            inputs: Shape (batch, length, input_size).
            mask: Shape (batch, length); True at valid positions.

        Returns:
            A tensor of shape (batch, output_size or hidden_size).
        """
        inputs, mask = observed_first(inputs, mask)
        return self.output(self.dropout(last_observed(self.lstm(inputs), mask)))


class BiLSTM(nn.Module):
    """Runs a bidirectional LSTM that skips masked positions.

    Args:
        input_size: The input feature dimension.
        hidden_size: The size of the hidden state of each direction.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.onward = LSTM(input_size, hidden_size)
        self.backward = LSTM(input_size, hidden_size)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """Computes the concatenated forward and backward hidden states.

        Args:
            inputs: Shape (batch, length, input_size).
            mask: Shape (batch, length); True at valid positions.

        Returns:
            A tensor of shape (batch, length, 2 * hidden_size). Values at masked positions are unspecified.
        """
        indices = _compute_compacted_indices(mask)
        reversed_indices = torch.where(mask, mask.sum(1, keepdim=True) - 1 - indices, indices)
        forward_states = take_rows(self.onward(_scatter_time_steps(inputs, indices)), indices)
        backward_states = take_rows(self.backward(_scatter_time_steps(inputs, reversed_indices)), reversed_indices)
        return torch.cat([forward_states, backward_states], -1)

    @staticmethod
    def final_states(states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Selects the final hidden state of each direction.

        Args:
            states: The output of `forward`.
            mask: Shape (batch, length); True at valid positions.

        Returns:
            The forward state at the last valid position and the backward state at the first. Each has shape
            (batch, hidden_size) and is zero for a fully masked sequence.
        """
        forward_states, backward_states = states.chunk(2, -1)
        return last_observed(forward_states, mask), last_observed(backward_states.flip(1), mask.flip(1))


class LSTMSteps(nn.Module):
    """Implements an LSTM cell for models that run additional computation between time steps.

    `forward` projects the inputs of all time steps in one matrix multiplication, and `step` advances the recurrence.

    Args:
        input_size: The input feature dimension.
        hidden_size: The size of the hidden and cell states.
        feedback_size: The size of an additional vector that the caller concatenates to the hidden state at each step.
    """

    def __init__(self, input_size: int, hidden_size: int, feedback_size: int = 0) -> None:
        super().__init__()
        self.size = hidden_size
        self.from_input = nn.Linear(input_size, 4 * hidden_size)
        self.from_state = nn.Linear(hidden_size + feedback_size, 4 * hidden_size, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        """Computes the input term of the gate pre-activations for all time steps.

        Args:
            inputs: Shape (batch, length, input_size).

        Returns:
            A tensor of shape (batch, length, 4 * hidden_size).
        """
        return self.from_input(inputs)

    def step(self, projected_input: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Advances the LSTM by one time step.

        Args:
            projected_input: One time step of the output of `forward`, of shape (batch, 4 * hidden_size).
            hidden: The previous hidden state followed by the feedback, of shape (batch, hidden_size + feedback_size).
            cell: The previous cell state, of shape (batch, hidden_size).

        Returns:
            The next hidden state and the next cell state, each of shape (batch, hidden_size).
        """
        gates = projected_input + self.from_state(hidden)
        input_gate, forget_gate, _, output_gate = gates.sigmoid().chunk(4, -1)
        cell = torch.addcmul(forget_gate * cell, input_gate, gates[:, 2 * self.size : 3 * self.size].tanh())
        return output_gate * cell.tanh(), cell


class Loop(nn.Module):
    """Runs a recurrence over time steps. Unlike a Python loop, it exports to ONNX with a dynamic sequence length."""

    def forward(self, step: StepFunction, state: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
        """Calls `step` once per time step.

        Args:
            step: Maps the current state and one time step of each input to the next state.
            state: The initial state tensors, each of shape (batch, ...).
            inputs: Sequences of equal length, each of shape (batch, length, ...).

        Returns:
            For each state tensor, its value after every step, of shape (batch, length, ...).
        """
        states = []
        for step_inputs in zip(*(sequence.unbind(1) for sequence in inputs), strict=True):
            state = step(state, list(step_inputs))
            states.append(state)
        return [torch.stack(history, 1) for history in zip(*states, strict=True)]


def _compute_compacted_indices(mask: Tensor) -> Tensor:
    """Returns the destination index of each position in a stable partition with the valid positions first."""
    return torch.where(mask, mask.cumsum(1), mask.sum(1, keepdim=True) + (~mask).cumsum(1)) - 1


def _scatter_time_steps(values: Tensor, indices: Tensor) -> Tensor:
    return torch.zeros_like(values).scatter(1, indices[..., None].expand_as(values), values)
