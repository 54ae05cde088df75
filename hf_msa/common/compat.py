"""Wrappers for the private torch and transformers APIs that have no public equivalent. Each has a dedicated test.

Subclass hooks that transformers documents, such as `_init_weights` and `Pipeline._forward`, remain in their classes.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

# oneDNN optimizes the weight layout for this number of input rows. The layout is valid for any number.
PREPACK_BATCH_SIZE = 256


def get_onednn_dtypes() -> list[torch.dtype]:
    """Lists the dtypes for which oneDNN supports matrix multiplication.

    Returns:
        The supported dtypes; empty without oneDNN. oneDNN can be limited to an older instruction set than the CPU has.
    """
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return []
    return [torch.float32, torch.bfloat16] if torch.ops.mkldnn._is_mkldnn_bf16_supported() else [torch.float32]


def prepack_onednn_weight(weight: Tensor) -> Tensor:
    """Reorders the weight of a linear layer into the oneDNN memory layout.

    Args:
        weight: Shape (out_features, in_features).

    Returns:
        An opaque tensor for `run_onednn_linear`.
    """
    return torch.ops.mkldnn._reorder_linear_weight(weight, PREPACK_BATCH_SIZE)


def run_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Computes a linear transformation with oneDNN, without autograd support.

    Args:
        inputs: Shape (..., in_features).
        weight: A dense weight, or the result of `prepack_onednn_weight`.
        bias: Shape (out_features,), or None.

    Returns:
        A tensor of shape (..., out_features).
    """
    return torch.ops.mkldnn._linear_pointwise(
        inputs, weight, None if bias is None else bias.contiguous(), "none", [], ""
    )


def get_tensor_version(tensor: Tensor) -> int | None:
    """Returns the version counter of a tensor.

    Args:
        tensor: Any tensor.

    Returns:
        The number of in-place modifications, or None for an inference tensor, which has no counter.
    """
    return None if tensor.is_inference() else tensor._version


def run_scan(step: Any, state: Any, inputs: Any) -> Any:
    """Loops over axis 0 with an operator that `torch.export` does not unroll.

    Args:
        step: Maps (state, input slice) to (next state, output).
        state: The initial state.
        inputs: Tensors to slice along axis 0.

    Returns:
        The outputs of all steps, stacked along axis 0.
    """
    from torch._higher_order_ops.scan import scan as torch_scan

    return torch_scan(step, state, inputs)[1]


class TrainerHooks:
    """Adds `Trainer` hooks for events that have no callback. Must precede `Trainer` in the base class list."""

    def wrap_evaluation_and_save(self) -> AbstractContextManager[None]:
        """Returns a context that wraps logging, evaluation and saving after every step, even if none is scheduled."""
        raise NotImplementedError

    def wrap_checkpoint_save(self) -> AbstractContextManager[None]:
        """Returns a context that wraps the saving of a checkpoint."""
        raise NotImplementedError

    def on_checkpoint_files_saved(self, checkpoint_directory: str) -> None:
        """Runs on every process when all checkpoint files except `trainer_state.json` are written.

        Args:
            checkpoint_directory: The checkpoint that is being saved.
        """
        raise NotImplementedError

    def on_checkpoint_loaded(self, checkpoint_directory: str) -> None:
        """Runs after the optimizer and scheduler states are restored.

        Args:
            checkpoint_directory: The checkpoint that training resumes from.
        """
        raise NotImplementedError

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        with self.wrap_evaluation_and_save():
            super()._maybe_log_save_evaluate(*args, **kwargs)  # type: ignore[misc]

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with self.wrap_checkpoint_save():
            super()._save_checkpoint(*args, **kwargs)  # type: ignore[misc]

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)  # type: ignore[misc]
        self.on_checkpoint_files_saved(output_dir)

    def _load_optimizer_and_scheduler(self, checkpoint: str) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)  # type: ignore[misc]
        self.on_checkpoint_loaded(checkpoint)


class InstalledPipelines(dict):
    """Makes `transformers.pipeline` use the registered class of each task, when set as `config.custom_pipelines`.

    transformers prefers registered model and processor classes to a checkpoint's code, but not a registered pipeline
    class, and so would combine classes from different releases. It selects the checkpoint's class by a membership
    test. The keys remain, because it also infers an omitted task from them.
    """

    def __contains__(self, task: object) -> bool:
        return False
