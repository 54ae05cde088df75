"""Checks, before and after training, that a reloaded checkpoint predicts what the model in memory predicted."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from datasets import Dataset
from transformers import PreTrainedModel

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.common.errors import InputError
from hf_msa.core import MSAModel
from hf_msa.core.processor import Clip, MSAProcessor
from hf_msa.core.serialization import save_checkpoint
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.training.config.arguments import MSATrainingArguments
from hf_msa.training.trainer.dataset import ClipDataset
from hf_msa.training.trainer.validation_values import load_validation_values
from hf_msa.training.unsaved_attributes import find_unsaved_attributes

PROBE_CLIP_COUNT = 8
MAX_VALIDATION_CLIP_COUNT = 128
# Limits on the mean absolute difference of predictions, as fractions of the label range or of a probability of 1.
SAME_BATCH_TOLERANCE = 1e-4
FP32_TOLERANCE = 0.005  # the batches differ, and a GPU may use TF32
REDUCED_PRECISION_TOLERANCE = 0.025
REPRODUCIBILITY_HINT = (
    "Keep tensors and random values in nn.Buffer or nn.Parameter, and layers in nn.ModuleList or nn.ModuleDict; in "
    "eval mode, `score` must be deterministic and independent of padding and of the other clips in the batch"
)


@torch.no_grad()
def check_untrained_model(model: MSAModel, processor: MSAProcessor, train_split: Dataset, device: torch.device) -> None:
    """Rejects a model whose checkpoint would not reproduce its predictions.

    Args:
        model: A disposable instance. The check modifies it and consumes random numbers.
        processor: The model's processor.
        train_split: The training clips, of which `PROBE_CLIP_COUNT` are used.
        device: The training device, which holds one copy of the model at a time.

    Raises:
        InputError: If saving and loading changes the predictions. The message names the unsaved attributes.
    """
    clips = ClipDataset(train_split.select(_select_indices(len(train_split), PROBE_CLIP_COUNT)), processor)
    indices = np.arange(len(clips))
    reloaded = None
    try:
        _simulate_training(model.to(device), clips)
        with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            save_checkpoint(model.cpu(), processor, directory)
            reloaded = load_checkpoint(directory, type(model))[0]
            # An unsaved tensor loads on the meta device, and an operation on it can return uninitialized memory. The
            # reloaded model runs first, so that this memory cannot hold the expected values.
            actual = _predict_batch(reloaded.to(device), clips, indices)
            reloaded.cpu()
    except RuntimeError as error:  # an unsaved tensor is on the wrong device
        if name := _find_unregistered_encoder(model):
            raise InputError(
                f"{type(model).__name__}.build loads self.{name} with from_pretrained, which fails when a checkpoint "
                "is loaded; call self.add_encoder(name, source) instead"
            ) from error
        if not find_unsaved_attributes(model):
            raise
        raise _create_error(f"{type(model).__name__} fails ({str(error).splitlines()[0]})", model, reloaded) from error
    expected = _predict_batch(model.to(device), clips, indices)
    if not np.isfinite(expected).all():
        return  # the Trainer reports a non-finite loss, with its likely cause
    if not _measure_difference(actual, expected, model) <= SAME_BATCH_TOLERANCE:
        raise _create_error(f"{type(model).__name__} predicts differently after saving and loading", model, reloaded)
    labeled = _predict_batch(model, clips, indices, _get_targets(clips))
    if not _measure_difference(labeled, expected, model) <= SAME_BATCH_TOLERANCE:
        raise InputError(
            f"the outputs of {type(model).__name__} depend on batch.labels or batch.metadata, which are absent at "
            "inference; use them only in auxiliary losses"
        )
    unbatched = np.concatenate([_predict_batch(model, clips, index) for index in indices[:, None]])
    if not _measure_difference(unbatched, expected, model) <= FP32_TOLERANCE:
        raise InputError(
            f"{type(model).__name__} predicts differently for a clip alone and in a batch, so its checkpoint would not "
            "reproduce its validation score: the model and its text encoder must ignore masked positions"
        )


def check_best_checkpoint(
    pipeline: MSAPipeline, checkpoint: Path, validation_split: Dataset, args: MSATrainingArguments
) -> None:
    """Compares a reloaded checkpoint's validation predictions with those that the Trainer recorded.

    Args:
        pipeline: The pipeline of the reloaded checkpoint, before `fit_statistics` and calibration.
        checkpoint: The Trainer's checkpoint directory.
        validation_split: The validation clips, of which up to `MAX_VALIDATION_CLIP_COUNT` are compared.
        args: The training arguments, whose precision sets the tolerance.

    Raises:
        InputError: If the predictions differ by more than the tolerance.
    """
    if (recorded := load_validation_values(checkpoint)) is None:
        return
    indices = _select_indices(len(validation_split), MAX_VALIDATION_CLIP_COUNT)
    actual = _predict_clips(pipeline, _select_clips(pipeline, validation_split, indices))
    is_reduced_precision = args.precision != "fp32" or args.tf32 or args.bf16_full_eval or args.fp16_full_eval
    tolerance = REDUCED_PRECISION_TOLERANCE if is_reduced_precision else FP32_TOLERANCE
    if not _measure_difference(actual, recorded[indices], pipeline.model) <= tolerance:
        # mypy is very slow to resolve these NumPy overloads if they are nested in the f-string.
        differences: np.ndarray = actual - recorded[indices]
        mean_difference = np.abs(differences).mean()
        raise _create_error(
            f"{checkpoint} does not reproduce its validation score: after reloading, its predictions differ by "
            f"{mean_difference:.3g} on average. The run's checkpoints are kept",
            pipeline.model,
        )


def check_exported_model(pipeline: MSAPipeline, directory: Path, validation_split: Dataset) -> None:
    """Compares the final export with the model in memory, which `fit_statistics` may have changed.

    Args:
        pipeline: The pipeline that computed the run's results.
        directory: The directory to which its model was exported.
        validation_split: The validation clips, of which `PROBE_CLIP_COUNT` are compared.

    Raises:
        InputError: If the predictions differ. The message names the unsaved attributes.
    """
    model, processor = load_checkpoint(str(directory), type(pipeline.model))
    clips = _select_clips(pipeline, validation_split, _select_indices(len(validation_split), PROBE_CLIP_COUNT))
    actual = _predict_clips(MSAPipeline(model, processor=processor, device=pipeline.device), clips)
    if not _measure_difference(actual, _predict_clips(pipeline, clips), model) <= SAME_BATCH_TOLERANCE:
        problem = f"{directory} does not reproduce its validation score after reloading. The run's checkpoints are kept"
        raise _create_error(problem, pipeline.model, model)


def _find_unregistered_encoder(model: MSAModel) -> str | None:
    """Returns the path of a submodule that was loaded from a checkpoint without `add_encoder`."""
    for name, module in model.named_modules():
        is_pretrained = isinstance(module, PreTrainedModel) and module.name_or_path
        if name and is_pretrained and name.partition(".")[0] not in model.pretrained_encoders:
            return name
    return None


def _simulate_training(model: MSAModel, clips: ClipDataset) -> None:
    """Updates running statistics and perturbs the parameters: a zero-initialized one can mask an unsaved factor."""
    assert clips.labels is not None
    indices = np.arange(len(clips))
    inputs = _move_inputs(clips.get_inputs(indices) | _get_targets(clips), model)
    if state := model.start_state(clips.labels):
        inputs |= {"state": _move_inputs(state, model), "clip_index": torch.from_numpy(indices).to(model.device)}
    for encoder in model.pretrained_encoders.values():
        encoder.requires_grad_(False)  # its activations might not fit in memory
    with torch.enable_grad():  # a model's loss may call autograd
        model.train()(**inputs)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(torch.randn_like(parameter), alpha=0.01 if parameter.any() else 0.2)


def _move_inputs(inputs: dict[str, torch.Tensor], model: MSAModel) -> dict:
    return {name: values.to(model.device) for name, values in inputs.items()}


def _get_targets(clips: ClipDataset) -> dict:
    return {"labels": clips.labels} | ({} if clips.metadata is None else {"encoded_metadata": clips.metadata})


def _predict_batch(model: MSAModel, clips: ClipDataset, indices: np.ndarray, targets: dict | None = None) -> np.ndarray:
    logits = model.eval()(**_move_inputs(clips.get_inputs(indices) | (targets or {}), model)).logits
    return model.task.activate_logits(logits).cpu().numpy()


def _predict_clips(pipeline: MSAPipeline, clips: Sequence[Clip]) -> np.ndarray:
    return np.array([pipeline.model.task.get_values(result) for result in pipeline.stream(clips, abstain=False)])


def _select_indices(row_count: int, max_count: int) -> list[int]:
    return np.linspace(0, row_count - 1, min(row_count, max_count)).astype(int).tolist()


def _select_clips(pipeline: MSAPipeline, split: Dataset, indices: list[int]) -> list[Clip]:
    """Returns the clips at `indices`, with context utterances taken from the entire `split`."""
    selected = set(indices)
    return [clip for index, clip in enumerate(pipeline.to_clips(split)) if index in selected]


def _measure_difference(actual: np.ndarray, expected: np.ndarray, model: MSAModel) -> float:
    """Returns the mean absolute difference, divided by the larger of the label range and the mean of |expected|."""
    low, high = model.task.scale or (0, 1)
    return float(np.abs(actual - expected).mean() / max(high - low, np.abs(expected).mean()))


def _create_error(problem: str, model: MSAModel, reloaded: MSAModel | None = None) -> InputError:
    names = ", ".join(f"self.{name}" for name in find_unsaved_attributes(model, reloaded))
    if names:
        problem += f". A checkpoint does not store {names}"
    return InputError(f"{problem}. {REPRODUCIBILITY_HINT}")
