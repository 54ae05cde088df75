"""MAG-BERT: Rahman et al., "Integrating Multimodal Information in Large Pretrained Transformers", arXiv 1908.05787.

Equations, for a token embedding e and the features x_m of nonverbal modality m:
    Displacement: H = sum_m relu(Linear([x_m; e])) * Linear(x_m)
    Adaptation gate: e' = dropout(LayerNorm(e + min(1, beta |e| / |H|) H))
"""

from functools import partial

import torch
from torch import Tensor, nn

from hf_msa.core import Batch, FirstToken, MSAModel, Stream, masked_mean, take_rows
from hf_msa.models.mag_bert.configuration import MAGBertConfig

CITATION = """@article{rahman2020mag,
  title={Integrating Multimodal Information in Large Pretrained Transformers},
  author={Rahman and Hasan and Lee and Zadeh and Mao and Morency and Hoque},
  journal={arXiv:1908.05787},
  year={2020}
}"""


class Shift(nn.Module):
    """Computes the term of one modality in the displacement H.

    Args:
        width: The feature dimension of the modality.
        size: The embedding dimension.
    """

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width + size, size)
        self.value = nn.Linear(width, size)

    def forward(self, embeddings: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """Computes the gated displacement.

        Args:
            embeddings, values, mask: (batch, tokens, size), (batch, tokens, width) and (batch, tokens).

        Returns:
            (batch, tokens, size), zero where `mask` is False.
        """
        gate = self.gate(torch.cat([values, embeddings], -1)).relu()
        return gate * self.value(values) * mask[..., None]


class MAGBertModel(MSAModel):
    """Shifts the input embeddings of the text encoder with word-aligned audio and vision features.

    Without the text modality, the gate shifts a constant embedding, and the head receives the mean over the words.
    """

    config: MAGBertConfig
    citation = CITATION
    word_level = True
    replayable = True
    edits_embeddings = True

    def build(self, config: MAGBertConfig) -> None:
        """Creates the adaptation gate and the head."""
        self.size = config.width("text") if "text" in config.modalities else 128
        self.encoders = nn.ModuleDict(
            {modality: Shift(config.width(modality), self.size) for modality in self.nonverbal}
        )
        self.norm = nn.LayerNorm(self.size)
        self.dropout = nn.Dropout(config.gate_dropout)
        self.summary = FirstToken()
        self.head = nn.Sequential(
            nn.Linear(self.size, self.size),
            nn.Tanh(),
            nn.Dropout(config.dropout),
            nn.Linear(self.size, self.task.width),
        )

    def adapt(self, streams: dict[str, Stream], embeddings: Tensor) -> Tensor:
        """Applies the adaptation gate.

        Args:
            streams: The token-aligned features and mask of each nonverbal modality.
            embeddings: Embeddings of shape (batch, tokens, size).

        Returns:
            The shifted embeddings e', of the same shape.
        """
        if streams:
            terms = [
                self.encoders[modality](embeddings.to(self.dtype), *stream) for modality, stream in streams.items()
            ]
            shift = torch.stack(terms).sum(0)
            shift_norm = shift.float().norm(dim=-1, keepdim=True)
            ratio = embeddings.norm(dim=-1, keepdim=True) / (shift_norm.masked_fill(shift_norm == 0, 1) + 1e-6)
            embeddings = embeddings + (self.config.shift_limit * ratio).clamp(max=1) * shift
        return self.dropout(self.norm(embeddings.to(self.dtype)))

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels)."""
        if "text" not in self.config.modalities:
            constant = torch.ones(*batch.word_mask.shape, self.size, device=self.device, dtype=self.dtype)
            return self.head(masked_mean(self.adapt(batch.frames, constant), batch.word_mask))
        word_indices = batch.piece_words.clamp(min=0)
        is_word = batch.piece_words >= 0
        token_streams = {
            modality: (take_rows(features, word_indices), mask.gather(1, word_indices) & is_word)
            for modality, (features, mask) in batch.frames.items()
        }
        states = self.encode_text(batch, partial(self.adapt, token_streams))
        return self.head(self.summary(states, batch.utterance_mask))
