"""Adapter for MMSA's model classes and MOSI hyperparameters. Requires `pip install --no-deps MMSA==2.2.1`."""

import importlib
import importlib.util
import json
import sys
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel

MAX_TEXT_TOKENS = 50  # Text sequence length in MMSA's feature files.
MMSA_CLASS_NAMES = {
    "ef-lstm": "EF_LSTM",
    "tfn": "TFN",
    "lmf": "LMF",
    "mfn": "MFN",
    "mult": "MULT",
    "misa": "MISA",
    "mag-bert": "BERT_MAG",
    "self-mm": "SELF_MM",
    "mmim": "MMIM",
}
_STUBBED_PACKAGES = (
    "MMSA",
    "MMSA.utils",
    "MMSA.models",
    "MMSA.models.singleTask",
    "MMSA.models.multiTask",
    "MMSA.trains",
    "MMSA.trains.singleTask",
    "MMSA.trains.multiTask",
)
type Batch = dict[str, Tensor]


def is_installed() -> bool:
    """Checks for the MMSA package without importing it.

    Returns:
        Whether MMSA is installed.
    """
    return "MMSA" in sys.modules or importlib.util.find_spec("MMSA") is not None


@cache
def _register_package_stubs() -> Path:
    """Registers empty MMSA packages in `sys.modules`, and returns the installation directory of MMSA."""
    directory = Path(importlib.util.find_spec("MMSA").origin).parent
    # The real __init__ files import every model, including those with dependencies that are not installed.
    for package in _STUBBED_PACKAGES:
        stub = ModuleType(package)
        stub.__path__ = [str(directory.joinpath(*package.split(".")[1:]))]
        sys.modules[package] = stub
    utils = sys.modules["MMSA.utils"]
    utils.MetricsTop = importlib.import_module("MMSA.utils.metricsTop").MetricsTop
    utils.dict_to_str = str
    return directory


def import_mmsa_module(package: str, name: str) -> Any:
    """Imports the MMSA module that defines a model or its trainer.

    Args:
        package: "models" or "trains".
        name: A key of `MMSA_CLASS_NAMES`.

    Returns:
        The imported module.
    """
    _register_package_stubs()
    subpackage = "multiTask" if name == "self-mm" else "singleTask"
    return importlib.import_module(f"MMSA.{package}.{subpackage}.{MMSA_CLASS_NAMES[name]}")


def load_hyperparameters(
    name: str, feature_dims: tuple[int, ...], text_encoder: str, **overrides: Any
) -> SimpleNamespace:
    """Loads MMSA's hyperparameters for regression on MOSI.

    Args:
        name: A key of `MMSA_CLASS_NAMES`.
        feature_dims: Feature dimensions of text, audio and vision.
        text_encoder: Hub id or directory of the text encoder.
        **overrides: Hyperparameters to add or replace.

    Returns:
        The `args` object that MMSA's constructors take.
    """
    config_path = _register_package_stubs() / "config/config_regression.json"
    config = json.loads(config_path.read_bytes())[MMSA_CLASS_NAMES[name].lower()]
    defaults = config["commonParams"] | config["datasetParams"]["mosi"]
    run_parameters = {
        "feature_dims": feature_dims,
        "pretrained": text_encoder,
        "train_mode": "regression",
        "seq_lens": MAX_TEXT_TOKENS,
    }
    return SimpleNamespace(**defaults | run_parameters | overrides)


class GatedBert(nn.Module):
    """MMSA's multimodal adaptation gate on the installed BERT. MMSA's BERT_MAG requires an older transformers.

    Args:
        args: MMSA's hyperparameters for MAG-BERT.
    """

    def __init__(self, args: SimpleNamespace) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained(args.pretrained)
        self.gate = import_mmsa_module("models", "mag-bert").MAG(self.bert.config, args)
        self.output = nn.Linear(self.bert.config.hidden_size, 1)

    def forward(self, text: Tensor, audio: Tensor, vision: Tensor) -> Batch:
        with self.bert.embeddings.register_forward_hook(lambda _, __, embeddings: self.gate(embeddings, vision, audio)):
            return {"M": self.output(self.bert(text[:, 0], text[:, 1]).pooler_output)}


def build_model(name: str, args: SimpleNamespace) -> nn.Module:
    """Builds MMSA's implementation of a model.

    Args:
        name: A key of `MMSA_CLASS_NAMES`.
        args: MMSA's hyperparameters for the model.

    Returns:
        The model. Its output is a dictionary with the predictions under "M".
    """
    if name == "mag-bert":
        return GatedBert(args)
    model_class = getattr(import_mmsa_module("models", name), MMSA_CLASS_NAMES[name])
    return model_class(args)


def convert_inputs(name: str, batch: Batch) -> tuple:
    """Converts a batch to the format of MMSA's data loader.

    Args:
        name: A key of `MMSA_CLASS_NAMES`.
        batch: hf_msa model inputs, and `text_states` as a substitute for the BERT features in MMSA's files.

    Returns:
        The text, audio and vision arguments of the model's `forward`.
    """
    features = [batch[f"{modality}_features"] for modality in ("audio", "vision")]
    lengths = [batch[f"{modality}_mask"].sum(1).clamp(min=1).cpu() for modality in ("audio", "vision")]
    if name in ("tfn", "lmf"):
        features = [
            frames.sum(1, keepdim=True) / frame_counts.to(frames)[:, None, None]
            for frames, frame_counts in zip(features, lengths, strict=True)
        ]
    if name in ("ef-lstm", "tfn", "lmf", "mfn", "mult"):
        return batch["text_states"], *features
    text = torch.stack([batch["input_ids"], batch["attention_mask"], torch.zeros_like(batch["input_ids"])], 1)
    if name in ("self-mm", "mmim"):
        return text, *zip(features, lengths, strict=True)
    return text, *features
