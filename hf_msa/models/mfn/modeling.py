"""MFN: Zadeh et al., "Memory Fusion Network for Multi-view Sequential Learning", arXiv 1802.00927.

Equations, where p concatenates the LSTM cell states before and after a word, and N1 to N4 are MLPs:
    Delta-memory attention: q = p * softmax(N1(p))
    Multi-view gated memory: u = sigmoid(N3([q; u])) * u + sigmoid(N4([q; u])) * tanh(N2(q))
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hf_msa.core import Batch, Loop, LSTMSteps, MSAModel, last_observed, perceptron
from hf_msa.models.mfn.configuration import MFNConfig

CITATION = """@article{zadeh2018mfn,
  title={Memory Fusion Network for Multi-view Sequential Learning},
  author={Zadeh and Liang and Mazumder and Poria and Cambria and Morency},
  journal={arXiv:1802.00927},
  year={2018}
}"""


class View(LSTMSteps):
    """Runs the LSTM of one modality step by step, because the fused kernel returns only the last cell state.

    Args:
        input_size: The feature dimension.
        hidden_size: The hidden size.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size)
        self.loop = Loop()

    def forward(self, inputs: Tensor) -> Tensor:
        """Computes the hidden state and the cell state of every word.

        Args:
            inputs: (batch, words, input_size).

        Returns:
            (batch, words, 2, hidden_size), with the hidden state first.
        """
        projections = super().forward(inputs)
        initial_state = [projections.new_zeros(inputs.shape[0], self.size) for _ in range(2)]
        return torch.stack(self.loop(self._update_state, initial_state, [projections]), 2)

    def _update_state(self, state: list[Tensor], step_inputs: list[Tensor]) -> list[Tensor]:
        return list(self.step(*step_inputs, *state))


class GatedMemory(nn.Module):
    """Updates the multi-view gated memory u after each word.

    Args:
        width: The dimension of the attended cell states q.
        config: The model config.
    """

    def __init__(self, width: int, config: MFNConfig) -> None:
        super().__init__()
        memory_size = config.memory_size
        _, proposal_size, forget_gate_size, input_gate_size, _ = config.network_sizes
        self.gate_sizes = [forget_gate_size, input_gate_size]
        self.proposal = perceptron(width, proposal_size, memory_size, dropout=config.dropout)
        # The first layers of both gates are fused, then split by input (q or u). Only `from_memory` runs in the loop.
        self.from_attended = nn.Linear(width, sum(self.gate_sizes))
        self.from_memory = nn.Linear(memory_size, sum(self.gate_sizes), bias=False)
        self.keep = nn.Linear(forget_gate_size, memory_size)
        self.admit = nn.Linear(input_gate_size, memory_size)
        self.dropout = nn.Dropout(config.dropout)
        self.loop = Loop()

    def forward(self, attended: Tensor) -> Tensor:
        """Computes the memory after every word.

        Args:
            attended: (batch, words, width).

        Returns:
            (batch, words, memory_size).
        """
        proposals = self.proposal(attended).tanh()
        initial_memory = torch.zeros_like(proposals[:, 0])
        return self.loop(self.step, [initial_memory], [self.from_attended(attended), proposals])[0]

    def step(self, state: list[Tensor], step_inputs: list[Tensor]) -> list[Tensor]:
        [memory] = state
        projection, proposal = step_inputs
        gate_hidden = self.dropout((projection + self.from_memory(memory)).relu())
        forget_hidden, input_hidden = gate_hidden.split(self.gate_sizes, -1)
        return [self.keep(forget_hidden).sigmoid() * memory + self.admit(input_hidden).sigmoid() * proposal]


class MFNModel(MSAModel):
    """Fuses the cell states of one LSTM per modality with delta-memory attention and a gated memory."""

    config: MFNConfig
    citation = CITATION
    word_level = True
    replayable = True

    def build(self, config: MFNConfig) -> None:
        """Creates the LSTMs, the attention network, the gated memory and the head."""
        hidden_sizes = config.sizes("hidden_sizes")
        attention_size, *_, head_size = config.network_sizes
        total_size = sum(hidden_sizes.values())
        self.encoders = nn.ModuleDict(
            {modality: View(config.width(modality), size) for modality, size in hidden_sizes.items()}
        )
        self.attention = perceptron(2 * total_size, attention_size, 2 * total_size, dropout=config.dropout)
        self.memory = GatedMemory(2 * total_size, config)
        self.head = perceptron(total_size + config.memory_size, head_size, self.task.width, dropout=config.dropout)

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels) from the hidden states and the memory of the last word."""
        views = [self.encoders[modality](values) for modality, (values, _) in self.streams(batch).items()]
        hidden, cells = torch.cat(views, -1).unbind(2)
        previous_cells = pad(cells, (0, 0, 1, 0))[:, :-1]
        cell_pairs = torch.cat([previous_cells, cells], -1)
        memories = self.memory(cell_pairs * self.attention(cell_pairs).softmax(-1))
        return self.head(last_observed(torch.cat([hidden, memories], -1), batch.word_mask))
