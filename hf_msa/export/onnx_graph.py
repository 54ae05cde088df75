"""Builds an ONNX graph with dynamic batch and sequence axes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hf_msa.acceleration.patching import patch_forward
from hf_msa.common.compat import run_scan
from hf_msa.common.features import get_column_modality
from hf_msa.core import LSTM, Loop, MSAModel

OUTPUT_NAME = "logits"


class _LogitsWrapper(nn.Module):
    def __init__(self, model: MSAModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.model(**inputs).logits


def build_onnx_program(model: MSAModel, inputs: Mapping[str, Tensor]) -> Any:
    """Traces a model, with its recurrent layers replaced by ONNX operators.

    Args:
        model: The model to export.
        inputs: An example batch whose batch size and sequence lengths are greater than 1.

    Returns:
        A `torch.onnx.ONNXProgram` with the single output `logits`.
    """
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    exportable_forwards: dict[type, Callable] = {LSTM: _forward_lstm, Loop: _forward_loop}
    forwards = {
        layer: exportable_forwards[type(layer)] for layer in model.modules() if type(layer) in exportable_forwards
    }
    dynamic_axes = {name: {0: "batch", 1: _get_sequence_axis_name(name)} for name in inputs}
    with patch_forward(forwards), torch.no_grad():
        program: Any = torch.onnx.export(
            _LogitsWrapper(model).eval(),
            kwargs={"inputs": dict(inputs)},
            input_names=list(inputs),
            output_names=[OUTPUT_NAME],
            dynamic_shapes={"inputs": dynamic_axes},
            verbose=False,
        )
    # Node metadata contains stack traces with local file paths.
    ClearMetadataAndDocStringPass()(program.model)
    return program


def _get_sequence_axis_name(input_name: str) -> str:
    prefix, _, suffix = input_name.rpartition("_")
    if suffix in ("features", "mask") and get_column_modality(f"{prefix}_features"):
        return f"{prefix}_rows"
    return "words" if prefix == "word" else "tokens"


def _forward_lstm(layer: Any, inputs: Tensor) -> Tensor:
    """Emits the ONNX LSTM operator. The default export unrolls the layer for a fixed sequence length."""
    [[input_weight, hidden_weight, *biases]] = layer.all_weights
    weights = (
        _reorder_gates(input_weight),
        _reorder_gates(hidden_weight),
        torch.cat([_reorder_gates(bias) for bias in biases], 1),
    )
    batch_size, sequence_length, _ = inputs.shape
    hidden_states = torch.onnx.ops.symbolic(
        "LSTM",
        (inputs.transpose(0, 1), *weights),
        {"hidden_size": layer.hidden_size},
        dtype=inputs.dtype,
        shape=(sequence_length, 1, batch_size, layer.hidden_size),
    )
    return hidden_states[:, 0].transpose(0, 1)


def _reorder_gates(parameter: Tensor) -> Tensor:
    """Converts an LSTM parameter from PyTorch's gate order to ONNX's, and adds the direction axis."""
    input_gate, forget_gate, cell_gate, output_gate = parameter.chunk(4)
    return torch.cat([input_gate, output_gate, forget_gate, cell_gate])[None]


def _forward_loop(_: Any, step: Callable, state: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    def run_step(state: list[Tensor], step_inputs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        state = step(state, step_inputs)
        return state, [tensor.clone() for tensor in state]  # The outputs of `scan` must not alias its state.

    time_major_inputs = [tensor.transpose(0, 1) for tensor in inputs]
    return [tensor.transpose(0, 1) for tensor in run_scan(run_step, state, time_major_inputs)]
