"""LF-LSTM: the late-fusion baseline of Li et al., arXiv 2103.10572.

Equation: y = MLP([LSTM_t(t)[-1]; LSTM_a(a)[-1]; LSTM_v(v)[-1]]), for text, audio and vision features t, a and v.
"""

import torch
from torch import Tensor, nn

from hf_msa.core import Batch, FinalState, MSAModel, perceptron
from hf_msa.models.lf_lstm.configuration import LFLSTMConfig


class LFLSTMModel(MSAModel):
    """Concatenates the final hidden states of one LSTM per modality (late fusion)."""

    config: LFLSTMConfig
    replayable = True

    def build(self, config: LFLSTMConfig) -> None:
        """Creates the LSTMs and the head."""
        hidden_sizes = config.sizes("hidden_sizes")
        self.encoders = nn.ModuleDict(
            {modality: FinalState(config.width(modality), size) for modality, size in hidden_sizes.items()}
        )
        self.head = perceptron(sum(hidden_sizes.values()), config.head_size, self.task.width, dropout=config.dropout)

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels)."""
        return self.head(torch.cat(list(self.summaries(batch).values()), -1))
