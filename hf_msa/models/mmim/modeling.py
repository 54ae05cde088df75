"""MMIM: Han et al., "Improving Multimodal Fusion with Hierarchical Mutual Information Maximization for Multimodal
Sentiment Analysis", arXiv 2109.00412.

Equations, where e_m is the pooled representation of modality m:
    Input level: the Barber-Agakov bound I(e_t; e_m) >= E[log q(e_m | e_t)] + H(e_m), with a Gaussian q
    Entropy estimate: H = (logdet S+ + logdet S-) / 4, for the covariances of the positive and the negative clips
    Fusion level: the contrastive (InfoNCE) loss between e_m and its prediction from the fused representation
"""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import normalize

from hf_msa.core import Batch, BiLSTM, FirstToken, MSAModel, Scored, perceptron
from hf_msa.models.mmim.configuration import MMIMConfig

CITATION = """@article{han2021mmim,
  title={Improving Multimodal Fusion with Hierarchical Mutual Information Maximization for Multimodal
         Sentiment Analysis},
  author={Han and Chen and Poria},
  journal={arXiv:2109.00412},
  year={2021}
}"""
RIDGE = 1e-7  # Added to the diagonal, so that the covariance of identical points is invertible.


class FrameSummary(nn.Module):
    """Computes e_m as a linear projection of both final states of a BiLSTM.

    Args:
        width: The feature dimension.
        size: The hidden size of each LSTM direction, and the output dimension.
    """

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.lstm = BiLSTM(width, size)
        self.output = nn.Linear(2 * size, size)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        """Pools the frames.

        Args:
            frames, mask: (batch, frames, width) and (batch, frames).

        Returns:
            (batch, size).
        """
        return self.output(torch.cat(BiLSTM.final_states(self.lstm(frames, mask), mask), -1))


class Gaussian(nn.Module):
    """Models q(e_m | e_t) as a diagonal Gaussian.

    Args:
        text_width: The dimension of e_t.
        size: The dimension of e_m.
    """

    def __init__(self, text_width: int, size: int) -> None:
        super().__init__()
        self.mean = perceptron(text_width, size, size)
        self.log_variance = perceptron(text_width, size, size)

    def forward(self, text: Tensor, target: Tensor) -> Tensor:
        """Computes the negative log-likelihood of `target`, without the constant term.

        Args:
            text, target: (batch, text_width) and (batch, size).

        Returns:
            The mean over the batch.
        """
        # Without the lower bound of 0, a constant `target` would decrease the loss without limit.
        log_variance = self.log_variance(text).float().clamp(0, 8)
        squared_errors = (self.mean(text) - target).float().square()
        # Without the `log_variance` term, a large variance would reduce the loss to 0.
        return (squared_errors / log_variance.exp() + log_variance).sum(-1).mean() / 2


class MMIMModel(MSAModel):
    """Fuses the pooled modalities with an MLP, and maximizes mutual information with auxiliary losses."""

    config: MMIMConfig
    citation = CITATION
    replayable = True

    def build(self, config: MMIMConfig) -> None:
        """Creates the encoders, the fusion network, the head and the mutual information estimators."""
        lstm_size, fusion_size = config.lstm_size, config.fusion_size
        has_text = "text" in config.modalities
        self.encoders = nn.ModuleDict(
            {modality: FrameSummary(config.width(modality), lstm_size) for modality in self.nonverbal}
        )
        if has_text:
            self.encoders["text"] = FirstToken()
        pooled_sizes = {
            modality: config.width(modality) if modality == "text" else lstm_size for modality in config.modalities
        }
        self.fusion = nn.Sequential(
            nn.Dropout(config.dropout),
            nn.Linear(sum(pooled_sizes.values()), fusion_size),
            nn.Tanh(),
            nn.Linear(fusion_size, fusion_size),
            nn.Tanh(),
        )
        self.head = nn.Linear(fusion_size, self.task.width)
        self.predictors = nn.ModuleDict(
            {modality: nn.Linear(fusion_size, size) for modality, size in pooled_sizes.items()}
        )
        estimated_modalities = self.nonverbal if has_text else []
        self.estimators = nn.ModuleDict(
            {modality: Gaussian(pooled_sizes["text"], lstm_size) for modality in estimated_modalities}
        )
        self.projections = nn.ModuleDict(
            {modality: nn.Linear(lstm_size, lstm_size // 4) for modality in estimated_modalities}
        )

    def start_state(self, labels: Tensor) -> dict[str, Tensor]:
        """Returns the initial per-clip state: the latest projections, the step that computed them, and the targets."""
        if not self.projections:
            return {}
        zeros = torch.zeros(len(labels), self.config.lstm_size // 4, device=labels.device)
        return dict.fromkeys(self.projections, zeros) | {"step": zeros[:, 0], "targets": self.task.targets(labels)}

    def score(self, batch: Batch) -> Tensor | Scored:
        """Returns outputs of shape (batch, num_labels), with the auxiliary losses if `batch` has labels."""
        pooled = self.summaries(batch)
        fused = self.fusion(torch.cat(list(pooled.values()), -1))
        if batch.labels is None:
            return self.head(fused)

        contrastive_losses = [
            contrast(vectors, self.predictors[modality](fused)) for modality, vectors in pooled.items()
        ]
        scored = Scored(self.head(fused))
        scored.losses["contrastive"] = self.config.contrastive_weight * torch.stack(contrastive_losses).sum()
        weight = self.config.information_weight
        for modality, estimator in self.estimators.items():
            # Merge the two training stages of the paper: q is trained on detached representations, and the
            # representations are trained with detached parameters of q.
            detached_parameters = {name: parameter.detach() for name, parameter in estimator.named_parameters()}
            text, target = pooled["text"], pooled[modality]
            scored.losses[f"estimator_{modality}"] = weight * estimator(text.detach(), target.detach())
            likelihood_loss = functional_call(estimator, detached_parameters, (text, target))
            scored.losses[f"likelihood_{modality}"] = weight * likelihood_loss
            points = self.projections[modality](target).float().tanh()
            scored.new_state[modality] = points
            entropy_estimate = entropy(*self._append_previous_step(batch, modality, points))
            scored.losses[f"entropy_{modality}"] = -weight * entropy_estimate
        if batch.state and self.estimators:
            scored.new_state["step"] = (batch.state["step"].max() + 1).expand(len(fused))
        return scored

    def _append_previous_step(self, batch: Batch, modality: str, points: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the points and targets of `batch`, followed by those stored in `batch.state`.

        Stored clips that were not in the previous step get a target of 0, which excludes them from both classes.
        """
        targets = self.task.targets(batch.labels)
        state = batch.state
        if not state:
            return points, targets
        is_previous_step = (state["step"] == state["step"].max()) & (state["step"] > 0)
        return torch.cat([points, state[modality]]), torch.cat([targets, state["targets"] * is_previous_step[:, None]])


def contrast(pooled: Tensor, predicted: Tensor) -> Tensor:
    """Computes the InfoNCE loss on cosine similarities, with the other clips of the batch as negatives.

    Args:
        pooled: The representations of one modality, of shape (batch, size).
        predicted: Their predictions from the fused representation, of the same shape.

    Returns:
        The mean loss over the batch.
    """
    similarities = (normalize(pooled.float()) @ normalize(predicted.float()).T).float()
    return (similarities.logsumexp(1) - similarities.diagonal()).mean()


def entropy(points: Tensor, targets: Tensor) -> Tensor:
    """Computes (logdet S+ + logdet S-) / 4 from the covariances of the positive and the negative points.

    Args:
        points: Points of shape (count, size).
        targets: Targets of shape (count, num_labels), whose signs assign the classes.

    Returns:
        The mean estimate over the labels. A class with at most `size` points contributes 0.
    """
    membership = torch.cat([targets > 0, targets < 0], 1).T[..., None].float()
    counts = membership.sum(1, keepdim=True)
    size = points.shape[1]
    means = (membership * points).sum(1, keepdim=True) / counts.clamp(min=1)
    centered = (points - means) * membership
    identity = torch.eye(size, device=points.device)
    with torch.autocast(points.device.type, enabled=False):
        covariances = centered.mT @ centered / counts.clamp(min=1)
    covariances = torch.where(counts > size, covariances + RIDGE * identity, identity)
    return _compute_log_determinants(covariances).mean() / 2


def _compute_log_determinants(matrices: Tensor) -> Tensor:
    """Applies Gaussian elimination to positive definite matrices, because torch's routines synchronize the GPU."""
    log_determinants = torch.zeros_like(matrices[:, 0, 0])
    for _ in range(matrices.shape[1]):
        pivots = matrices[:, :1, :1].clamp(min=RIDGE)
        log_determinants = log_determinants + pivots.flatten().log()
        matrices = matrices[:, 1:, 1:] - matrices[:, 1:, :1] * matrices[:, :1, 1:] / pivots
    return log_determinants
