"""Loads checkpoints. Built-in models use the installed classes, so their bundled code is never executed."""

import json
import warnings
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import PreTrainedConfig

from hf_msa.checkpoints.custom_code import load_custom_model_class
from hf_msa.common.errors import InputError
from hf_msa.common.paths import exists, is_file
from hf_msa.core import MSAConfig, MSAModel
from hf_msa.core.processor import MSAProcessor
from hf_msa.core.serialization import RESULTS_FILE, find_checkpoint_file
from hf_msa.data.sources.download import translate_hub_errors
from hf_msa.models.registry import MODELS

_PROCESSOR_FILES = ("processor_config.json", "tokenizer.json", "tokenizer_config.json")
_DOWNLOAD_PATTERNS = ["*.json", "*.safetensors", "*.py", "*.txt", "*.model", "*.md"]


def resolve_revision(name: str, revision: str | None) -> str:
    """Downloads a revision of a Hub model, so that all of its files are read from one commit.

    Args:
        name: A directory or Hub id.
        revision: A Hub branch, tag or commit.

    Returns:
        The snapshot directory, or `name` if `revision` is None.

    Raises:
        InputError: `revision` is set for a local path, or the download failed.
    """
    if revision is None:
        return name
    if exists(name):
        raise InputError(f"--revision requires a Hub id, but {name} is a local path")
    with translate_hub_errors(f"cannot download the revision {revision!r} of {name}"):
        snapshot_directory = Path(
            snapshot_download(name, revision=revision, allow_patterns=_DOWNLOAD_PATTERNS, ignore_patterns="*/*")
        )
        # Older text encoders have only PyTorch .bin weights. The directory name is the commit hash.
        if not any(snapshot_directory.glob("*.safetensors")):
            snapshot_download(name, revision=snapshot_directory.name, allow_patterns="pytorch_model*.bin")
        return str(snapshot_directory)


def load_model_class(checkpoint: str, trust_remote_code: bool = False) -> type[MSAModel]:
    """Resolves the model class of a checkpoint.

    Args:
        checkpoint: A checkpoint directory or Hub id.
        trust_remote_code: Whether to execute the bundled code of a custom model.

    Returns:
        The built-in class for the checkpoint's `model_type`, or its custom class.

    Raises:
        InputError: The model is not built in, and its code is untrusted or absent.
    """
    config_dict = load_config_dict(checkpoint)
    model_type = config_dict["model_type"]
    if model_type in MODELS:
        return MODELS[model_type]
    if not trust_remote_code or "AutoModel" not in config_dict.get("auto_map", {}):
        raise InputError(
            f"{checkpoint}: model_type {model_type!r} is not built in; to execute the bundled code, review its .py "
            "files and add --trust_remote_code"
        )
    return load_custom_model_class(checkpoint, config_dict["auto_map"]["AutoModel"])


def load_config_dict(checkpoint: str) -> dict[str, Any]:
    """Loads config.json without executing checkpoint code.

    Args:
        checkpoint: A checkpoint directory or Hub id.

    Returns:
        The parsed file.

    Raises:
        InputError: `checkpoint` is not a readable hf_msa checkpoint.
    """
    if is_file(checkpoint):
        raise InputError(f"{checkpoint} is a file; pass the checkpoint directory")
    try:
        config_dict, _ = PreTrainedConfig.get_config_dict(checkpoint)
    except OSError as error:
        if exists(checkpoint):
            raise InputError(f"{checkpoint} is not a checkpoint: {error}") from error
        raise InputError(f"{checkpoint} is neither a directory nor an accessible Hub model") from error
    model_type = config_dict.get("model_type")
    if not isinstance(model_type, str) or not (model_type in MODELS or "modalities" in config_dict):
        raise InputError(f"{checkpoint} contains no complete hf_msa checkpoint: model_type is {model_type!r}")
    return config_dict


def load_config(checkpoint: str, model_class: type[MSAModel] | None = None) -> MSAConfig:
    """Loads and validates the model config of a checkpoint.

    Args:
        checkpoint: A checkpoint directory or Hub id.
        model_class: The model class. Required only for a custom model.

    Returns:
        An instance of the model's `config_class`.

    Raises:
        InputError: config.json is missing or invalid.
    """
    try:
        model_class = model_class or load_model_class(checkpoint)
        return model_class.config_class.from_dict(load_config_dict(checkpoint))
    except StrictDataclassError as error:
        raise InputError(f"{checkpoint} has an invalid config.json: {error}") from error


def load_checkpoint(checkpoint: str, model_class: type[MSAModel] | None = None) -> tuple[MSAModel, MSAProcessor]:
    """Loads the model and processor of a checkpoint.

    Args:
        checkpoint: A checkpoint directory or Hub id.
        model_class: The model class. Required only for a custom model.

    Returns:
        The model, on the CPU in eval mode, and its processor.

    Raises:
        InputError: A file or a weight tensor is missing or corrupt.
    """
    model_class = model_class or load_model_class(checkpoint)
    config = load_config(checkpoint, model_class)
    try:
        model, loading_info = model_class.from_pretrained(
            checkpoint, config=config, use_safetensors=True, use_kernels=False, output_loading_info=True
        )
    except SafetensorError as error:
        raise InputError(f"the weights of {checkpoint} are corrupt or incomplete: {error}") from error
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise InputError(
            f"the weights of {checkpoint} are missing {len(missing_keys)} tensors, such as {missing_keys[0]}"
        )

    processor = load_processor(checkpoint)
    # `reads_text` defaults to True for a processor that was saved without that field.
    if processor.reads_text and "text" not in config.modalities:
        processor.reads_text = False
        if processor.words or processor.align == "uniform":
            warnings.warn(
                f"{checkpoint} has no text modality, but was trained with access to the words or the word count. The "
                "text is now ignored, so the stored results and calibration are invalid; retrain the model, or run "
                "`hf-msa calibrate`",
                stacklevel=2,
            )
    return model, processor


def load_processor(checkpoint: str) -> MSAProcessor:
    """Loads the processor of a checkpoint without executing checkpoint code.

    Args:
        checkpoint: A checkpoint directory or Hub id.

    Returns:
        The processor, with its tokenizer.

    Raises:
        InputError: A processor or tokenizer file is missing or corrupt.
    """
    # For a missing file, transformers silently uses defaults, which produce wrong predictions.
    for filename in _PROCESSOR_FILES:
        if not find_checkpoint_file(checkpoint, filename):
            raise InputError(f"{checkpoint} is missing {filename}: copy or download the complete checkpoint")
    try:
        return MSAProcessor.from_pretrained(checkpoint, trust_remote_code=False)
    except Exception as error:  # The tokenizers library raises the base Exception class.
        for filename in _PROCESSOR_FILES:
            _read_json(checkpoint, filename)  # Raises an error that names the file if its JSON is invalid.
        raise InputError(f"the tokenizer or processor of {checkpoint} cannot be loaded: {error}") from error


def load_results(checkpoint: str) -> dict[str, Any]:
    """Loads the results.json of a checkpoint.

    Args:
        checkpoint: A checkpoint directory or Hub id.

    Returns:
        The parsed file, or an empty dict if it does not exist.

    Raises:
        InputError: The file is not valid JSON.
    """
    return _read_json(checkpoint, RESULTS_FILE)


def _read_json(checkpoint: str, filename: str) -> dict[str, Any]:
    path = find_checkpoint_file(checkpoint, filename)
    if path is None:
        return {}
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{filename} in {checkpoint} is truncated or corrupt: copy or download it again") from None
