"""Layers that pool a masked sequence into one vector."""

from torch import Tensor, nn

from hf_msa.core.configuration import MSAConfig
from hf_msa.core.layers import last_observed, masked_mean, perceptron
from hf_msa.core.recurrent import FinalState


class MeanSummary(nn.Module):
    """Applies mean pooling, dropout and three linear layers with ReLU.

    Args:
        width: The input feature dimension.
        size: The hidden and output size.
        dropout: The dropout probability of the pooled input.
    """

    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.layers = perceptron(width, size, size, size)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        """Pools the valid frames.

        Args:
            frames: Shape (batch, length, width).
            mask: Shape (batch, length); True at valid frames.

        Returns:
            A tensor of shape (batch, size).
        """
        return self.layers(self.dropout(masked_mean(frames, mask))).relu()


class FirstToken(nn.Module):
    """Selects the hidden state of the token that represents the text, such as [CLS].

    Attributes:
        summary_token: "first", or "last" for XLNet and causal encoders. `MSAModel` copies it from the config after
            `build`.
    """

    summary_token = "first"

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Selects the first token, or the last valid token if `summary_token` is "last".

        Args:
            states: Shape (batch, tokens, hidden_size).
            mask: Shape (batch, tokens); True at valid tokens.

        Returns:
            A tensor of shape (batch, hidden_size).
        """
        return last_observed(states, mask) if self.summary_token == "last" else states[:, 0]


def lstm_and_mean_summaries(config: MSAConfig, sizes: dict[str, int], text_output: int) -> nn.ModuleDict:
    """Builds a `FinalState` LSTM for text and a `MeanSummary` for each other modality.

    Args:
        config: Provides the input dimensions and the dropout probability.
        sizes: The hidden size of each modality, as returned by `MSAConfig.sizes`.
        text_output: The output size of the text module. The other modules output their hidden size.

    Returns:
        The modules by modality, for use as `MSAModel.encoders`.
    """
    encoders = nn.ModuleDict()
    for modality, size in sizes.items():
        if modality == "text":
            encoders[modality] = FinalState(config.width(modality), size, text_output, config.dropout)
        else:
            encoders[modality] = MeanSummary(config.width(modality), size, config.dropout)
    return encoders
