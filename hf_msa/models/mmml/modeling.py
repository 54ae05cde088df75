"""MMML: Multimodal Multi-loss Fusion Network (Wu et al., NAACL 2024), without its context utterances.

A learned token is prepended to each modality's sequence. Fusion layers update each sequence from the other modality,
and the head reads the final states of those tokens. Each modality also predicts the label on its own, before fusion.

The paper fuses text and audio. With three modalities, each attends to the concatenation of the other two.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import initialization as init

from hf_msa.core import Batch, DotProductAttention, FirstToken, MSAModel, Scored, Stream, masked_mean, perceptron
from hf_msa.core.capabilities import SupportsAttentionWeights
from hf_msa.models.mmml.configuration import MMMLConfig

CITATION = """@inproceedings{wu2024mmml,
  title={Multimodal Multi-loss Fusion Network for Sentiment Analysis},
  author={Wu and Gong and Koo and Hirschberg},
  booktitle={NAACL},
  year={2024}
}"""
LAYER_NORM_EPSILON = 1e-12


class SequenceEmbedding(nn.Module):
    """Prepends a learned token to a sequence, after a linear projection if its size is not `hidden_size`.

    Args:
        width: The input feature dimension.
        hidden_size: The output feature dimension.
    """

    def __init__(self, width: int, hidden_size: int) -> None:
        super().__init__()
        self.projection = nn.Identity() if width == hidden_size else nn.Linear(width, hidden_size)
        self.token = nn.Parameter(torch.empty(hidden_size))

    def reset_parameters(self) -> None:
        """Initializes the token from a standard normal distribution, like an embedding."""
        init.normal_(self.token)

    def forward(self, values: Tensor) -> Tensor:
        """Maps (batch, length, width) to (batch, 1 + length, hidden_size)."""
        states = self.projection(values)
        return torch.cat([self.token.to(states.dtype).expand(states.shape[0], 1, -1), states], 1)


class AttentionBlock(SupportsAttentionWeights):
    """Computes LayerNorm(x + Dropout(Attention(x, s))), with queries from x, and keys and values from s.

    Args:
        config: The model config.
    """

    def __init__(self, config: MMMLConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.query = nn.Linear(size, size)
        self.key = nn.Linear(size, size, bias=False)  # Softmax cancels a bias of the keys.
        self.value = nn.Linear(size, size)
        self.attention = DotProductAttention(config.num_heads, config.dropout)
        self.output = nn.Linear(size, size)
        self.dropout = nn.Dropout(config.dropout)
        self.norm = nn.LayerNorm(size, LAYER_NORM_EPSILON)

    def forward(self, states: Tensor, source: Tensor, source_mask: Tensor) -> Tensor:
        """Updates `states` from `source`.

        Args:
            states, source, source_mask: (batch, queries, hidden_size), (batch, keys, hidden_size) and (batch, keys).

        Returns:
            (batch, queries, hidden_size).
        """
        attended = self.attention(self.query(states), self.key(source), self.value(source), source_mask)
        return self.norm(states + self.dropout(self.output(attended)))

    def attention_weights(self, states: Tensor, source: Tensor, source_mask: Tensor) -> Tensor:
        """Returns weights of shape (batch, heads, queries, keys) for the arguments of `forward`."""
        return self.attention.weights(self.query(states), self.key(source), source_mask)


class FusionLayer(nn.Module):
    """Applies cross-attention, self-attention and a feed-forward network, each followed by a residual and a norm.

    Args:
        config: The model config. A model with one modality has no cross-attention.
    """

    def __init__(self, config: MMMLConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.cross_attention = AttentionBlock(config) if len(config.modalities) > 1 else None
        self.self_attention = AttentionBlock(config)
        self.feed_forward = perceptron(size, config.feed_forward_size, size)
        self.dropout = nn.Dropout(config.dropout)
        self.norm = nn.LayerNorm(size, LAYER_NORM_EPSILON)

    def forward(self, states: Tensor, mask: Tensor, other_streams: list[Stream]) -> Tensor:
        """Updates the sequence of one modality.

        Args:
            states, mask: (batch, length, hidden_size) and (batch, length).
            other_streams: The sequences of the other modalities at the input of this layer.

        Returns:
            (batch, length, hidden_size).
        """
        if self.cross_attention:
            source, source_mask = (torch.cat(tensors, 1) for tensors in zip(*other_streams, strict=True))
            states = self.cross_attention(states, source, source_mask)
        states = self.self_attention(states, states, mask)
        return self.norm(states + self.dropout(self.feed_forward(states)))


class UnimodalHead(nn.Module):
    """Predicts from one modality: from a BERT-style pooler for text, and otherwise from the mean of the frames.

    Args:
        modality: The modality.
        config: The model config.
        output_size: The number of outputs.
    """

    def __init__(self, modality: str, config: MMMLConfig, output_size: int) -> None:
        super().__init__()
        width = config.width(modality)
        self.summary = FirstToken() if modality == "text" else None
        self.pooler = nn.Sequential(nn.Linear(width, width), nn.Tanh()) if modality == "text" else nn.Identity()
        self.dropout = nn.Dropout(config.dropout)
        self.output = nn.Linear(width, output_size)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        """Maps (batch, length, width) and its (batch, length) mask to (batch, output_size)."""
        pooled = (self.summary or masked_mean)(values, mask)
        return self.output(self.dropout(self.pooler(pooled)))


class MMMLModel(MSAModel):
    """Fuses the modalities with cross-attention, and adds the task loss of each unimodal prediction."""

    config: MMMLConfig
    citation = CITATION

    def build(self, config: MMMLConfig) -> None:
        """Creates the sequence embeddings, the fusion layers, the fused head and the unimodal heads."""
        modalities = config.modalities
        output_size = self.task.width
        self.encoders = nn.ModuleDict(
            {modality: SequenceEmbedding(config.width(modality), config.hidden_size) for modality in modalities}
        )
        self.layers = nn.ModuleList(
            nn.ModuleDict({modality: FusionLayer(config) for modality in modalities}) for _ in range(config.num_layers)
        )
        self.head = nn.Sequential(
            nn.Dropout(config.dropout),
            perceptron(len(modalities) * config.hidden_size, *config.head_sizes, output_size),
        )
        self.unimodal_heads = nn.ModuleDict(
            {modality: UnimodalHead(modality, config, output_size) for modality in modalities}
        )

    def score(self, batch: Batch) -> Tensor | Scored:
        """Returns outputs of shape (batch, num_labels), with the unimodal losses if `batch` has labels."""
        inputs = self.streams(batch)
        masks = {modality: pad(mask, (1, 0), value=True) for modality, (_, mask) in inputs.items()}
        states = {modality: self.encoders[modality](values) for modality, (values, _) in inputs.items()}
        for layers in self.layers:
            streams = {modality: (values, masks[modality]) for modality, values in states.items()}
            for modality, layer in layers.items():  # type: ignore[operator]
                other_streams = [stream for name, stream in streams.items() if name != modality]
                states[modality] = layer(*streams[modality], other_streams)
        outputs = self.head(torch.cat([values[:, 0] for values in states.values()], -1))
        if batch.labels is None:
            return outputs

        task = self.task
        losses = {}
        for modality, head in self.unimodal_heads.items():
            logits = task.logits(head(*inputs[modality]))
            losses[modality] = self.config.unimodal_weight * task.loss(logits, batch.labels)
        return Scored(outputs, losses=losses)
