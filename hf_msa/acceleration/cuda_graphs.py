"""CUDA graph capture and replay, which removes the kernel launch overhead that dominates small models."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from hf_msa.acceleration.packing import BERT_LIKE_MODEL_TYPES
from hf_msa.common.features import PADDING_VALUES
from hf_msa.common.sequence_length import get_max_tokens

MIN_BUCKET_LENGTH = 16
MAX_GRAPH_COUNT = 128
# A batch with more positions (batch size * length) already saturates the GPU, so it runs without padding or a graph.
MAX_BATCH_POSITIONS = 1 << 16

TensorDict = dict[str, Tensor]


def supports_cuda_graphs(model: Any) -> bool:
    """Checks whether the forward pass of a model can be captured in a CUDA graph.

    A graph replays kernels but no Python code, so the class itself must set `replayable`; it is not inherited.

    Args:
        model: A transformers model.

    Returns:
        True if `model` is on a CUDA device, is `replayable`, and has no pretrained encoder other than a BERT-like text
        encoder or static embeddings.
    """
    encoders = dict(getattr(model, "pretrained_encoders", {}))
    text_config = getattr(encoders.pop("text_encoder", None), "config", None)
    is_encoder_supported = not encoders and (text_config is None or text_config.model_type in BERT_LIKE_MODEL_TYPES)
    return model.device.type == "cuda" and vars(type(model)).get("replayable", False) and is_encoder_supported


def get_bucket_length(length: int, max_length: int) -> int:
    """Rounds a sequence length up to a power of two that is at least `MIN_BUCKET_LENGTH`.

    Args:
        length: The sequence length.
        max_length: Upper bound of the result. Ignored if `length` already exceeds it.

    Returns:
        The padded length.
    """
    bucket_length = max(MIN_BUCKET_LENGTH, 1 << (length - 1).bit_length())
    return min(bucket_length, max_length) if length <= max_length else bucket_length


class CUDAGraphRunner:
    """Runs a function through one CUDA graph per bucketed input shape.

    The first call with a shape is an eager warm-up, the second captures the graph, and later calls replay it.

    Args:
        function: Maps model inputs to output tensors. It must only launch kernels.
        model: The model that `function` calls, which determines the device and the maximum sequence length.
    """

    def __init__(self, function: Callable[[TensorDict], TensorDict], model: Any) -> None:
        self.function = function
        self.device = model.device
        self.max_length = get_max_tokens(model.config.text_config, MAX_BATCH_POSITIONS)
        self.stream = torch.cuda.Stream(self.device)
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.static_inputs: dict[tuple, TensorDict] = {}
        self.graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, TensorDict]] = {}

    def __call__(self, inputs: Mapping[str, Tensor]) -> TensorDict:
        """Pads the inputs to their bucket lengths and runs the function.

        Args:
            inputs: Model inputs by name.

        Returns:
            The outputs of the function, which later calls do not overwrite.
        """
        shapes = {name: self._get_padded_shape(name, tensor) for name, tensor in inputs.items()}
        key = tuple((name, shape, inputs[name].dtype) for name, shape in shapes.items())
        is_new_shape = key not in self.static_inputs
        if is_new_shape:
            is_large = any(shape[:2].numel() > MAX_BATCH_POSITIONS for shape in shapes.values())
            if is_large or len(self.static_inputs) == MAX_GRAPH_COUNT:
                return self.function(dict(inputs))
            with torch.inference_mode(False):  # Inference tensors cannot be updated in place outside inference mode.
                self.static_inputs[key] = {
                    name: inputs[name].new_empty(shape, device=self.device) for name, shape in shapes.items()
                }
        for name, buffer in self.static_inputs[key].items():
            if buffer.shape != inputs[name].shape:
                buffer.fill_(PADDING_VALUES.get(name, 0))
                buffer = buffer[:, : inputs[name].shape[1]]
            buffer.copy_(inputs[name], non_blocking=True)

        if is_new_shape:
            # The warm-up run performs lazy library initialization, which is not allowed during capture.
            return self._run_on_side_stream(key, capture=False)
        if key not in self.graphs:
            self._run_on_side_stream(key, capture=True)
        graph, outputs = self.graphs[key]
        graph.replay()
        # All graphs share one memory pool, so the next replay can overwrite `outputs`.
        return {name: tensor.clone() for name, tensor in outputs.items()}

    def _get_padded_shape(self, name: str, tensor: Tensor) -> torch.Size:
        if tensor.ndim < 2 or name == "labels":
            return tensor.shape
        return torch.Size([len(tensor), get_bucket_length(tensor.shape[1], self.max_length), *tensor.shape[2:]])

    def _run_on_side_stream(self, key: tuple, capture: bool) -> TensorDict:
        current_stream = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(current_stream)
        with torch.cuda.stream(self.stream):
            if capture:
                # `torch.cuda.graph` is not used, because it empties the allocator cache on every capture.
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(self.memory_pool, capture_error_mode="thread_local")
                try:
                    outputs = self.function(self.static_inputs[key])
                finally:
                    graph.capture_end()
                self.graphs[key] = graph, outputs
            else:
                outputs = self.function(self.static_inputs[key])
        current_stream.wait_stream(self.stream)
        return outputs
