"""Dataset builder for CMU-MOSEI sentiment.

Usage: python dataset_scripts/mosei.py {aligned,unaligned} SOURCE OUT_DIR
"""

from hf_msa.data.builder import CorpusBuilder


class Mosei(CorpusBuilder):
    """CMU-MOSEI: 22,856 clips from 3,225 videos in MMSA's splits, with sentiment from -3 to 3."""

    CITATION = "Zadeh, Liang, Poria, Cambria and Morency, 2018"


if __name__ == "__main__":
    Mosei.main()
