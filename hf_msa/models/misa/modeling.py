"""MISA: Hazarika et al., "Modality-Invariant and -Specific Representations", arXiv 2005.03545.

Equations, where e_m is the pooled representation of modality m:
    Projection: u_m = LayerNorm(relu(Linear(e_m)))
    Subspaces: p_m = sigmoid(Linear_m(u_m)) is private, and c_m = sigmoid(Linear(u_m)) is shared
    Loss: task + reconstruction + alpha * difference (orthogonality) + beta * similarity (central moment discrepancy)
"""

from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from hf_msa.core import Batch, BiLSTM, DotProductAttention, MSAModel, Scored, masked_mean, perceptron
from hf_msa.models.misa.configuration import MISAConfig

CITATION = """@article{hazarika2020misa,
  title={MISA: Modality-Invariant and -Specific Representations for Multimodal Sentiment Analysis},
  author={Hazarika and Zimmermann and Poria},
  journal={arXiv:2005.03545},
  year={2020}
}"""
MOMENTS = 5


class FrameSummary(nn.Module):
    """Pools a sequence to the final states of two stacked BiLSTMs.

    Args:
        width: The feature dimension.
        size: The hidden size of each LSTM direction.
    """

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.lower = BiLSTM(width, size)
        self.norm = nn.LayerNorm(2 * size)
        self.upper = BiLSTM(2 * size, size)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        """Pools the frames.

        Args:
            frames, mask: (batch, frames, width) and (batch, frames).

        Returns:
            (batch, 4 * size), in the order forward 1, forward 2, backward 1, backward 2.
        """
        lower_states = self.lower(frames, mask)
        upper_states = self.upper(self.norm(lower_states), mask)
        lower_forward, lower_backward = BiLSTM.final_states(lower_states, mask)
        upper_forward, upper_backward = BiLSTM.final_states(upper_states, mask)
        return torch.cat([lower_forward, upper_forward, lower_backward, upper_backward], -1)


class Encoder(nn.Module):
    """Computes u_m = LayerNorm(relu(Linear(e_m))). Text uses mean pooling, and other modalities `FrameSummary`.

    Args:
        modality: The modality name.
        config: The model config.
    """

    def __init__(self, modality: str, config: MISAConfig) -> None:
        super().__init__()
        feature_dim = config.width(modality)
        lstm_size = min(feature_dim, config.most_lstm_size)
        self.summary = None if modality == "text" else FrameSummary(feature_dim, lstm_size)
        pooled_size = feature_dim if self.summary is None else 4 * lstm_size
        self.projection = nn.Linear(pooled_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        """Pools and projects one modality.

        Args:
            values, mask: (batch, length, feature_dim) and (batch, length).

        Returns:
            (batch, hidden_size).
        """
        pooled = masked_mean(values, mask) if self.summary is None else self.summary(values, mask)
        return self.norm(self.projection(pooled).relu())


class Fusion(nn.Module):
    """Applies one post-norm transformer layer without positional encodings.

    Args:
        config: The model config.
    """

    def __init__(self, config: MISAConfig) -> None:
        super().__init__()
        hidden_size = config.hidden_size
        self.projections = nn.Linear(hidden_size, 3 * hidden_size)
        self.output = nn.Linear(hidden_size, hidden_size)
        self.attend = DotProductAttention(config.num_heads, config.dropout)
        self.dropout = nn.Dropout(config.dropout)
        self.feed_forward = perceptron(hidden_size, config.feed_forward_size, hidden_size, dropout=config.dropout)
        self.attention_norm = nn.LayerNorm(hidden_size)
        self.feed_forward_norm = nn.LayerNorm(hidden_size)

    def forward(self, vectors: Tensor) -> Tensor:
        """Applies self-attention over the private and shared vectors.

        Args:
            vectors: (batch, 2 * modalities, hidden_size).

        Returns:
            (batch, 2 * modalities, hidden_size).
        """
        queries, keys, values = self.projections(vectors).chunk(3, -1)
        attended = self.attend(queries, keys, values, torch.ones_like(vectors[..., 0]).bool())
        vectors = self.attention_norm(vectors + self.dropout(self.output(attended)))
        return self.feed_forward_norm(vectors + self.dropout(self.feed_forward(vectors)))


class MISAModel(MSAModel):
    """Projects each modality into a private and a shared subspace, and fuses the results with a transformer layer."""

    config: MISAConfig
    citation = CITATION
    replayable = True

    def build(self, config: MISAConfig) -> None:
        """Creates the encoders, the subspace projections, the decoders, the fusion layer and the head."""
        config.require_standard_modalities()
        size = config.hidden_size
        modalities = config.modalities
        self.encoders = nn.ModuleDict({modality: Encoder(modality, config) for modality in modalities})
        self.private = nn.ModuleDict({modality: nn.Linear(size, size) for modality in modalities})
        self.decoders = nn.ModuleDict({modality: nn.Linear(size, size) for modality in modalities})
        self.shared = nn.Linear(size, size)
        self.fusion = Fusion(config)
        self.head = perceptron(2 * len(modalities) * size, 3 * size, self.task.width, dropout=config.dropout)

    def score(self, batch: Batch) -> Tensor | Scored:
        """Returns outputs of shape (batch, num_labels), with the auxiliary losses if `batch` has labels."""
        pooled = self.summaries(batch)
        modalities = [modality for modality in ("text", "vision", "audio") if modality in pooled]
        private = [self.private[modality](pooled[modality]).sigmoid() for modality in modalities]
        shared = [self.shared(pooled[modality]).sigmoid() for modality in modalities]
        outputs = self.head(self.fusion(torch.stack(private + shared, 1)).flatten(1))
        if batch.labels is None:
            return outputs

        reconstruction_losses = [
            mse_loss(self.decoders[modality](private_vector + shared_vector).float(), pooled[modality].float())
            for modality, private_vector, shared_vector in zip(modalities, private, shared, strict=True)
        ]
        orthogonal_pairs = [*zip(private, shared, strict=True), *combinations(private, 2)]
        difference_losses = [overlap(*pair) for pair in orthogonal_pairs]
        losses = {
            "reconstruction": torch.stack(reconstruction_losses).mean(),
            "difference": self.config.difference_weight * torch.stack(difference_losses).sum(),
        }
        if len(shared) > 1:
            discrepancies = [moment_distance(*pair) for pair in combinations(shared, 2)]
            losses["similarity"] = self.config.similarity_weight * torch.stack(discrepancies).mean()
        return Scored(outputs, losses)


def overlap(first: Tensor, second: Tensor) -> Tensor:
    """Computes mean((A^T B)^2), after centering both matrices over the batch and normalizing their rows.

    Args:
        first: A, of shape (batch, hidden_size).
        second: B, of shape (batch, hidden_size).

    Returns:
        A scalar loss.
    """
    centered = [vectors.float() - vectors.float().mean(0) for vectors in (first, second)]
    first, second = (vectors / (vectors.detach().norm(dim=1, keepdim=True) + 1e-6) for vectors in centered)
    return (first.T @ second).float().square().mean()


def moment_distance(first: Tensor, second: Tensor) -> Tensor:
    """Computes the central moment discrepancy (CMD) between two samples, up to order `MOMENTS`.

    Args:
        first: A sample of shape (batch, hidden_size).
        second: A sample of the same shape.

    Returns:
        A scalar loss.
    """
    samples = torch.stack([first, second]).float()
    means = samples.mean(1, keepdim=True)
    moments = [means[:, 0]]
    moments += [(samples - means).pow(order).mean(1) for order in range(2, MOMENTS + 1)]
    stacked_moments = torch.stack(moments, 1)
    # `norm` has a finite gradient at 0, unlike the square root of a sum of squares.
    return (stacked_moments[0] - stacked_moments[1]).norm(dim=-1).sum()
