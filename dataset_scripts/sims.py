"""Dataset builder for CH-SIMS.

Usage: python dataset_scripts/sims.py unaligned SOURCE OUT_DIR
"""

from typing import ClassVar

from hf_msa.data.builder import CorpusBuilder


class Sims(CorpusBuilder):
    """CH-SIMS: 2,281 Chinese clips from 60 videos, with sentiment from -1 to 1."""

    CITATION = "Yu and others, 2020"
    BUILDER_CONFIGS: ClassVar = [config for config in CorpusBuilder.BUILDER_CONFIGS if config.name == "unaligned"]


if __name__ == "__main__":
    Sims.main()
