"""TFN: Zadeh et al., "Tensor Fusion Network for Multimodal Sentiment Analysis", arXiv 1707.07250.

Tensor fusion equation: y = MLP([1; z_a] (x) [1; z_v] (x) [1; z_t]), where z_m is the pooled representation of
modality m and (x) is the outer product.
"""

from math import prod

from torch import Tensor, nn
from torch.nn.functional import pad

from hf_msa.core import Batch, MSAModel, lstm_and_mean_summaries, perceptron
from hf_msa.models.tfn.configuration import TFNConfig

CITATION = """@article{zadeh2017tfn,
  title={Tensor Fusion Network for Multimodal Sentiment Analysis},
  author={Zadeh and Chen and Poria and Cambria and Morency},
  journal={arXiv:1707.07250},
  year={2017}
}"""


class TFNModel(MSAModel):
    """Applies an MLP to the outer product of the pooled modalities."""

    config: TFNConfig
    citation = CITATION
    replayable = True

    def build(self, config: TFNConfig) -> None:
        """Creates the modality encoders and the head."""
        hidden_sizes = config.sizes("hidden_sizes")
        self.encoders = lstm_and_mean_summaries(config, hidden_sizes, config.text_size)
        pooled_sizes = [config.text_size if modality == "text" else size for modality, size in hidden_sizes.items()]
        fused_size = prod(1 + size for size in pooled_sizes)
        self.fusion_dropout = nn.Dropout(config.fusion_dropout)
        self.head = perceptron(fused_size, config.head_size, config.head_size, self.task.width)

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels). Regression outputs are bounded to (-3, 3)."""
        pooled = self.summaries(batch)
        modalities = [modality for modality in ("audio", "vision", "text") if modality in pooled]
        fused = pad(pooled[modalities[0]], (1, 0), value=1)
        for modality in modalities[1:]:
            factor = pad(pooled[modality], (1, 0), value=1)
            fused = (fused[:, :, None] * factor[:, None]).flatten(1)
        outputs = self.head(self.fusion_dropout(fused))
        return 6 * outputs.sigmoid() - 3 if self.task.scale else outputs
