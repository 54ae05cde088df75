"""ALMT: Zhang et al., "Learning Language-guided Adaptive Hyper-modality Representation", arXiv 2310.05804.

Each modality is summarized in a few tokens. The text tokens guide the attention that builds a hyper-modality from the
other modalities, and then attend to it. Unlike in the authors' code, padding is masked, and the prediction is read from
the mean of the text tokens.
"""

from torch import Tensor, nn

from hf_msa.core import Batch, MSAModel
from hf_msa.core.hyper_modality import HyperModalityFusion, ModalityEmbedding
from hf_msa.models.almt.configuration import ALMTConfig

CITATION = """@inproceedings{zhang2023almt,
  title={Learning Language-guided Adaptive Hyper-modality Representation for Multimodal Sentiment Analysis},
  author={Zhang and Wang and Yin and Liu and Liu and Yu},
  booktitle={EMNLP},
  year={2023}
}"""


class ALMTModel(MSAModel):
    """Applies hyper-modality fusion, guided by the first modality, and a linear head."""

    config: ALMTConfig
    citation = CITATION

    def build(self, config: ALMTConfig) -> None:
        """Creates the modality embeddings, the fusion layers and the head."""
        self.encoders = nn.ModuleDict(
            {modality: ModalityEmbedding(config.width(modality), config) for modality in config.modalities}
        )
        self.fusion = HyperModalityFusion(config)
        self.head = nn.Linear(config.hidden_size, self.task.width)

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels)."""
        guide, *sources = self.summaries(batch).values()
        return self.head(self.fusion(guide, sources))
