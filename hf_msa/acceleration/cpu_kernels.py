"""Faster CPU implementations of torch layers. Results differ only in rounding and in the random dropout masks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hf_msa.common.compat import get_onednn_dtypes, prepack_onednn_weight, run_onednn_linear

# With fewer multiplications, converting the input to the oneDNN layout costs more time than it saves.
MIN_ONEDNN_MULTIPLICATIONS = 1 << 23
# With fewer weight elements, the oneDNN call overhead exceeds the speedup.
MIN_PREPACKED_WEIGHT_ELEMENTS = 1 << 14
MIN_UNPACKED_WEIGHT_ELEMENTS = 1 << 18
INT16_VALUE_COUNT = 1 << 16

# Stored outside the layers, so that copies of a model do not include the prepacked weights.
_prepacked_weight_getters: dict[nn.Module, Callable[[], Tensor]] = {}


def forward_linear(layer: nn.Linear, input: Tensor) -> Tensor:
    """Applies a linear layer, with oneDNN where that is faster than the default kernel.

    Args:
        layer: The layer to apply.
        input: Shape (..., in_features).

    Returns:
        A tensor of shape (..., out_features).
    """
    if input.is_cpu and not torch.is_autocast_enabled("cpu") and not torch.compiler.is_compiling():
        is_inference = not torch.is_grad_enabled()
        get_prepacked_weight = _prepacked_weight_getters.get(layer)
        if is_inference and get_prepacked_weight:
            return run_onednn_linear(input, get_prepacked_weight(), layer.bias)
        if input.dtype == torch.float32 and input.numel():
            if is_inference and layer.weight.numel() >= MIN_UNPACKED_WEIGHT_ELEMENTS and get_onednn_dtypes():
                return run_onednn_linear(input, layer.weight, layer.bias)
            if input.numel() * layer.out_features >= MIN_ONEDNN_MULTIPLICATIONS and _has_onednn_avx512():
                return functional.linear(input.to_mkldnn(), layer.weight, layer.bias).to_dense()
    return functional.linear(input, layer.weight, layer.bias)


@cache
def _has_onednn_avx512() -> bool:
    # With AVX-512 on AMD, oneDNN is twice as fast as the default kernel. With AVX2, its backward pass is much slower.
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@contextmanager
def prepack_weights(model: nn.Module) -> Iterator[None]:
    """Caches linear weights in the oneDNN layout inside the context, instead of reordering them on every call.

    Args:
        model: A model whose weights are not modified inside the context. Each weight is prepacked on first use.
    """
    dtypes = get_onednn_dtypes()
    layers = [layer for layer in model.modules() if type(layer) is nn.Linear and layer not in _prepacked_weight_getters]
    for layer in layers:
        weight = layer.weight
        if weight.is_cpu and weight.dtype in dtypes and weight.numel() >= MIN_PREPACKED_WEIGHT_ELEMENTS:
            _prepacked_weight_getters[layer] = cache(partial(prepack_onednn_weight, weight))
    try:
        yield
    finally:
        for layer in layers:
            _prepacked_weight_getters.pop(layer, None)


def forward_layer_norm(layer: nn.LayerNorm, input: Tensor) -> Tensor:
    """Applies layer normalization. Under CPU autocast, casts the output once instead of in every consuming layer.

    Args:
        layer: The layer to apply.
        input: Shape (..., *normalized_shape).

    Returns:
        The normalized tensor; in the autocast dtype if CPU autocast is enabled.
    """
    output = nn.LayerNorm.forward(layer, input)
    if output.is_cpu and torch.is_autocast_enabled("cpu"):
        return output.to(torch.get_autocast_dtype("cpu"))
    return output


def forward_dropout(layer: nn.Dropout, input: Tensor) -> Tensor:
    """Applies a dropout layer with `apply_dropout`.

    Args:
        layer: The layer to apply.
        input: A tensor of any shape.

    Returns:
        `input` after dropout in training mode, and unchanged in eval mode.
    """
    return apply_dropout(input, layer.p) if layer.training else input


def apply_dropout(values: Tensor, dropout_p: float) -> Tensor:
    """Applies dropout with 16 random bits per element from SFC64, which is seeded from the torch generator.

    On CPU, torch draws 64 bits per element from a slower generator.

    Args:
        values: A tensor of any shape.
        dropout_p: The probability of zeroing an element.

    Returns:
        `values` with dropped elements set to 0 and the others scaled by 1 / (1 - dropout_p).
    """
    if not values.is_cpu or not 0 < dropout_p < 0.999 or torch.compiler.is_compiling():
        return functional.dropout(values, dropout_p)
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    uint64_count = (values.numel() + 3) // 4
    samples = generator.random_raw(uint64_count).view(np.int16)[: values.numel()]
    threshold = round(dropout_p * INT16_VALUE_COUNT) - INT16_VALUE_COUNT // 2
    keep_mask = torch.from_numpy(samples).ge_(threshold)
    return values * keep_mask.view(values.shape).to(values.dtype).div_(1 - dropout_p)
