"""Late fusion of a model's output with its own output for the text alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hf_msa.core.batch import Batch


def mask_nonverbal_inputs(batch: Batch) -> Batch:
    """Builds the batch that a model receives if only the text is passed.

    Args:
        batch: The batch, which is not modified.

    Returns:
        A batch without labels, whose frames are fully masked.
    """
    frame_count = 1 if batch.word_mask is None else None
    frames = {
        modality: (torch.zeros_like(values[:, :frame_count]), torch.zeros_like(mask[:, :frame_count]))
        for modality, (values, mask) in batch.frames.items()
    }
    return replace(batch, frames=frames, labels=None)


def fuse_outputs(
    outputs: Tensor, text_outputs: Tensor, input_ids: Tensor, text_mask: Tensor, late_fusion: Mapping[str, Any]
) -> Tensor:
    """Computes text_outputs + weight * (outputs - text_outputs). A clip without known words keeps `outputs`.

    Args:
        outputs: The outputs or logits for all inputs, of shape (batch, width).
        text_outputs: Those for the text alone.
        input_ids: The token ids, of shape (batch, tokens).
        text_mask: True at the tokens of the clip's own transcript.
        late_fusion: The config field `late_fusion`.

    Returns:
        The fused outputs.
    """
    non_word_ids = torch.tensor(late_fusion["non_word_token_ids"], dtype=torch.long, device=outputs.device)
    is_word = text_mask & (input_ids[..., None] != non_word_ids).all(-1)
    fused_outputs = text_outputs + late_fusion["weight"] * (outputs - text_outputs)
    return fused_outputs.where(is_word.any(1, keepdim=True), outputs)
