"""Entry point for multi-GPU (DDP) training: `accelerate launch train.py` takes the flags of `hf-msa train`."""

import sys

from hf_msa.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
