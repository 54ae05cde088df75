"""Dataset builder for CMU-MOSI.

Usage: python dataset_scripts/mosi.py {aligned,unaligned} SOURCE OUT_DIR
"""

from hf_msa.data.builder import CorpusBuilder


class Mosi(CorpusBuilder):
    """CMU-MOSI: 2,199 opinion clips from 93 videos, with sentiment from -3 to 3."""

    CITATION = "Zadeh, Zellers, Pincus and Morency, 2016"


if __name__ == "__main__":
    Mosi.main()
