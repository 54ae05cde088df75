"""Dataset builder for CMU-MOSEI emotions.

Usage: python dataset_scripts/mosei_emotions.py emotions SOURCE OUT_DIR
"""

from typing import ClassVar

from datasets import BuilderConfig

from hf_msa.data.builder import CorpusBuilder
from hf_msa.data.parsing import MOSEI_LABEL_NAMES


class MoseiEmotions(CorpusBuilder):
    """CMU-MOSEI's six emotions as a multi-label task. The source is a table or CMU Multimodal SDK files."""

    CITATION = "Zadeh, Liang, Poria, Cambria and Morency, 2018"
    LABELS: ClassVar = {"emotions": MOSEI_LABEL_NAMES[1:]}
    BUILDER_CONFIGS: ClassVar = [BuilderConfig("emotions")]


if __name__ == "__main__":
    MoseiEmotions.main()
