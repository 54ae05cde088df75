"""Text encoders: pretrained transformers and static word embeddings."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize, pad
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers import initialization as init

from hf_msa.acceleration.attention import build_attention_bias
from hf_msa.acceleration.packing import BERT_LIKE_MODEL_TYPES
from hf_msa.common.errors import InputError
from hf_msa.common.hooks import bind_to_current_thread
from hf_msa.common.masking import allow_one

EmbeddingTransform = Callable[[Tensor], Tensor]
# These encoders mix neighboring positions by convolution or Fourier transform, which ignores the attention mask.
_PADDING_SENSITIVE_MODEL_TYPES = ("convbert", "fnet", "nystromformer", "yoso")


class WordVectors(nn.Module):
    """Looks up a static embedding for each subword token.

    Args:
        config: Provides `num_pieces`, `embedding_size` and `frozen_text`. A frozen table is stored as a buffer.
    """

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        table = torch.empty(config.num_pieces, config.embedding_size)
        self.weight = nn.Buffer(table) if config.frozen_text else nn.Parameter(table)

    def reset_parameters(self) -> None:
        """Initializes the embeddings from a standard normal distribution."""
        init.normal_(self.weight)

    def forward(self, input_ids: Tensor) -> Tensor:
        """Maps `input_ids` of shape (batch, tokens) to embeddings of shape (batch, tokens, embedding_size)."""
        return embedding(input_ids, self.weight)


def build_text_encoder(config: PreTrainedConfig) -> PreTrainedModel:
    """Builds a randomly initialized text encoder.

    Args:
        config: The config of the encoder.

    Returns:
        The encoder, without a pooler or a decoder.
    """
    return _remove_pooler(_get_encoder_class(config).from_config(config))


def load_text_encoder(name: str) -> PreTrainedModel:
    """Loads a pretrained text encoder in float32, without executing remote code.

    Args:
        name: A Hub id or a local directory.

    Returns:
        The encoder, without a pooler or a decoder.

    Raises:
        InputError: `name` is an hf_msa checkpoint, or encoder weights are missing.
    """
    if "modalities" in PreTrainedConfig.get_config_dict(name)[0]:
        raise InputError(f"{name} is an hf_msa checkpoint, not a text encoder; use --init_from to fine-tune it")
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    # By default transformers can download kernels from the Hub, and repeats the lookup in every train() and eval().
    encoder, loading_info = _get_encoder_class(config).from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False, use_kernels=False, output_loading_info=True
    )
    missing_keys = sorted(key for key in loading_info["missing_keys"] if not key.startswith("pooler."))
    if missing_keys:
        raise InputError(f"text encoder {name} is missing {len(missing_keys)} tensors, such as {missing_keys[0]}")
    return _remove_pooler(encoder)


def encode_tokens(
    encoder: Any, input_ids: Tensor, mask: Tensor, edit_embeddings: EmbeddingTransform | None = None
) -> Tensor:
    """Runs a text encoder on a padded batch.

    Args:
        encoder: A transformers encoder or `WordVectors`.
        input_ids: Shape (batch, tokens).
        mask: Shape (batch, tokens); True at valid tokens.
        edit_embeddings: Transforms the (batch, tokens, hidden_size) input of the first encoder layer.

    Returns:
        The last hidden states, of shape (batch, tokens, hidden_size).
    """
    if isinstance(encoder, WordVectors):
        embeddings = encoder(input_ids)
        return edit_embeddings(embeddings) if edit_embeddings else embeddings
    if encoder.config.model_type in _PADDING_SENSITIVE_MODEL_TYPES:
        return _encode_by_length(encoder, input_ids, allow_one(mask), edit_embeddings)
    return _encode_batch(encoder, input_ids, allow_one(mask), edit_embeddings)


def _encode_by_length(encoder: Any, input_ids: Tensor, mask: Tensor, transform: EmbeddingTransform | None) -> Tensor:
    """Encodes the sequences of each length separately, so that the encoder input has no padding."""
    lengths = (mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)).amax(1)

    def scatter_to_batch(values: Tensor, row_mask: Tensor) -> Tensor:
        padded = pad(values, (0, 0, 0, mask.shape[1] - values.shape[1]))
        return padded.new_zeros(len(mask), *padded.shape[1:]).index_put((row_mask,), padded)

    def encode_group(length: int) -> Tensor:
        row_mask = lengths == length

        def transform_group(embeddings: Tensor) -> Tensor:
            assert transform is not None
            return transform(scatter_to_batch(embeddings, row_mask))[row_mask, :length]

        group_transform = transform_group if transform else None
        states = _encode_batch(encoder, input_ids[row_mask, :length], mask[row_mask, :length], group_transform)
        return scatter_to_batch(states, row_mask)

    return reduce(torch.add, map(encode_group, lengths.unique().tolist()))


def _encode_batch(encoder: Any, input_ids: Tensor, mask: Tensor, edit_embeddings: EmbeddingTransform | None) -> Tensor:
    if encoder.config.model_type in BERT_LIKE_MODEL_TYPES:
        # With a 2D mask, transformers synchronizes the GPU to check whether the batch contains padding.
        mask = build_attention_bias(mask[:, None], encoder.dtype)
    elif mask.dtype == torch.bool:
        mask = mask.long()  # XLNet computes `1 - mask`, which requires the integer dtype that tokenizers return.
    with ExitStack() as hooks:
        if encoder.config.model_type == "mobilebert":  # MobileBERT concatenates the embeddings of adjacent tokens.
            embedding_layer = encoder.get_input_embeddings()
            hook = bind_to_current_thread(lambda _, __, output: output * mask[..., None])
            hooks.enter_context(embedding_layer.register_forward_hook(hook))
        if edit_embeddings:
            transform = partial(_transform_embeddings, edit_embeddings, encoder.config.model_type, input_ids.shape[1])
            hook = bind_to_current_thread(lambda _, __, output: transform(output))
            hooks.enter_context(get_embedding_layer(encoder).register_forward_hook(hook))
        return encoder(input_ids=input_ids, attention_mask=mask)[0]


@torch.no_grad()
def find_summary_token(encoder: PreTrainedModel) -> str:
    """Determines which token's state represents the entire sequence.

    Args:
        encoder: A text encoder in eval mode.

    Returns:
        "last" if the class token ends the text, as XLNet's does, or if the encoder is causal. Otherwise "first".
    """
    if encoder.config.model_type in BERT_LIKE_MODEL_TYPES and not encoder.config.is_decoder:
        return "first"
    if getattr(encoder.config, "summary_type", None) == "last":
        return "last"
    input_ids = torch.tensor([[5] * 16, [5] + [6] * 15], device=encoder.device)
    states = encode_tokens(encoder, input_ids, torch.ones_like(input_ids, dtype=torch.bool))[:, 0]
    return "last" if torch.allclose(states[0], states[1], atol=1e-6) else "first"


def _transform_embeddings(
    transform: EmbeddingTransform, model_type: str, token_count: int, embeddings: Tensor
) -> Tensor:
    """Calls `transform` on shape (batch, token_count, hidden_size), regardless of the encoder's internal layout."""
    if model_type == "xlnet":  # XLNet uses the layout (tokens, batch, hidden_size).
        return transform(embeddings.transpose(0, 1)).transpose(0, 1).to(embeddings.dtype)
    if embeddings.shape[1] == token_count:
        return transform(embeddings).to(embeddings.dtype)
    # Longformer and BigBird pad their input to a multiple of the attention window.
    return torch.cat([transform(embeddings[:, :token_count]).to(embeddings.dtype), embeddings[:, token_count:]], 1)


def get_embedding_layer(encoder: Any) -> nn.Module:
    """Finds the module whose output is the input of the first encoder layer.

    Args:
        encoder: A transformers encoder.

    Returns:
        The embedding module or, for ALBERT and ELECTRA, the projection from the embedding size to the hidden size.
    """
    if encoder.config.model_type == "albert":
        return encoder.encoder.embedding_hidden_mapping_in
    for name in ("embeddings_project", "embeddings"):
        if layer := getattr(encoder, name, None):
            return layer
    # In T5 and BART, the top-level embedding layer is never called; it only shares its weight with the inner layer.
    if isinstance(getattr(encoder, "encoder", None), PreTrainedModel):
        return encoder.encoder.get_input_embeddings()
    return encoder.get_input_embeddings()


def pool_subword_states(token_states: Tensor, piece_words: Tensor, word_count: int) -> Tensor:
    """Averages the states of the subword tokens of each word.

    Args:
        token_states: Shape (batch, tokens, hidden_size).
        piece_words: Shape (batch, tokens); the word index of each token, or -1 for none.
        word_count: The padded number of words.

    Returns:
        A tensor of shape (batch, word_count, hidden_size), with zeros for a word without tokens.
    """
    word_indices = torch.arange(word_count, device=token_states.device)
    membership = (piece_words[:, None] == word_indices[:, None]).to(token_states.dtype)
    return normalize(membership, p=1, dim=-1, eps=1) @ token_states


def _get_encoder_class(config: PreTrainedConfig) -> Any:
    """Returns the auto class that loads only the encoder. For models such as T5, `AutoModel` includes a decoder."""
    return AutoModelForTextEncoding if type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING else AutoModel


def _remove_pooler(encoder: PreTrainedModel) -> PreTrainedModel:
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None  # The pooler is unused, so its parameters would receive no gradient.
    return encoder
