"""Context managers that patch a model with faster kernels and restore it on exit."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_msa.acceleration.attention import forward_attention_layer, forward_encoder_attention, is_attention_layer
from hf_msa.acceleration.cpu_kernels import forward_dropout, forward_layer_norm, forward_linear, prepack_weights
from hf_msa.acceleration.cuda_graphs import CUDAGraphRunner, supports_cuda_graphs
from hf_msa.acceleration.packing import BERT_LIKE_MODEL_TYPES, forward_packed_layers

_CPU_FORWARD_BY_LAYER_TYPE: dict[type, Callable] = {
    nn.Linear: forward_linear,
    nn.LayerNorm: forward_layer_norm,
    nn.Dropout: forward_dropout,
}


@contextmanager
def patch_cpu_kernels(model: nn.Module) -> Iterator[None]:
    """Enables the optimized CPU kernels inside the context, for training or inference.

    Args:
        model: The model to patch. A model on another device is not changed.
    """
    is_cpu = next(model.parameters()).is_cpu
    with patch_forward(_collect_cpu_forwards(model) if is_cpu else {}):
        yield


@contextmanager
def optimize_for_inference(model: Any) -> Iterator[None]:
    """Optimizes a model for inference inside the context: prepacked oneDNN weights on CPU, CUDA graphs on GPU.

    Args:
        model: Any module. Do not modify its weights inside the context.
    """
    graph_forwards = {}
    # Late fusion copies token ids from the host, which a graph cannot capture.
    if hasattr(model, "device") and supports_cuda_graphs(model) and not model.config.late_fusion:
        graph_forwards[model] = _build_cuda_graph_forward(model)
    with patch_cpu_kernels(model), prepack_weights(model), patch_forward(graph_forwards), disable_tf32(model):
        yield


@contextmanager
def disable_tf32(model: nn.Module) -> Iterator[None]:
    """Disables TF32 in cuDNN inside the context.

    With the 10-bit mantissa of TF32, which is the cuDNN default, GPU and CPU scores differ in the fourth decimal.

    Args:
        model: The model to run. The context has no effect unless it is on a CUDA device.
    """
    cudnn: Any = torch.backends.cudnn
    overrides: list[tuple[Any, str, Any]] = []
    if next(model.parameters()).is_cuda:
        if hasattr(cudnn, "conv"):
            overrides = [(backend, "fp32_precision", "ieee") for backend in (cudnn.rnn, cudnn.conv)]
        else:  # torch < 2.9 has no per-operator precision settings.
            overrides = [(cudnn, "allow_tf32", False)]
    original_values = [getattr(backend, name) for backend, name, _ in overrides]
    for backend, name, value in overrides:
        setattr(backend, name, value)
    try:
        yield
    finally:
        for (backend, name, _), value in zip(overrides, original_values, strict=True):
            setattr(backend, name, value)


@contextmanager
def patch_forward(forwards: Mapping[nn.Module, Callable]) -> Iterator[None]:
    """Replaces the `forward` method of layers inside the context.

    A layer that is already patched, by an enclosing context or by another library, is skipped.

    Args:
        forwards: The replacement function for each layer. It receives the layer as its first argument.
    """
    layers = [layer for layer in forwards if "forward" not in vars(layer)]
    for layer in layers:
        vars(layer)["forward"] = partial(forwards[layer], layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _collect_cpu_forwards(model: nn.Module) -> dict[nn.Module, Callable]:
    forwards: dict[nn.Module, Callable] = {}
    for layer in model.modules():
        if type(layer) in _CPU_FORWARD_BY_LAYER_TYPE:
            forwards[layer] = _CPU_FORWARD_BY_LAYER_TYPE[type(layer)]
        elif is_attention_layer(layer):
            forwards[layer] = forward_attention_layer
    encoder: Any = getattr(model, "text_encoder", None)
    encoder_config = getattr(encoder, "config", None)
    if encoder_config and encoder_config.model_type in BERT_LIKE_MODEL_TYPES and not encoder_config.is_decoder:
        forwards[encoder.encoder] = forward_packed_layers
        forwards |= {layer.attention.self: forward_encoder_attention for layer in encoder.encoder.layer}
    return forwards


def _build_cuda_graph_forward(model: Any) -> Callable:
    """Returns a `forward` that replays a CUDA graph if only logits are requested, and otherwise runs eagerly."""
    eager_forward = partial(type(model).forward, model)
    runner = CUDAGraphRunner(lambda inputs: {"logits": eager_forward(**inputs).logits}, model)

    def forward(_: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = {name: value for name, value in kwargs.items() if isinstance(value, Tensor) and name != "labels"}
        has_other_arguments = args or any(kwargs[name] is not None for name in kwargs.keys() - tensors.keys())
        # The runner pads every input, so each input requires a mask that excludes the padding.
        required_inputs = {"attention_mask", *(name.replace("features", "mask") for name in tensors)}
        has_all_masks = required_inputs <= tensors.keys()
        has_extra_outputs = model.config.output_attentions or model.config.output_hidden_states
        is_inference = not model.training and not torch.is_grad_enabled()
        is_autocast = torch.is_autocast_enabled("cuda")
        if has_other_arguments or has_extra_outputs or is_autocast or not has_all_masks or not is_inference:
            return eager_forward(*args, **kwargs)
        return SequenceClassifierOutput(**runner(tensors))

    return forward
