"""TMRN: Lei et al., "Text-oriented Modality Reinforcement Network", arXiv 2307.13205.

Equations, numbered as in the paper: modality encoders (1-3), text-centered cross-modal attention (TCCA, 4-9),
text-gated self-attention (TGSA, 10-12), attention pooling (13-14) and the prediction head (15).

In shapes, d is `config.hidden_size`. In the layers, `text` denotes the central modality, which `config.centre` selects.
"""

import torch
from torch import Tensor, nn

from hf_msa.common.errors import InputError
from hf_msa.core import Batch, BiLSTM, DotProductAttention, MSAModel, Stream, allow_one, masked_softmax, perceptron
from hf_msa.core.capabilities import SupportsAttentionWeights, SupportsFrameAttention
from hf_msa.models.tmrn.configuration import TMRNConfig

CITATION = """@article{lei2023tmrn,
  title={Text-oriented Modality Reinforcement Network for Multimodal Sentiment Analysis
         from Unaligned Multimodal Sequences},
  author={Lei, Yuxuan and Yang, Dingkang and Li, Mingcheng and Wang, Shunli and Chen, Jiawei and Zhang, Lihua},
  journal={arXiv:2307.13205},
  year={2023}
}"""


class Attention(SupportsAttentionWeights):
    """Computes softmax(Q K^T / sqrt(d)) V over the unmasked keys.

    Args:
        config: The model config.
    """

    def __init__(self, config: TMRNConfig) -> None:
        super().__init__()
        hidden_size = config.hidden_size
        self.query = nn.Linear(hidden_size, hidden_size, bias=False)
        self.key = nn.Linear(hidden_size, hidden_size, bias=False)
        self.value = nn.Linear(hidden_size, hidden_size, bias=False)
        self.attend = DotProductAttention(config.num_heads)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """Projects the inputs and applies attention.

        Args:
            queries, keys, values, mask: (batch, queries, d), (batch, keys, d), (batch, keys, d) and (batch, keys).

        Returns:
            (batch, queries, d), zero for a clip whose keys are all masked.
        """
        return self.dropout(self.attend(self.query(queries), self.key(keys), self.value(values), mask))

    def attention_weights(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """Returns weights of shape (batch, heads, queries, keys)."""
        return self.attend.weights(self.query(queries), self.key(keys), mask)


class Gate(nn.Linear, SupportsAttentionWeights):
    """Computes the sigmoid gate of equation 6 or 10."""

    def forward(self, states: Tensor) -> Tensor:
        """Computes the gate values.

        Args:
            states: (batch, length, in_features).

        Returns:
            (batch, length, d).
        """
        return super().forward(states).sigmoid()

    def attention_weights(self, states: Tensor) -> Tensor:
        """Returns the gate values, which `output_attentions` records with the attention weights."""
        return super().forward(states).sigmoid()


class FeedForward(nn.Module):
    """Applies the pre-norm residual feed-forward network of equations 8 and 9.

    Args:
        config: The model config.
    """

    def __init__(self, config: TMRNConfig) -> None:
        super().__init__()
        hidden_size = config.hidden_size
        self.norm = nn.LayerNorm(hidden_size)
        self.layers = perceptron(hidden_size, config.feed_forward_size, hidden_size, dropout=config.dropout)

    def forward(self, states: Tensor) -> Tensor:
        """Applies the network to each position.

        Args:
            states: (batch, length, d).

        Returns:
            (batch, length, d).
        """
        return self.layers(self.norm(states)) + states


class CrossBranch(nn.Module):
    """Applies TCCA to one modality: cross-attention (equation 4), adaptive fusion (6, 7) and feed-forward (8).

    Args:
        config: The model config.
    """

    def __init__(self, config: TMRNConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.hidden_size)
        self.attention = Attention(config)
        self.gate = Gate(2 * config.hidden_size, config.hidden_size)
        self.feed_forward = FeedForward(config)

    def forward(self, queries: Tensor, text: Tensor, states: Tensor, mask: Tensor) -> Tensor:
        """Aligns `states` to the text positions and fuses the result with `text`.

        Args:
            queries, text, states, mask: (batch, tokens, d), (batch, tokens, d), (batch, frames, d) and (batch, frames).

        Returns:
            (batch, tokens, d).
        """
        states = self.norm(states)
        states = self.attention(queries, states, states, mask)
        gate = self.gate(torch.cat([text, states], -1))
        return self.feed_forward(gate * text + (1 - gate) * states)


class TCCA(nn.Module):
    """Applies text-centered cross-modal attention (equations 4 to 9).

    Args:
        config: The model config.
        modalities: The modalities that the central modality attends to.
    """

    def __init__(self, config: TMRNConfig, modalities: list[str]) -> None:
        super().__init__()
        self.residual = config.text_residual
        self.norm = nn.LayerNorm(config.hidden_size)
        self.attention = Attention(config)
        self.feed_forward = FeedForward(config)
        self.branches = nn.ModuleDict({modality: CrossBranch(config) for modality in modalities})

    def forward(self, text: Tensor, mask: Tensor, streams: dict[str, Stream]) -> tuple[Tensor, dict[str, Stream]]:
        """Applies self-attention to `text` and cross-attention to `streams`.

        Args:
            text, mask, streams: (batch, tokens, d), (batch, tokens), and the states and masks of the other modalities.

        Returns:
            The updated `text` and `streams`. States that have a branch get the shape and the mask of `text`.
        """
        normalized = self.norm(text)
        attended = self.attention(normalized, normalized, normalized, mask)
        text = text + attended if self.residual else attended
        fused = {
            modality: (branch(normalized, text, *streams[modality]), mask) for modality, branch in self.branches.items()
        }
        return self.feed_forward(text), streams | fused


class TGSA(nn.Module):
    """Applies text-gated self-attention (equations 10 to 12).

    Args:
        config: The model config.
        modalities: The modalities to gate. If empty, the layer is the identity.
    """

    def __init__(self, config: TMRNConfig, modalities: list[str]) -> None:
        super().__init__()
        self.per_position = config.cross_attention
        self.gate = Gate(config.hidden_size, config.hidden_size) if modalities else None
        self.attentions = nn.ModuleDict({modality: Attention(config) for modality in modalities})

    def forward(self, text: Tensor, text_mask: Tensor, streams: dict[str, Stream]) -> dict[str, Stream]:
        """Applies self-attention to `streams`, with queries and keys gated by `text`.

        Args:
            text, text_mask, streams: (batch, tokens, d), (batch, tokens), and the other modalities' states and masks.

        Returns:
            The updated `streams`, with unchanged shapes.
        """
        if self.gate is None:
            return streams
        gain = 1 + self.gate(text)
        if not self.per_position:
            # Without cross-attention, `streams` are not aligned to the text positions, so average the gain.
            gain = (gain * text_mask[..., None]).sum(1, keepdim=True) / text_mask.sum(1)[:, None, None]
        updated_streams = {}
        for modality, (states, mask) in streams.items():
            gated = gain * states
            updated_streams[modality] = (self.attentions[modality](gated, gated, states, mask) + states, mask)
        return updated_streams


class AttentionPooling(SupportsAttentionWeights):
    """Pools a sequence with learned attention weights (equations 13 and 14).

    Args:
        config: The model config.
    """

    def __init__(self, config: TMRNConfig) -> None:
        super().__init__()
        self.scorer = nn.Linear(config.hidden_size, 1, bias=False)

    def attention_weights(self, states: Tensor, mask: Tensor) -> Tensor:
        """Returns weights of shape (batch, length)."""
        return masked_softmax(self.scorer(states).squeeze(-1) / states.shape[-1] ** 0.5, mask)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Computes the weighted sum over the positions.

        Args:
            states, mask: (batch, length, d) and (batch, length).

        Returns:
            (batch, d).
        """
        return (self.attention_weights(states, mask)[..., None] * states).sum(1)


class FrameEncoder(nn.Module):
    """Applies the BiLSTM of equation 2 or 3, and projects its states to d.

    Args:
        width: The feature dimension.
        config: The model config.
    """

    def __init__(self, width: int, config: TMRNConfig) -> None:
        super().__init__()
        self.lstm = BiLSTM(width, config.lstm_size)
        self.projection = nn.Linear(2 * config.lstm_size, config.hidden_size)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        """Encodes the frames.

        Args:
            features, mask: (batch, frames, width) and (batch, frames).

        Returns:
            (batch, frames, d).
        """
        return self.projection(self.lstm(features, mask))


class TMRNModel(SupportsFrameAttention, MSAModel):
    """Alternates TCCA and TGSA layers, then applies an MLP to the attention-pooled modalities."""

    config: TMRNConfig
    citation = CITATION
    replayable = True

    def build(self, config: TMRNConfig) -> None:
        """Creates the encoders, the TCCA and TGSA layers, the pooling layers and the head."""
        hidden_size = config.hidden_size
        modalities = config.modalities
        self.centre = config.centre or modalities[0]
        if self.centre not in modalities:
            raise InputError(f"centre must be one of the modalities ({', '.join(modalities)}), got {self.centre!r}")
        other_modalities = [modality for modality in modalities if modality != self.centre]
        self.encoders = nn.ModuleDict(
            {modality: FrameEncoder(config.width(modality), config) for modality in self.nonverbal}
        )
        if "text" in modalities:
            self.encoders["text"] = nn.Linear(config.width("text"), hidden_size)
        tcca_modalities = other_modalities if config.cross_attention else []
        tgsa_modalities = other_modalities if config.gated_attention else []
        self.tcca = nn.ModuleList(TCCA(config, tcca_modalities) for _ in range(config.num_layers))
        self.tgsa = nn.ModuleList(TGSA(config, tgsa_modalities) for _ in range(config.num_layers))
        self.pooling = nn.ModuleDict({modality: AttentionPooling(config) for modality in modalities})
        self.head = perceptron(len(modalities) * hidden_size, hidden_size, self.task.width, dropout=config.dropout)

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels)."""
        streams = {
            modality: (self.encoders[modality](features, mask), mask)
            for modality, (features, mask) in batch.frames.items()
        }
        if "text" in self.config.modalities:
            streams["text"] = (self.encoders["text"](self.encode_text(batch)), batch.utterance_mask)  # Equation 1
        text, mask = streams.pop(self.centre)
        # If the central modality of a clip is fully masked, use a single zero vector as its query.
        text = text * mask[..., None]
        mask = allow_one(mask)

        for tcca, tgsa in zip(self.tcca, self.tgsa, strict=True):
            text, streams = tcca(text, mask, streams)
            streams = tgsa(text, mask, streams)

        streams = {self.centre: (text, mask), **streams}
        pooled = [pooling(*streams[modality]) for modality, pooling in self.pooling.items()]
        return self.head(torch.cat(pooled, -1))  # Equation 15

    def frame_attention(self, **inputs: Tensor) -> dict[str, Tensor]:
        """Computes the cross-attention weights of the first layer, averaged over the heads.

        Args:
            **inputs: The processor output.

        Returns:
            Weights of shape (batch, tokens, frames) by nonverbal modality. Empty if text is not the central modality
            or `config.cross_attention` is False.
        """
        if self.centre != "text":
            return {}
        attentions = self(**inputs, output_attentions=True).attentions
        layer_names = {modality: f"tcca.0.branches.{modality}.attention" for modality in self.nonverbal}
        return {modality: attentions[name].mean(1) for modality, name in layer_names.items() if name in attentions}
