"""Collects the metadata of a run for results.json and the model card."""

from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from transformers import TrainerState

from hf_msa.checkpoints.loading import load_results
from hf_msa.checkpoints.provenance import load_provenance
from hf_msa.core.model import MSAModel
from hf_msa.core.processor import MSAProcessor
from hf_msa.data.schema import Corpus
from hf_msa.data.splits.benchmarks import identify_benchmark
from hf_msa.training import hardware
from hf_msa.training.config.arguments import Settings
from hf_msa.training.config.parsing import PATH_FLAGS
from hf_msa.training.raw_input_encoders import get_encoder_name

# Versions are read from `__version__`, because torch's package metadata omits the build suffix, such as +cu132.
_REPORTED_LIBRARIES = ("hf_msa", "torch", "transformers", "datasets", "accelerate")


def describe_run(
    settings: Settings, corpus: Corpus, model: MSAModel, processor: MSAProcessor, state: TrainerState
) -> dict[str, Any]:
    """Collects the metadata of a completed run. The result can be published, so it contains no local paths.

    Args:
        settings: The run's settings.
        corpus: The run's corpus.
        model: The trained model.
        processor: The model's processor.
        state: The final Trainer state.

    Returns:
        The entries of results.json that describe the model, data, validation history, recipe and environment.
    """
    run = settings.run
    args = settings.training
    base_model = run.init_from or run.word_vectors or run.text_encoder
    if not run.init_from and "text" not in model.config.modalities and settings.raw_modalities:
        base_model = get_encoder_name(settings, settings.raw_modalities[0])
    initial_results = load_results(run.pretrained_source) if run.init_from else {}
    metric = model.task.main_metric
    evaluations = [entry for entry in state.log_history if f"eval_{metric}" in entry]
    return {
        "model": settings.model_name,
        "task": model.task.name,
        "base_model": initial_results.get("base_model") if Path(base_model).exists() else base_model,
        "modalities": model.config.modalities,
        "fusion_weight": (model.config.late_fusion or {}).get("weight", 1.0),
        "features": {modality: asdict(processor.get_feature_spec(modality)) for modality in processor.features},
        "align": processor.align,
        "languages": processor.languages,
        "per_word": corpus.info.aligned,
        "takes_media": bool(processor.extractor) or not processor.features,
        "context_utterances": processor.context_utterances,
        "earlier_data": _list_training_datasets(initial_results) if run.init_from else [],
        "data": {
            "name": corpus.info.name,
            "hub_id": corpus.info.hub_id,
            "sha256": corpus.info.sha256,
            "synthetic": corpus.info.synthetic,
            "label_range": model.task.scale,
            "labels": corpus.info.label_names,
            "benchmark": identify_benchmark(corpus),
            "clips": {name: len(split) for name, split in corpus.splits.items()},
            "split_seed": corpus.split_seed,
            "trained_on": corpus.trained_on,
            "unrecorded": load_provenance(run.checkpoint).unrecorded,
        },
        "best_epoch": next(entry["epoch"] for entry in evaluations if entry["step"] == state.best_global_step),
        f"validation_{metric}_by_step": {entry["step"]: entry[f"eval_{metric}"] for entry in evaluations},
        "own_losses": _get_last_auxiliary_losses(state),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "encoders": {
            name: _describe_encoder_training(model, name, args.lora_rank) for name in model.pretrained_encoders
        },
        "recipe": {name: _redact_location(name, value) for name, value in settings.recipe.items()},
        "precision": args.precision,
        "hardware": hardware.describe_device(args.device),
        "processes": args.world_size,
        "versions": {library: str(import_module(library).__version__) for library in _REPORTED_LIBRARIES},
    }


def _describe_encoder_training(model: MSAModel, name: str, lora_rank: int) -> str:
    if name == "text_encoder" and model.config.static_text:
        return "static embeddings"
    if model.is_encoder_frozen(name):
        return "frozen"
    return "LoRA" if lora_rank else "fine-tuned"


def _get_last_auxiliary_losses(state: TrainerState) -> dict[str, float]:
    for entry in reversed(state.log_history):
        if losses := {name: value for name, value in entry.items() if name.startswith("loss_")}:
            return losses
    return {}


def _list_training_datasets(results: dict[str, Any]) -> list[str]:
    """Returns the names of all datasets that a checkpoint was trained on, in training order."""
    return [*results.get("earlier_data", []), results.get("data", {}).get("name", "unrecorded data")]


def _redact_location(name: str, value: Any) -> Any:
    """Reduces a path or URL to its last component, because a URL's authority or query can contain credentials."""
    if isinstance(value, list):
        return [_redact_location(name, item) for item in value]
    if not isinstance(value, str):
        return value
    is_location = Path(value).is_absolute() or "://" in value or (name not in PATH_FLAGS and Path(value).is_file())
    return Path(value.partition("?")[0]).name if is_location else value
