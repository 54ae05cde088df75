"""Multimodal sentiment analysis on the Hugging Face stack."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hf_msa.api import compare, evaluate, load_data, load_metric, new_model, train

__all__ = ["compare", "evaluate", "load_data", "load_metric", "new_model", "train"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Imports `hf_msa.api` on first access, so that `hf-msa --help` does not import torch or transformers."""
    if name not in __all__:
        raise AttributeError(f"module 'hf_msa' has no attribute {name!r}")
    return getattr(import_module("hf_msa.api"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
