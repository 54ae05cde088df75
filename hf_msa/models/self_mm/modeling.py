"""Self-MM: Yu et al., "Learning Modality-Specific Representations with Self-Supervised Multi-Task Learning for
Multimodal Sentiment Analysis", arXiv 2102.04830.

Equations, where k is a modality m or the fused branch f, and y is the label:
    Branch: F_k = relu(Linear(dropout(e_k))), and the output is MLP(F_k)
    Relative distance: r_k = (D_neg - D_pos) / D_pos, for the distances of F_k to the class centers
    Label generation: t_m = (y * r_m / r_f + y + r_m - r_f) / 2
    Momentum update at epoch i: y_m = ((i - 1) * y_m + 2 * t_m) / (i + 1)

Labels and targets are on the scale of the outputs, with one column per output. Classification targets are 1 or -1.
"""

import warnings

import torch
from torch import Tensor, nn

from hf_msa.core import Batch, FinalState, FirstToken, MSAModel, Scored, perceptron
from hf_msa.models.self_mm.configuration import SelfMMConfig

CITATION = """@article{yu2021selfmm,
  title={Learning Modality-Specific Representations with Self-Supervised Multi-Task Learning for Multimodal
         Sentiment Analysis},
  author={Yu and Xu and Yuan and Wu},
  journal={arXiv:2102.04830},
  year={2021}
}"""
FUSED = "fused"
EPSILON = 1e-8


class Branch(nn.Module):
    """Computes the features F_k and the outputs of a unimodal or the fused task.

    Args:
        width: The input dimension.
        size: The dimension of F_k.
        outputs: The output dimension.
        dropout: The dropout probability of the inputs.
    """

    def __init__(self, width: int, size: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, size), nn.ReLU())
        self.output = perceptron(size, size, outputs)

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Computes the features and the outputs.

        Args:
            pooled: (batch, width).

        Returns:
            (batch, size) and (batch, outputs).
        """
        features = self.features(pooled)
        return features, self.output(features)


class SelfMMModel(MSAModel):
    """Trains the fused task jointly with one auxiliary task per modality, whose labels the model generates."""

    config: SelfMMConfig
    citation = CITATION
    replayable = True

    def build(self, config: SelfMMConfig) -> None:
        """Creates the encoders, the fused branch and the unimodal branches."""
        config.require_standard_modalities()
        lstm_sizes = {"audio": config.audio_size, "vision": config.vision_size}
        pooled_sizes = {}
        self.encoders = nn.ModuleDict()
        for modality in self.nonverbal:
            size = lstm_sizes[modality]
            self.encoders[modality] = FinalState(config.width(modality), size, size)
            pooled_sizes[modality] = size
        if "text" in config.modalities:
            self.encoders["text"] = FirstToken()
            pooled_sizes["text"] = config.width("text")
        num_labels = self.task.width
        self.head = Branch(sum(pooled_sizes.values()), config.fusion_size, num_labels, config.dropout)
        self.branches = nn.ModuleDict()
        for modality, size in config.sizes("feature_sizes").items():
            self.branches[modality] = Branch(pooled_sizes[modality], size, num_labels, config.dropout)

    def start_state(self, labels: Tensor) -> dict[str, Tensor]:
        """Returns the initial per-clip state: an epoch counter, zero features, and targets equal to the labels."""
        state = {"epochs": torch.zeros(len(labels), 1, device=labels.device)}
        feature_sizes = {FUSED: self.config.fusion_size, **self.config.sizes("feature_sizes")}
        for branch, size in feature_sizes.items():
            state[f"features_{branch}"] = torch.zeros(len(labels), size, device=labels.device)
            state[f"targets_{branch}"] = self.task.targets(labels).float()
        return state

    def score(self, batch: Batch) -> Tensor | Scored:
        """Returns outputs of shape (batch, num_labels), with the unimodal losses if `batch.state` is set."""
        pooled = self.summaries(batch)
        fused_features, outputs = self.head(torch.cat(list(pooled.values()), -1))
        if batch.state is None:
            if self.training:
                warnings.warn(
                    "Self-MM's unimodal losses are disabled because batch.state is None; train with hf_msa's Trainer",
                    stacklevel=1,
                )
            return outputs

        features = {FUSED: fused_features}
        losses = {}
        labels = batch.state[f"targets_{FUSED}"][batch.clip_index]
        for modality, vectors in pooled.items():
            features[modality], unimodal_outputs = self.branches[modality](vectors)
            targets = batch.state[f"targets_{modality}"][batch.clip_index]
            weights = (targets - labels).abs().tanh()
            losses[modality] = (weights * (unimodal_outputs - targets).abs()).mean()
        with torch.no_grad(), torch.autocast(outputs.device.type, enabled=False):
            return Scored(outputs, losses, self.next_state(batch.state, batch.clip_index, features))

    def next_state(
        self, state: dict[str, Tensor], clip_indices: Tensor, features: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Generates the unimodal targets. The targets of a clip are first updated in its second epoch.

        Args:
            state: The state of all training clips.
            clip_indices: The index in `state` of each clip of the batch.
            features: F_k for each branch, of shape (batch, size).

        Returns:
            The updated state entries of the clips in the batch.
        """
        features = {branch: values.float() for branch, values in features.items()}
        distances = {
            branch: _compute_relative_distance(values, state[f"features_{branch}"], state[f"targets_{branch}"])
            for branch, values in features.items()
        }
        labels = state[f"targets_{FUSED}"][clip_indices]
        epoch = state["epochs"][clip_indices] + 1
        max_target = 3 if self.task.scale else 1
        fused_distance = distances[FUSED]
        new_state = {"epochs": epoch} | {f"features_{branch}": values for branch, values in features.items()}
        for modality in self.branches:
            distance = distances[modality]
            generated = (labels * distance / (fused_distance + EPSILON) + labels + distance - fused_distance) / 2
            generated = generated.nan_to_num().clamp(-max_target, max_target)
            previous = state[f"targets_{modality}"][clip_indices]
            updated = ((epoch - 1) * previous + 2 * generated) / (epoch + 1)
            new_state[f"targets_{modality}"] = torch.where(epoch > 1, updated, previous)
        return new_state


def _compute_relative_distance(features: Tensor, stored_features: Tensor, targets: Tensor) -> Tensor:
    """Returns r_k, which is positive if `features` are closer to the positive than to the negative class center."""
    membership = torch.stack([targets > 0, targets < 0]).mT.to(stored_features.dtype)
    centers = membership @ stored_features / membership.sum(-1, keepdim=True).clamp(min=1)
    positive_distance, negative_distance = (features[None, :, None] - centers[:, None]).norm(dim=-1)
    return (negative_distance - positive_distance) / (positive_distance + EPSILON)
