"""Baselines that follow the reference implementations: fp32, fixed-length padding and default Adam."""

from collections.abc import Callable
from typing import Any

import mmsa
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

type Batch = dict[str, Tensor]
type Baseline = tuple[nn.Module, Callable[[Batch], Tensor]]  # A model and a function that computes its predictions.


def pad_to_fixed_length(batch: Batch, max_frames: dict[str, int]) -> Batch:
    """Pads or truncates the sequence dimension of each input.

    Args:
        batch: Model inputs of shape (batch, length, ...).
        max_frames: Maximum frame count in the dataset, by modality. Other inputs get `mmsa.MAX_TEXT_TOKENS`
            positions, which is also the text length in the reference implementation of QMF.

    Returns:
        The inputs with fixed lengths.
    """
    padded_batch = {}
    for name, values in batch.items():
        length = max_frames.get(name.partition("_")[0], mmsa.MAX_TEXT_TOKENS)
        padded_batch[name] = pad(values, (0, 0) * (values.ndim - 2) + (0, length - values.shape[1]))
    return padded_batch


def build_unoptimized_baseline(model: Any) -> Baseline:
    """Wraps a model without applying any optimization.

    Args:
        model: An hf_msa model.

    Returns:
        The model and its prediction function.
    """
    return model, lambda batch: model(**batch).logits


class SequentialMeasurement(nn.Module):
    """QMF measurement that materializes the product state of each word and loops over the eigenstates.

    Args:
        measurement: Measurement module that provides the eigenstates.
    """

    def __init__(self, measurement: nn.Module) -> None:
        super().__init__()
        self.measurement = measurement

    def forward(self, kets: dict[str, Tensor], _: dict[str, Tensor]) -> Tensor:
        state, *other_kets = kets.values()
        for ket in other_kets:
            state = (state[..., :, None] * ket[..., None, :]).flatten(-2)
        real, imaginary = state.real.contiguous(), state.imag.contiguous()
        probabilities = []
        for eigenstate in self.measurement.eigenstates.flatten(1):
            amplitude_real = (real * eigenstate.real + imaginary * eigenstate.imag).sum(-1)
            amplitude_imaginary = (imaginary * eigenstate.real - real * eigenstate.imag).sum(-1)
            probabilities.append(amplitude_real**2 + amplitude_imaginary**2)
        return torch.stack(probabilities, -1)


def build_reference_qmf_baseline(model: Any) -> Baseline:
    """Replaces the measurement of a QMF model with the algorithm of the reference implementation.

    Args:
        model: A QMF model, which is modified in place.

    Returns:
        The model and its prediction function.
    """
    model.measurement = SequentialMeasurement(model.measurement)
    return build_unoptimized_baseline(model)


def build_mmsa_baseline(name: str, model: Any, text_encoder: str, batch: Batch) -> Baseline:
    """Builds MMSA's implementation of a model, without the auxiliary losses that its trainers also compute.

    Args:
        name: A key of `mmsa.MMSA_CLASS_NAMES`.
        model: The hf_msa model that defines the feature dimensions.
        text_encoder: Hub id or directory of the text encoder.
        batch: Fixed-length inputs, which are converted to MMSA's format in advance.

    Returns:
        The MMSA model and a prediction function that accepts `batch` or its first clip.
    """
    feature_dims = tuple(model.config.width(modality) for modality in ("text", "audio", "vision"))
    input_ids = batch["input_ids"]
    mmsa_model = mmsa.build_model(
        name, mmsa.load_hyperparameters(name, feature_dims, text_encoder, device=input_ids.device)
    )
    batch = batch | {"text_states": torch.randn(*input_ids.shape, feature_dims[0], device=input_ids.device)}
    inputs_by_batch_size = {
        batch_size: mmsa.convert_inputs(name, {key: values[:batch_size] for key, values in batch.items()})
        for batch_size in (1, len(input_ids))
    }
    return mmsa_model, lambda inputs: mmsa_model(*inputs_by_batch_size[len(inputs["input_ids"])])["M"]
