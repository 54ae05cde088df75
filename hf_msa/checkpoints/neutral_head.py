"""The neutral head for the default classifier of `hf-msa start`, which has no neutral class.

`scripts/fit_neutral_head.py` fits the weights. They are derived from DynaSent, under CC BY 4.0.
"""

import hashlib
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

from hf_msa.common.permissions import apply_umask
from hf_msa.core.capabilities import NeutralHead

NEUTRAL_HEAD_PATH = Path(__file__).with_name("neutral_head.safetensors")
NEUTRAL_HEAD_CREDIT = (
    "The neutral head was fitted on DynaSent (Potts, Wu, Geiger and Kiela, 2021; https://github.com/cgpotts/dynasent), "
    "which is licensed under CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/)."
)


def load_neutral_head(classifier: nn.Module) -> NeutralHead | None:
    """Loads the head at `NEUTRAL_HEAD_PATH`.

    Args:
        classifier: A sequence classification model.

    Returns:
        The head, or None if it was fitted on a classifier with other weights.
    """
    with safe_open(NEUTRAL_HEAD_PATH, framework="pt") as file:
        metadata = file.metadata()
        if metadata["classifier_sha256"] != compute_parameter_checksum(classifier):
            return None
        return NeutralHead(file.get_tensor("weight"), file.get_tensor("bias"), "token", float(metadata["threshold"]))


def save_neutral_head(head: NeutralHead, classifier: nn.Module, path: Path) -> None:
    """Saves a head with the checksum of its classifier, and with DynaSent's credit and license.

    Args:
        head: A head whose `input_name` is "token".
        classifier: The model whose hidden states `head` was fitted on.
        path: The .safetensors file to write.
    """
    metadata = {
        "classifier_sha256": compute_parameter_checksum(classifier),
        "threshold": str(head.threshold),
        "credit": NEUTRAL_HEAD_CREDIT,
        "license": "CC-BY-4.0",
    }
    save_file({"weight": head.weight.contiguous(), "bias": head.bias.contiguous()}, path, metadata)
    apply_umask(path)


def compute_parameter_checksum(model: nn.Module) -> str:
    """Hashes the parameters of a model, independently of their names, their order and the file format.

    Args:
        model: A model on the CPU.

    Returns:
        A SHA-256 hex digest of the float32 values.
    """
    arrays = (parameter.detach().to(torch.float32).contiguous().numpy() for parameter in model.parameters())
    digests = sorted(hashlib.sha256(array.data).digest() for array in arrays)
    return hashlib.sha256(b"".join(digests)).hexdigest()
