"""MulT: Tsai et al., "Multimodal Transformer for Unaligned Multimodal Language Sequences", arXiv 1906.00295.

Equations, for a target sequence x and a source sequence s (s = x in self-attention):
    Input: x = sqrt(d) * Conv1D(features) + positional encoding
    Crossmodal layer: x += MultiHead(LayerNorm(x), LayerNorm(s)); x += MLP(LayerNorm(x))
    Head: y = Linear(r + MLP(r)), where r concatenates the last state of each modality
"""

from typing import Any

import torch
from torch import Tensor, nn

from hf_msa.core import Batch, MSAModel, observed_first
from hf_msa.core.crossmodal import Head, Layer, Projection, Transformer
from hf_msa.models.mult.configuration import MulTConfig

__all__ = ["Head", "Layer", "MulTModel", "Projection", "Transformer"]

CITATION = """@article{tsai2019mult,
  title={Multimodal Transformer for Unaligned Multimodal Language Sequences},
  author={Tsai and Bai and Liang and Kolter and Morency and Salakhutdinov},
  journal={arXiv:1906.00295},
  year={2019}
}"""


class MulTModel(MSAModel):
    """Applies crossmodal attention to every ordered pair of modalities, then self-attention per target modality.

    A model with one modality applies only self-attention.
    """

    config: MulTConfig
    citation = CITATION
    replayable = True
    encoders: Any
    cross: Any
    memories: Any

    def build(self, config: MulTConfig) -> None:
        """Creates the convolutions, the crossmodal and self-attention transformers, and the head."""
        hidden_size = config.hidden_size
        modalities = config.modalities
        self.encoders = nn.ModuleDict()
        for modality, kernel_size in config.sizes("kernel_sizes").items():
            dropout = config.dropout if modality == "text" else 0
            self.encoders[modality] = Projection(config.width(modality), hidden_size, kernel_size, dropout)
        self.cross = nn.ModuleDict()
        for target in modalities:
            self.cross[target] = nn.ModuleDict(
                {source: Transformer(hidden_size, config) for source in modalities if source != target}
            )
        fused_size = hidden_size * max(1, len(modalities) - 1)
        self.memories = nn.ModuleDict({modality: Transformer(fused_size, config) for modality in modalities})
        self.head = Head(len(modalities) * fused_size, self.task.width, config.dropout)

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels)."""
        streams = {}
        for modality, stream in self.streams(batch).items():
            values, mask = observed_first(*stream)
            encoder = self.encoders[modality]
            streams[modality] = (encoder(values, mask), encoder.whole_windows(mask))
        last_states = []
        for target, (states, mask) in streams.items():
            attended = [
                transformer.cross(states, streams[source]) for source, transformer in self.cross[target].items()
            ]
            last_states.append(self.memories[target].last(torch.cat(attended or [states], -1), mask))
        return self.head(torch.cat(last_states, -1))
