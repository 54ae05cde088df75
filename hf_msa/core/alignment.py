"""Word alignment of features that an encoder in the model computes."""

import torch
from torch import Tensor

from hf_msa.core.batch import Stream
from hf_msa.encoders.raw_input import count_frames


def align_stream_uniformly(features: Tensor, mask: Tensor, word_mask: Tensor) -> Stream:
    """Divides each clip into one segment of equal duration per word, and averages the valid frames of each segment.

    This is the batched and differentiable equivalent of `align_frames_uniformly`.

    Args:
        features: Shape (batch, frames, feature_dim).
        mask: Shape (batch, frames); True at valid frames.
        word_mask: Shape (batch, words); True at non-padding words.

    Returns:
        Features of shape (batch, words, feature_dim), and a mask that is True at words with a valid frame.
    """
    frame_counts = count_frames(mask)[..., None]
    word_counts = word_mask.sum(1)[:, None, None]
    frame_indices = torch.arange(mask.shape[1], device=mask.device)
    word_indices = torch.arange(word_mask.shape[1], device=mask.device)[:, None]
    # Frame f spans [f, f + 1) / frame_count, and word w spans [w, w + 1) / word_count.
    starts_before_word_end = frame_indices * word_counts < (word_indices + 1) * frame_counts
    ends_after_word_start = (frame_indices + 1) * word_counts > word_indices * frame_counts
    overlaps = starts_before_word_end & ends_after_word_start & mask[:, None] & word_mask[..., None]
    weights = overlaps.to(features.dtype)
    sums = weights @ features.where(mask[..., None], 0)
    return sums / weights.sum(-1, keepdim=True).clamp(min=1), overlaps.any(-1)
