"""LMF: Liu et al., "Efficient Low-rank Multimodal Fusion with Modality-Specific Factors", arXiv 1806.00064.

Low-rank fusion equation: y = b + sum_r w_r prod_m (u_mr . [1; z_m]), where z_m is the pooled representation of
modality m and u_mr is its factor for rank index r.
"""

from math import prod

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import initialization as init

from hf_msa.core import Batch, MSAModel, lstm_and_mean_summaries
from hf_msa.models.lmf.configuration import LMFConfig

CITATION = """@article{liu2018lmf,
  title={Efficient Low-rank Multimodal Fusion with Modality-Specific Factors},
  author={Liu and Shen and Lakshminarasimhan and Liang and Zadeh and Morency},
  journal={arXiv:1806.00064},
  year={2018}
}"""


class LowRankFusion(nn.Module):
    """Computes y = b + sum_r w_r prod_m (u_mr . [1; z_m]).

    Args:
        widths: The dimension of each z_m.
        rank: The number of rank-one terms.
        outputs: The output dimension.
    """

    def __init__(self, widths: list[int], rank: int, outputs: int) -> None:
        super().__init__()
        self.lengths = [1 + width for width in widths]
        # The factors of all modalities are concatenated along dimension 1.
        self.factors = nn.Parameter(torch.empty(rank, sum(self.lengths), outputs))
        self.weights = nn.Parameter(torch.empty(1, rank))
        self.bias = nn.Parameter(torch.empty(outputs))

    def reset_parameters(self) -> None:
        """Applies Xavier initialization to `weights` and, separately, to the factor of each modality."""
        factors = [nn.init.xavier_normal_(torch.empty_like(factor)) for factor in self.factors.split(self.lengths, 1)]
        init.copy_(self.factors, torch.cat(factors, 1))
        init.xavier_normal_(self.weights)
        init.zeros_(self.bias)

    def forward(self, pooled: Tensor) -> Tensor:
        """Fuses the modalities.

        Args:
            pooled: (batch, sum(lengths)), the concatenation of every [1; z_m].

        Returns:
            (batch, outputs).
        """
        pairs = zip(pooled.split(self.lengths, 1), self.factors.split(self.lengths, 1), strict=True)
        rank_terms = prod(vector @ factor for vector, factor in pairs)
        return (rank_terms * self.weights.view(-1, 1, 1)).sum(0) + self.bias


class LMFModel(MSAModel):
    """Fuses the pooled modalities with a low-rank factorization of the tensor-fusion weights."""

    config: LMFConfig
    citation = CITATION
    replayable = True

    def build(self, config: LMFConfig) -> None:
        """Creates the modality encoders and the fusion layer."""
        hidden_sizes = config.sizes("hidden_sizes")
        self.encoders = lstm_and_mean_summaries(config, hidden_sizes, config.text_size)
        pooled_sizes = [config.text_size if modality == "text" else size for modality, size in hidden_sizes.items()]
        self.head = LowRankFusion(pooled_sizes, config.rank, self.task.width)

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels)."""
        augmented = [pad(pooled, (1, 0), value=1) for pooled in self.summaries(batch).values()]
        return self.head(torch.cat(augmented, -1))
