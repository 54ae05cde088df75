"""Example of a custom model. Copy this file to any directory, edit it, and run `hf-msa train --model own_model.py`."""

import torch
from torch import Tensor, nn

from hf_msa.core import Batch, MSAConfig, MSAModel, Scored, masked_mean, perceptron, setting


class GatedSumConfig(MSAConfig):
    """Stores the hyperparameters of `GatedSumModel`."""

    model_type = "gated-sum"

    # Each setting becomes a validated command-line flag, such as --hidden_size 64.
    hidden_size: int = setting(32, "dimension of the pooled representations", 1)
    agreement: float | int = setting(0.1, "weight of the cross-modal variance loss", 0)


class GatedSumModel(MSAModel):
    """Applies mean pooling to each modality, and sums the results with learned gates."""

    config: GatedSumConfig

    def build(self, config: GatedSumConfig) -> None:
        """Creates the layers."""
        size = config.hidden_size
        self.encoders = nn.ModuleDict({m: perceptron(config.width(m), size, size) for m in config.modalities})
        self.gate = nn.Linear(size, size)
        self.head = perceptron(size, size, self.task.width, dropout=config.dropout)

    def score(self, batch: Batch) -> Tensor | Scored:
        """Returns outputs of shape (batch, num_labels), with an auxiliary loss if `batch` has labels."""
        # Each stream is a (batch, length, feature_dim) tensor and its mask, which is all False for a missing modality.
        streams = self.streams(batch)
        summaries = torch.stack([masked_mean(self.encoders[m](values), mask) for m, (values, mask) in streams.items()])
        outputs = self.head((self.gate(summaries).sigmoid() * summaries).sum(0))
        if batch.labels is None:
            return outputs
        spread = (summaries - summaries.mean(0)).square().mean()
        return Scored(outputs, losses={"agreement": self.config.agreement * spread})
