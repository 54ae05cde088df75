"""Base class of the audio and vision encoders that are part of a model."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, pad
from transformers import PreTrainedModel

# A standard deviation is at least this fraction of the RMS of all features, so that it does not amplify noise.
MIN_RELATIVE_STD = 0.01


class RawInputEncoder(nn.Module):
    """Converts a raw input to standardized features with a pretrained backbone.

    The input passes through a front end that is never trained, a sequence of blocks, and standardization. Frames are
    average-pooled once, after the block `pooling_layer`. Every step ignores masked frames.

    Args:
        model: The backbone.
        input_width: The size of an input frame.
        width: The feature dimension of the output.
        pooling_size: The number of input frames per output frame.

    Attributes:
        frozen_block_count: The number of lower blocks that run in eval mode and without gradients.
        pooling_layer: The index of the block whose output is pooled. 0 selects the last block.
    """

    def __init__(self, model: PreTrainedModel, input_width: int, width: int, pooling_size: int = 1) -> None:
        super().__init__()
        self.model: Any = model
        self.input_width = input_width
        self.pooling_size = pooling_size
        self.frozen_block_count = 0
        self.pooling_layer = 0
        self.feature_mean = nn.Buffer(torch.zeros(width))
        self.feature_std = nn.Buffer(torch.ones(width))

    def list_blocks(self) -> list[list[nn.Module]]:
        """Lists the modules of each block.

        Returns:
            The input embedding followed by each layer, or a single block if the layers cannot be run separately.
        """
        raise NotImplementedError

    def run_front_end(self, frames: Tensor, mask: Tensor) -> Tensor:
        """Computes the input of the first block.

        Args:
            frames: Float32 values of shape (batch, frames, input_width), with zeros at masked frames.
            mask: Shape (batch, frames); True at valid frames.

        Returns:
            A tensor of shape (batch, frames, any size).
        """
        raise NotImplementedError

    def run_block(self, index: int, states: Tensor, mask: Tensor) -> Tensor:
        """Runs one block.

        Args:
            index: An index into `list_blocks()`.
            states: The output of the preceding block or of the front end, in the dtype of the backbone.
            mask: Shape (batch, frames); True at valid frames.

        Returns:
            A tensor of shape (batch, frames, width).
        """
        raise NotImplementedError

    @property
    def has_frozen_weights(self) -> bool:
        """Whether `run_frozen_layers` applies any weights, so that caching its output saves time."""
        return self.frozen_block_count > 0

    def freeze_blocks(self, is_frozen: bool, layer_count: int) -> None:
        """Sets `frozen_block_count`, and sets those blocks to eval mode. `freeze_layers` calls this method.

        Args:
            is_frozen: Whether the entire encoder is frozen.
            layer_count: The number of frozen layers above the input embedding.
        """
        blocks = self.list_blocks()
        if is_frozen:
            self.frozen_block_count = len(blocks)
        else:
            self.frozen_block_count = layer_count + 1 if layer_count and len(blocks) > 1 else 0
        for block in blocks[: self.frozen_block_count]:
            for module in block:
                module.eval()

    def run_frozen_layers(self, frames: Tensor, mask: Tensor) -> Tensor:
        """Runs the front end and the frozen blocks that precede the pooling. Training does not change the result.

        Args:
            frames: Shape (batch, frames, input_width).
            mask: Shape (batch, frames); True at valid frames.

        Returns:
            The `frozen_states` argument of `forward`, of shape (batch, frames, any size).
        """
        states = self.run_front_end(frames.float().where(mask[..., None], 0), mask)
        return self._run_blocks(range(self._count_cacheable_blocks()), states, mask).detach()

    def forward(self, frames: Tensor, mask: Tensor, frozen_states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Encodes a padded batch.

        Args:
            frames: Shape (batch, frames, input_width).
            mask: Shape (batch, frames); True at valid frames.
            frozen_states: The cached result of `run_frozen_layers`, or None to compute it.

        Returns:
            Features of shape (batch, ceil(frames / pooling_size), width), and their mask.
        """
        states = self.run_frozen_layers(frames, mask) if frozen_states is None else frozen_states
        unpooled_block_count = self._count_unpooled_blocks()
        states = self._run_blocks(range(self._count_cacheable_blocks(), unpooled_block_count), states, mask)
        states, mask = _pool_frames(states.to(self.feature_mean.dtype), mask, self.pooling_size)
        states = self._run_blocks(range(unpooled_block_count, len(self.list_blocks())), states, mask)
        return (states.to(self.feature_mean.dtype) - self.feature_mean) / self.feature_std, mask

    @torch.no_grad()
    def fit_standardization(self, clips: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Sets the mean and standard deviation of each feature, which then stay constant during training.

        Args:
            clips: The `frames` and `mask` arguments of `forward`. The encoder must be in eval mode.
        """
        self.feature_mean.zero_()
        self.feature_std.fill_(1)
        outputs = (self(frames, mask) for frames, mask in clips)
        features = torch.cat([states[mask] for states, mask in outputs])
        min_std = MIN_RELATIVE_STD * features.square().mean().sqrt() + torch.finfo(torch.float32).eps
        self.feature_mean.copy_(features.mean(0))
        self.feature_std.copy_(features.std(0, correction=0).clamp(min=min_std))

    def _count_unpooled_blocks(self) -> int:
        return self.pooling_layer + 1 if self.pooling_layer else len(self.list_blocks())

    def _count_cacheable_blocks(self) -> int:
        return min(self.frozen_block_count, self._count_unpooled_blocks())

    def _run_blocks(self, indices: range, states: Tensor, mask: Tensor) -> Tensor:
        for index in indices:
            states = self.run_block(index, states.to(self.model.dtype), mask)
        return states


def count_frames(mask: Tensor) -> Tensor:
    """Computes the unpadded length of each sequence.

    Args:
        mask: Shape (batch, frames); True at valid frames.

    Returns:
        The index of the last valid frame plus 1, of shape (batch, 1).
    """
    return (mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)).amax(1, keepdim=True)


def _pool_frames(states: Tensor, mask: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Averages the valid frames in each group of `size` consecutive frames."""
    if size == 1:
        return states, mask
    means = avg_pool1d(pad(states.where(mask[..., None], 0).mT, (0, size - 1)), size)
    valid_fractions = avg_pool1d(pad(mask[:, None].to(states.dtype), (0, size - 1)), size)
    return (means / valid_fractions.clamp(min=0.5 / size)).mT, valid_fractions[:, 0] > 0
