"""Example of multi-task learning on the unimodal labels of CH-SIMS.

hf-msa train --model multi_task_model.py --data SIMS/label.csv --recipe sims --metadata_columns label_T label_A label_V
"""

import torch
from torch import Tensor, nn

from hf_msa.core import Batch, MSAConfig, MSAModel, Scored, masked_mean, perceptron, setting

LABEL_COLUMNS = {"text": "label_T", "audio": "label_A", "vision": "label_V"}


class MultiTaskConfig(MSAConfig):
    """Stores the hyperparameters of `MultiTaskModel`."""

    model_type = "multi-task"

    hidden_size: int = setting(64, "dimension of the pooled representations", 1)
    unimodal_weight: float | int = setting(0.5, "weight of the loss of each unimodal prediction", 0)


class MultiTaskModel(MSAModel):
    """Predicts the label of the clip from all modalities, and the label of each modality from that modality."""

    config: MultiTaskConfig

    def build(self, config: MultiTaskConfig) -> None:
        """Creates the layers."""
        size = config.hidden_size
        self.encoders = nn.ModuleDict({m: perceptron(config.width(m), size, size) for m in config.modalities})
        self.unimodal_heads = nn.ModuleDict({m: nn.Linear(size, self.task.width) for m in config.modalities})
        self.head = perceptron(len(config.modalities) * size, size, self.task.width, dropout=config.dropout)

    def score(self, batch: Batch) -> Tensor | Scored:
        """Returns outputs of shape (batch, 1), with the unimodal losses if `batch` has labels."""
        pooled = {m: masked_mean(self.encoders[m](values), mask) for m, (values, mask) in self.streams(batch).items()}
        outputs = self.head(torch.cat(list(pooled.values()), -1))
        if batch.labels is None:  # Metadata accompanies the labels, so a prediction cannot depend on it.
            return outputs
        losses = {}
        for modality, head in self.unimodal_heads.items():
            loss = self.task.loss(self.task.logits(head(pooled[modality])), batch.metadata[LABEL_COLUMNS[modality]])
            losses[modality] = self.config.unimodal_weight * loss
        return Scored(outputs, losses=losses)
