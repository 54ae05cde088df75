"""Command-line interface of `hf-msa`."""

from hf_msa.cli.dispatch import main

__all__ = ["main"]
