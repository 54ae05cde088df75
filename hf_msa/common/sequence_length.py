"""Maximum sequence length of text encoders."""

from typing import Any

# Like RoBERTa and its variants, these model types start their position ids at 2.
_POSITION_OFFSET_MODEL_TYPES = ("camembert", "data2vec-text", "ibert", "longformer", "luke", "mpnet", "xmod")


def get_max_tokens(encoder_config: Any, requested_tokens: int) -> int:
    """Limits a sequence length to the number of positions that a text encoder supports.

    Args:
        encoder_config: The transformers config of the encoder, or None for no limit.
        requested_tokens: The requested maximum sequence length.

    Returns:
        The smaller of `requested_tokens` and the limit of the encoder.
    """
    position_count = getattr(encoder_config, "max_position_embeddings", None)
    position_count = position_count or getattr(encoder_config, "max_seq_len", None)
    if position_count is None or position_count < 0:  # Relative position encodings have no limit; XLNet reports -1.
        return requested_tokens
    if "roberta" in encoder_config.model_type or encoder_config.model_type in _POSITION_OFFSET_MODEL_TYPES:
        position_count -= 2
    return min(requested_tokens, position_count)
