"""Detects non-finite losses, and averages auxiliary losses for logging."""

import math
from typing import NamedTuple

import torch
from accelerate import Accelerator
from torch import Tensor

from hf_msa.common.errors import InputError

MAX_PENDING_LOSSES = 50  # reading a loss from the GPU forces a synchronization, so losses are checked in bulk


class BatchInfo(NamedTuple):
    """Identifies a batch in error messages.

    Attributes:
        step: The 1-based optimizer step, or None during evaluation.
        epoch: The fractional epoch.
        clip_ids: The comma-separated ids of the first clips in the batch.
    """

    step: int | None
    epoch: float
    clip_ids: str


class FiniteLossCheck:
    """Raises an error for a NaN or infinite loss, without synchronizing with the GPU at every step."""

    def __init__(self) -> None:
        self.pending: list[tuple[Tensor, BatchInfo]] = []

    def add_loss(self, loss: Tensor, batch_info: BatchInfo) -> None:
        """Queues a loss. Checks the queue immediately on CPU, and otherwise after `MAX_PENDING_LOSSES` batches.

        Args:
            loss: The loss of one batch.
            batch_info: The batch that produced the loss.

        Raises:
            InputError: If a checked loss is not finite.
        """
        self.pending.append((loss.detach().sum(), batch_info))
        if loss.is_cpu or len(self.pending) == MAX_PENDING_LOSSES:
            self.check_pending_losses()

    def check_pending_losses(self) -> None:
        """Checks all queued losses and clears the queue.

        Raises:
            InputError: If a loss is not finite.
        """
        if not self.pending:
            return
        pending, self.pending = self.pending, []
        losses = torch.stack([loss for loss, _ in pending]).tolist()
        for loss, (_, batch_info) in zip(losses, pending, strict=True):
            if not math.isfinite(loss):
                raise InputError(_describe_non_finite_loss(loss, batch_info))


def _describe_non_finite_loss(loss: float, batch_info: BatchInfo) -> str:
    stage = "during validation" if batch_info.step is None else f"at step {batch_info.step}"
    if batch_info.step == 1:  # no weight has been updated, so the learning rate is not the cause
        hint = "the model may not handle clips with a missing modality, so test it with hf_msa.testing.check_model"
    else:
        hint = "lower --learning_rate or --encoder_learning_rate"
    return (
        f"the loss is {loss} {stage} (epoch {batch_info.epoch:.2f}) in a batch that includes the clips "
        f"{batch_info.clip_ids}; {hint}"
    )


class AuxiliaryLossMeter:
    """Averages each auxiliary loss of a model over the clips of a logging interval."""

    def __init__(self) -> None:
        self.loss_sums: dict[str, Tensor] = {}
        self.clip_counts: dict[str, int] = {}

    def add_losses(self, losses: dict[str, Tensor], clip_count: int) -> None:
        """Accumulates the auxiliary losses of one micro-batch.

        Args:
            losses: The mean losses by name.
            clip_count: The number of clips in the micro-batch.
        """
        for name, loss in losses.items():
            self.loss_sums[name] = loss * clip_count + self.loss_sums.get(name, 0)
            self.clip_counts[name] = clip_count + self.clip_counts.get(name, 0)

    def pop_means(self, accelerator: Accelerator) -> dict[str, float]:
        """Returns the mean losses and resets the meter. Under DDP, every process must call this method.

        Args:
            accelerator: The accelerator that averages across processes.

        Returns:
            The mean of each loss, under the key `loss_<name>`.
        """
        means = {
            name: accelerator.reduce(self.loss_sums[name] / self.clip_counts[name], "mean")
            for name in sorted(self.loss_sums)
        }
        self.loss_sums.clear()
        self.clip_counts.clear()
        return {f"loss_{name}": mean.item() for name, mean in means.items()}
