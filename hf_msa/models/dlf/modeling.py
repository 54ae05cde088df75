"""DLF: Wang et al., "DLF: Disentangled-Language-Focused Multimodal Sentiment Analysis", arXiv 2412.12225.

Equations, where E is a causal transformer, R(x) = x + MLP(x), `final` is the last valid step, and t the first modality:
    Disentanglement: X_m = Conv1D(m); s_m = E_m(X_m); c_m = E_shared(X_m)
    Shared branch: z = [final E(c_m) for each m]
    Specific branches: r_t = R(final E(s_t)); r_m = R(final E(E(s_t, s_m)))
    Output: y = Linear R([sigmoid Linear r_m for each m; sigmoid Linear z])
    Losses: the task loss of each branch, and the reconstruction, cycle, orthogonality and triplet losses

Unlike in the authors' code, padding is masked in every layer and loss, and the triplet loss reads the mean of c_m
instead of its flattened steps, so clips can have any length.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from hf_msa.core import Batch, MSAModel, Scored, masked_mean, perceptron
from hf_msa.core.crossmodal import Head, Projection, Transformer
from hf_msa.models.dlf.configuration import DLFConfig

CITATION = """@inproceedings{wang2025dlf,
  title={DLF: Disentangled-Language-Focused Multimodal Sentiment Analysis},
  author={Wang and Zhou and Wu and Chen and Hu},
  booktitle={AAAI},
  year={2025}
}"""
FIRST_MODALITY_LOSS_WEIGHT = 3
TRIPLET_MARGIN_PER_POINT = 0.15
MAX_TRIPLET_CLIPS = 64  # The loss is cubic in the number of clips, so it uses the start of a larger batch.
AUDIO_ATTENTION_DROPOUT_RATIO = 2 / 3  # 0.2 at the default `attention_dropout`. Vision has none.


class ModalityBranch(nn.Module):
    """Holds the layers of one modality.

    Args:
        modality: The modality.
        config: The model config.
        output_size: The number of outputs.
    """

    def __init__(self, modality: str, config: DLFConfig, output_size: int) -> None:
        super().__init__()
        size = config.hidden_size
        is_first = modality == config.modalities[0]
        dropout_ratio = {"audio": AUDIO_ATTENTION_DROPOUT_RATIO, "vision": 0}.get(modality, 1)
        build = partial(Transformer, size, config, is_causal=True)
        self.specific = build(dropout_ratio=dropout_ratio)
        self.shared_summary = build(dropout_ratio=dropout_ratio)
        self.cross = None if is_first else build(dropout_ratio=dropout_ratio)
        self.specific_summary = build(extra_layers=0 if is_first else 1)
        self.residual = perceptron(size, size, size, dropout=config.text_dropout)
        self.gate = nn.Linear(size, size)
        self.output = nn.Linear(size, output_size)
        self.decoder = nn.Linear(2 * size, size, bias=False)
        self.triplet_projection = nn.Linear(size, size)

    def summarize_specific(self, first_specific: Tensor, specific: Tensor, mask: Tensor) -> Tensor:
        """Computes r_m, of shape (batch, size), from s_t and s_m, each (batch, words, size), and their mask."""
        states = specific if self.cross is None else self.cross.cross(first_specific, (specific, mask))
        summary = self.specific_summary.last(states, mask)
        return summary + self.residual(summary)


class DLFModel(MSAModel):
    """Splits each modality into shared and specific parts, and lets the first modality attend to the specific parts."""

    config: DLFConfig
    citation = CITATION
    word_level = True
    encoders: Any
    branches: Any

    def build(self, config: DLFConfig) -> None:
        """Creates the convolutions, the shared transformer, the branches and the heads."""
        size = config.hidden_size
        output_size = self.task.width
        shared_size = len(config.modalities) * size
        self.encoders = nn.ModuleDict()
        self.branches = nn.ModuleDict()
        for modality in config.modalities:
            dropout = config.text_dropout if modality == "text" else 0
            self.encoders[modality] = Projection(config.width(modality), size, config.kernel_size, dropout)
            self.branches[modality] = ModalityBranch(modality, config, output_size)
        self.shared = Transformer(size, config, is_causal=True)
        self.shared_gate = nn.Linear(shared_size, shared_size)
        self.shared_head = Head(shared_size, output_size, config.text_dropout)
        self.head = Head(2 * shared_size, output_size, config.text_dropout)

    def score(self, batch: Batch) -> Tensor | Scored:
        """Returns outputs of shape (batch, num_labels), with the auxiliary losses if `batch` has labels."""
        first_modality = self.config.modalities[0]
        mask = self.encoders[first_modality].whole_windows(batch.word_mask)
        inputs = self.summaries(batch)
        specific = {modality: branch.specific(inputs[modality], mask) for modality, branch in self.branches.items()}
        shared = {modality: self.shared(states, mask) for modality, states in inputs.items()}
        shared_summary = torch.cat(
            [branch.shared_summary.last(shared[modality], mask) for modality, branch in self.branches.items()], -1
        )
        summaries = {
            modality: branch.summarize_specific(specific[first_modality], specific[modality], mask)
            for modality, branch in self.branches.items()
        }
        gates = [branch.gate(summaries[modality]) for modality, branch in self.branches.items()]
        outputs = self.head(torch.cat([*gates, self.shared_gate(shared_summary)], -1).sigmoid())
        if batch.labels is None:
            return outputs

        task = self.task
        losses = {"shared": task.loss(task.logits(self.shared_head(shared_summary)), batch.labels)}
        for modality, branch in self.branches.items():
            weight = FIRST_MODALITY_LOSS_WEIGHT if modality == first_modality else 1
            losses[f"{modality}_branch"] = weight * task.loss(
                task.logits(branch.output(summaries[modality])), batch.labels
            )
        losses |= self._compute_disentanglement_losses(inputs, specific, shared, mask, task.targets(batch.labels))
        return Scored(outputs, losses=losses)

    def _compute_disentanglement_losses(
        self,
        inputs: dict[str, Tensor],
        specific: dict[str, Tensor],
        shared: dict[str, Tensor],
        mask: Tensor,
        targets: Tensor,
    ) -> dict[str, Tensor]:
        errors, similarities, embeddings = [], [], []
        for modality, branch in self.branches.items():
            reconstruction = branch.decoder(torch.cat([specific[modality], shared[modality]], -1))
            errors.append((reconstruction - inputs[modality]).float().square())
            errors.append((branch.specific(reconstruction, mask) - specific[modality]).float().square())
            similarities.append(cosine_similarity(specific[modality].float(), shared[modality].float(), -1).relu())
            embeddings.append(branch.triplet_projection(masked_mean(shared[modality], mask))[:MAX_TRIPLET_CLIPS])
        reconstruction_loss = masked_mean(torch.stack(errors).sum(0), mask).mean()
        orthogonality_loss = masked_mean(torch.stack(similarities).sum(0)[..., None], mask).mean()
        triplet_loss = compute_triplet_loss(
            torch.cat(embeddings), targets[:MAX_TRIPLET_CLIPS].repeat(len(embeddings), 1)
        )
        return {
            "reconstruction": self.config.reconstruction_weight * reconstruction_loss,
            "orthogonality": self.config.similarity_weight * orthogonality_loss,
            "triplet": self.config.similarity_weight * triplet_loss,
        }


def compute_triplet_loss(embeddings: Tensor, targets: Tensor) -> Tensor:
    """Averages max(0, margin - cos(i, p) + cos(i, n)) over (p, n), then over the anchors i that have such a pair.

    A positive p is another embedding with the target of i. The margin grows with the distance to the target of n.

    Args:
        embeddings, targets: (count, size) and (count, outputs).

    Returns:
        A scalar.
    """
    unit_vectors = normalize(embeddings.float(), dim=-1)
    similarities = (unit_vectors @ unit_vectors.T).float()
    distances = (targets[:, None] - targets).abs().amax(-1)
    is_positive = (distances == 0) & ~torch.eye(len(targets), dtype=torch.bool, device=targets.device)
    is_triplet = is_positive[:, :, None] & (distances > 0)[:, None]
    losses = ((TRIPLET_MARGIN_PER_POINT * distances + similarities)[:, None] - similarities[:, :, None]).relu()
    triplet_counts = is_triplet.sum((1, 2))
    anchor_losses = (losses * is_triplet).sum((1, 2)) / triplet_counts.clamp(min=1)
    return anchor_losses.sum() / (triplet_counts > 0).sum().clamp(min=1)
