"""EF-LSTM: Williams et al., "Recognizing Emotions in Video Using Multimodal DNN Feature Fusion", Challenge-HML 2018.

Equation: y = MLP(dropout(LSTM([t; a; v]))[-1]), where t, a and v are the word-aligned text, audio and vision features.
"""

import torch
from torch import Tensor, nn

from hf_msa.core import LSTM, Batch, MSAModel, last_observed, perceptron
from hf_msa.models.ef_lstm.configuration import EFLSTMConfig


class EFLSTMModel(MSAModel):
    """Applies a stacked LSTM to the concatenated word-aligned features (early fusion)."""

    config: EFLSTMConfig
    word_level = True
    replayable = True

    def build(self, config: EFLSTMConfig) -> None:
        """Creates the LSTM layers and the head."""
        hidden_size = config.hidden_size
        feature_dim = sum(config.width(modality) for modality in config.modalities)
        input_sizes = [feature_dim] + [hidden_size] * (config.num_layers - 1)
        self.lstms = nn.ModuleList(LSTM(input_size, hidden_size) for input_size in input_sizes)
        self.dropout = nn.Dropout(config.dropout)
        self.head = perceptron(hidden_size, hidden_size, self.task.width, dropout=config.dropout)

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels) from the hidden state of the last word."""
        states = torch.cat([values for values, _ in self.streams(batch).values()], -1)
        for lstm in self.lstms:
            states = self.dropout(lstm(states))
        return self.head(last_observed(states, batch.word_mask))
