"""MARN: Zadeh et al., "Multi-attention Recurrent Network for Human Communication Comprehension", arXiv 1802.00923.

Equations, at word i:
    Long-short term hybrid memory: h_m[i], c_m[i] = LSTM_m(x_m[i], [h_m[i-1]; z[i-1]], c_m[i-1])
    Multi-attention block: z[i] = G([s_t; s_a; s_v]), where s_m reduces the slice of modality m in K
        softmax-weighted copies of [h_t; h_a; h_v]
"""

from typing import Any

import torch
from torch import Tensor, nn

from hf_msa.core import Batch, Loop, LSTMSteps, MSAModel, last_observed, perceptron
from hf_msa.models.marn.configuration import MARNConfig

CITATION = """@article{zadeh2018marn,
  title={Multi-attention Recurrent Network for Human Communication Comprehension},
  author={Zadeh and Liang and Poria and Vij and Cambria and Morency},
  journal={arXiv:1802.00923},
  year={2018}
}"""


class MultiAttentionBlock(nn.Module):
    """Computes the cross-modal code z = G([s_t; s_a; s_v]).

    Args:
        config: The model config.
    """

    def __init__(self, config: MARNConfig) -> None:
        super().__init__()
        self.sizes = list(config.sizes("hidden_sizes").values())
        num_attentions = config.num_attentions
        total_size = sum(self.sizes)
        reduced_sizes = [max(1, size // 2) for size in self.sizes]
        self.attention = perceptron(
            total_size, num_attentions * config.head_size, num_attentions * total_size, dropout=config.dropout
        )
        self.reductions = nn.ModuleList(
            perceptron(num_attentions * size, size, reduced_size, dropout=config.dropout)
            for size, reduced_size in zip(self.sizes, reduced_sizes, strict=True)
        )
        self.width = sum(reduced_sizes)
        self.code = perceptron(self.width, self.width, self.width)

    def forward(self, hidden: Tensor) -> Tensor:
        """Computes z for one word.

        Args:
            hidden: (batch, sum(sizes)), the concatenated hidden states.

        Returns:
            (batch, width).
        """
        weights = self.attention(hidden).unflatten(1, (-1, hidden.shape[1])).softmax(-1)
        attended = (weights * hidden[:, None]).split(self.sizes, -1)
        reduced = [layer(states.flatten(1)) for layer, states in zip(self.reductions, attended, strict=True)]
        return self.code(torch.cat(reduced, -1).sigmoid())


class MARNModel(MSAModel):
    """Runs one LSTM per modality, each conditioned on the cross-modal code z of the previous word."""

    config: MARNConfig
    citation = CITATION
    word_level = True
    replayable = True
    lstms: Any

    def build(self, config: MARNConfig) -> None:
        """Creates the multi-attention block, the LSTMs and the head."""
        hidden_sizes = config.sizes("hidden_sizes")
        self.block = MultiAttentionBlock(config)
        code_size = self.block.width
        self.lstms = nn.ModuleDict(
            {modality: LSTMSteps(config.width(modality), size, code_size) for modality, size in hidden_sizes.items()}
        )
        self.loop = Loop()
        fused_size = code_size + sum(hidden_sizes.values())
        self.head = perceptron(fused_size, config.head_size, self.task.width, dropout=config.dropout)

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels) from z and the hidden states of the last word."""
        projections = [self.lstms[modality](values) for modality, (values, _) in self.streams(batch).items()]
        state_sizes = [self.block.width, *self.block.sizes, *self.block.sizes]
        initial_state = [projections[0].new_zeros(projections[0].shape[0], size) for size in state_sizes]
        states = self.loop(self.step, initial_state, projections)
        return self.head(last_observed(torch.cat(states[: 1 + len(projections)], -1), batch.word_mask))

    def step(self, state: list[Tensor], projections: list[Tensor]) -> list[Tensor]:
        """Advances the recurrence by one word.

        Args:
            state: z, then the hidden state of each modality, then the cell state of each modality.
            projections: The LSTM input projection of the word, for each modality.

        Returns:
            The next state, in the same layout.
        """
        code, *lstm_states = state
        modality_count = len(projections)
        hidden_states, cell_states = [], []
        for index, lstm in enumerate(self.lstms.values()):
            recurrent_input = torch.cat([lstm_states[index], code], -1)
            hidden, cell = lstm.step(projections[index], recurrent_input, lstm_states[modality_count + index])
            hidden_states.append(hidden)
            cell_states.append(cell)
        return [self.block(torch.cat(hidden_states, -1)), *hidden_states, *cell_states]
