"""Removes absent or masked text from a batch, so that no model can read it."""

from dataclasses import replace

import torch
from torch import Tensor

from hf_msa.core.batch import Batch


def clear_masked_tokens(batch: Batch, pad_token_id: int) -> Batch:
    """Overwrites every text input at the positions where `batch.token_mask` is False.

    Args:
        batch: The batch, which is not modified.
        pad_token_id: The value for masked positions of `input_ids`.

    Returns:
        A batch in which a masked token belongs to no word, and a word without an unmasked token has word id 0.
    """
    is_masked = ~batch.token_mask
    batch = replace(batch, input_ids=batch.input_ids.masked_fill(is_masked, pad_token_id))
    if batch.piece_words is not None:
        batch.piece_words = batch.piece_words.masked_fill(is_masked, -1)
        if batch.word_ids is not None:
            word_indices = torch.arange(batch.word_ids.shape[1], device=is_masked.device)
            batch.word_ids = batch.word_ids * (batch.piece_words[..., None] == word_indices).any(1)
    return batch


def remove_text(batch: Batch) -> Batch:
    """Replaces every text input with a constant, for a model without the text modality.

    Args:
        batch: The batch, which is not modified.

    Returns:
        A batch with one masked token per clip. `word_mask` ends at each clip's last valid feature frame.
    """
    input_ids = torch.zeros_like(batch.input_ids[:, :1])
    batch = replace(batch, input_ids=input_ids, token_mask=input_ids.bool(), utterance_mask=input_ids.bool())
    batch.text_states = batch.piece_words = batch.word_ids = None
    if batch.word_mask is not None:
        batch.word_mask = _build_prefix_mask([mask for _, mask in batch.frames.values()])
        batch.piece_words = input_ids - 1
        batch.word_ids = torch.zeros_like(batch.word_mask, dtype=torch.long)
    return batch


def _build_prefix_mask(masks: list[Tensor]) -> Tensor:
    """Returns a mask that is True from index 0 through the last index at which any of `masks` is True."""
    is_valid = torch.stack(masks).any(0)
    indices = torch.arange(is_valid.shape[1], device=is_valid.device)
    return indices <= (is_valid * indices).amax(1, keepdim=True)
