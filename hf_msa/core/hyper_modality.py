"""Token transformers and hyper-modality fusion (Zhang et al., EMNLP 2023), which several models use."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import initialization as init

from hf_msa.core.configuration import MSAConfig, setting
from hf_msa.core.layers import DotProductAttention

HYPER_MODALITY_LAYER_COUNT = 3


class HyperModalityConfig(MSAConfig):
    """Stores the hyperparameters of the layers in this module. Each `setting` field is also a training flag."""

    regression_loss: str = setting("mse", "loss function for regression: l1 or mse", choices=("l1", "mse"))
    hidden_size: int = setting(128, "hidden size that all modalities are projected to", 1)
    num_tokens: int = setting(8, "number of learned tokens that summarize each modality", 1)
    num_heads: int = setting(8, "number of attention heads", 1)
    head_size: int = setting(64, "dimension of each attention head of the transformer layers", 1)
    embedding_layers: int = setting(1, "number of transformer layers that summarize each modality", 1)
    fusion_layers: int = setting(2, "number of cross-attention layers before the prediction head", 1)
    max_positions: int = setting(512, "number of learned positions; later frames share the last one", 1)

    def validate_num_heads(self) -> None:
        """Validates `num_heads`.

        Raises:
            ValueError: If it does not divide `hidden_size`.
        """
        if self.hidden_size % self.num_heads:
            raise ValueError(f"num_heads ({self.num_heads}) must divide hidden_size ({self.hidden_size})")


class LearnedTokens(nn.Module):
    """Stores a sequence of trainable vectors.

    Args:
        count: The number of vectors.
        size: Their dimension.
        initial_value: The initial value of every element.
    """

    def __init__(self, count: int, size: int, initial_value: float) -> None:
        super().__init__()
        self.initial_value = initial_value
        self.weight = nn.Parameter(torch.empty(count, size))

    def reset_parameters(self) -> None:
        """Sets every element to `initial_value`."""
        init.constant_(self.weight, self.initial_value)

    def forward(self, states: Tensor) -> Tensor:
        """Returns (batch, count, size), with the batch size and the dtype of `states`."""
        return self.weight.to(states.dtype).expand(states.shape[0], -1, -1)


class TransformerLayer(nn.Module):
    """Computes x += Att(LN x, LN s), then x += MLP(LN x). Queries, keys and values have separate norms.

    Args:
        config: The model config.
    """

    def __init__(self, config: HyperModalityConfig) -> None:
        super().__init__()
        size = config.hidden_size
        inner_size = config.num_heads * config.head_size
        self.query = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, inner_size, bias=False))
        # Softmax cancels a bias of the keys.
        self.key = nn.Sequential(nn.LayerNorm(size, bias=False), nn.Linear(size, inner_size, bias=False))
        self.value = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, inner_size, bias=False))
        self.attend = DotProductAttention(config.num_heads)
        self.output = nn.Linear(inner_size, size)
        self.feed_forward = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, size), nn.GELU(), nn.Linear(size, size))

    def forward(self, states: Tensor, source: Tensor, mask: Tensor | None = None) -> Tensor:
        """Updates `states` from `source`.

        Args:
            states, source, mask: (batch, queries, size), (batch, keys, size), and (batch, keys) or None for all keys.

        Returns:
            (batch, queries, size).
        """
        mask = _build_full_mask(source) if mask is None else mask
        states = states + self.output(self.attend(self.query(states), self.key(source), self.value(source), mask))
        return states + self.feed_forward(states)


class TokenTransformer(nn.Module):
    """Prepends learned tokens to a sequence, adds learned positions, and applies self-attention layers.

    Args:
        token_count: The number of learned tokens, which are initially zero.
        layer_count: The number of layers.
        max_length: The number of positions after those of the tokens. Masked inputs take no position.
        config: The model config.
    """

    def __init__(self, token_count: int, layer_count: int, max_length: int, config: HyperModalityConfig) -> None:
        super().__init__()
        self.token_count = token_count
        self.tokens = LearnedTokens(token_count, config.hidden_size, 0) if token_count else None
        self.positions = nn.Embedding(token_count + max_length, config.hidden_size)
        self.layers = nn.ModuleList(TransformerLayer(config) for _ in range(layer_count))

    def forward(self, states: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns the last item of `compute_states`."""
        return self.compute_states(states, mask)[-1]

    def compute_states(self, states: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        """Runs the layers.

        Args:
            states, mask: (batch, length, size), and (batch, length) or None for all positions.

        Returns:
            The input of the first layer and the output of each layer. If there are tokens, the last output has only
            their positions.
        """
        mask = _build_full_mask(states) if mask is None else mask
        if self.tokens is not None:
            states = torch.cat([self.tokens(states), states], 1)
            mask = pad(mask, (self.token_count, 0), value=True)
        indices = (mask.long().cumsum(1) - 1).clamp(0, self.positions.num_embeddings - 1)
        outputs = [states + self.positions(indices)]
        for layer in self.layers:
            states = outputs[-1]
            queries = states[:, : self.token_count] if self.token_count and layer is self.layers[-1] else states
            outputs.append(layer(queries, states, mask))
        return outputs


class ModalityEmbedding(nn.Module):
    """Projects a sequence, and summarizes it in `config.num_tokens` tokens.

    Args:
        width: The feature dimension.
        config: The model config.
    """

    def __init__(self, width: int, config: HyperModalityConfig) -> None:
        super().__init__()
        self.projection = nn.Linear(width, config.hidden_size)
        self.transformer = TokenTransformer(config.num_tokens, config.embedding_layers, config.max_positions, config)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        """Maps (batch, length, width) and its (batch, length) mask to (batch, num_tokens, hidden_size)."""
        return self.transformer(self.projection(values), mask)


class HyperModalityLayer(nn.Module):
    """Computes h = LN h + L(sum_m Att(LN H, LN U_m)), with one query projection for all modalities.

    Args:
        source_count: The number of modalities to attend to.
        config: The model config.
    """

    def __init__(self, source_count: int, config: HyperModalityConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.norm = nn.LayerNorm(size)
        self.query = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, size, bias=False))
        self.key_values = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 2 * size, bias=False)) for _ in range(source_count)
        )
        self.attend = DotProductAttention(config.num_heads)
        self.output = nn.Linear(size, size)

    def forward(self, hyper_states: Tensor, guide: Tensor, sources: list[Tensor]) -> Tensor:
        """Updates h from the guide H and the sources U_m. All have shape (batch, num_tokens, hidden_size)."""
        queries = self.query(guide)
        attended = [
            self.attend(queries, *key_value(source).chunk(2, -1), _build_full_mask(source))
            for key_value, source in zip(self.key_values, sources, strict=True)
        ]
        return self.norm(hyper_states) + self.output(torch.stack(attended).sum(0))


class HyperModalityFusion(nn.Module):
    """Learns a hyper-modality under the guidance of the first modality, which then attends to it.

    The result is the mean over the guide's tokens. An extra query token could not read the guide, because the last
    layers have no self-attention. With one modality, the hyper-modality is learned from the guide itself.

    Args:
        config: The model config.
    """

    def __init__(self, config: HyperModalityConfig) -> None:
        super().__init__()
        token_count = config.num_tokens
        source_count = max(1, len(config.modalities) - 1)
        self.guide_transformer = TokenTransformer(0, HYPER_MODALITY_LAYER_COUNT - 1, token_count, config)
        self.hyper_tokens = LearnedTokens(token_count, config.hidden_size, 1)
        self.hyper_layers = nn.ModuleList(
            HyperModalityLayer(source_count, config) for _ in range(HYPER_MODALITY_LAYER_COUNT)
        )
        self.query_embedding = TokenTransformer(0, 0, token_count, config)
        self.source_embedding = TokenTransformer(1, 0, token_count, config)
        self.fusion_layers = nn.ModuleList(TransformerLayer(config) for _ in range(config.fusion_layers))

    def forward(self, guide: Tensor, sources: list[Tensor]) -> Tensor:
        """Fuses the tokens of the modalities.

        Args:
            guide: The tokens of the first modality, of shape (batch, num_tokens, hidden_size).
            sources: The tokens of each other modality, of the same shape.

        Returns:
            (batch, hidden_size).
        """
        guide_states = self.guide_transformer.compute_states(guide)
        hyper_states = self.hyper_tokens(guide)
        for layer, states in zip(self.hyper_layers, guide_states, strict=True):
            hyper_states = layer(hyper_states, states, sources or [guide])
        states = self.query_embedding(guide_states[-1])
        source = self.source_embedding(hyper_states)
        for layer in self.fusion_layers:
            states = layer(states, source)
        return states.mean(1)


def _build_full_mask(states: Tensor) -> Tensor:
    return torch.ones_like(states[..., 0], dtype=torch.bool)
