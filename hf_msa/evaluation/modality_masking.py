"""Removes entire modalities from a clip."""

from collections.abc import Sequence

from hf_msa.common.text import MASKED_WORD, split_characters, split_words
from hf_msa.core.processor import UNIFORM_SEGMENT_COUNT, Clip


def mask_modalities(clip: Clip, modalities: Sequence[str], align: str | None) -> Clip:
    """Removes modalities from a clip.

    Args:
        clip: The clip, which is not modified.
        modalities: The modalities to mask. Masking "text" also removes the context utterances.
        align: The processor's `align`. Unless it is None, the model needs placeholder words for its time steps.

    Returns:
        A shallow copy of `clip` with `modalities` masked.
    """
    masked_clip = dict(clip)
    for modality in modalities:
        if modality != "text":
            masked_clip[f"{modality}_features"] = None
    if "text" in modalities:
        masked_clip["text"] = _mask_text(clip.get("text"), align) if align else None
        masked_clip["context"] = []
        masked_clip["speaker"] = None
    return masked_clip


def _mask_text(text: str | None, align: str) -> str:
    """Returns MASKED_WORD placeholders. The word count is kept only if word-aligned features depend on it."""
    if align == "uniform":
        return " ".join([MASKED_WORD] * UNIFORM_SEGMENT_COUNT)
    return " ".join(MASKED_WORD * len(split_characters(word)) for word in split_words(text, keep_count=True))
