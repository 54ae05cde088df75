"""Dataset builder for MELD.

Usage: python dataset_scripts/meld.py {emotion,sentiment} SOURCE OUT_DIR
"""

from typing import ClassVar

from datasets import BuilderConfig

from hf_msa.data.builder import CorpusBuilder


class Meld(CorpusBuilder):
    """MELD: 13,708 utterances in dialogues, each with one of 7 emotions and one of 3 sentiments."""

    CITATION = "Poria, Hazarika, Majumder, Naik, Cambria and Mihalcea, 2019"
    LABELS: ClassVar = {"emotion": ("Emotion",), "sentiment": ("Sentiment",)}
    BUILDER_CONFIGS: ClassVar = [BuilderConfig(name) for name in LABELS]


if __name__ == "__main__":
    Meld.main()
