"""Per-sample training state, such as pseudo-labels, synchronized across processes and restored on resume."""

from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors.torch import load_file, save_file
from torch import Tensor

from hf_msa.common.errors import InputError
from hf_msa.common.permissions import apply_umask

SAMPLE_STATE_FILE = "clip_state.safetensors"  # saved in intermediate checkpoints only, so it is never published


class SampleState:
    """Stores tensors that have one row per training clip, replicated on every process.

    Args:
        tensors: The initial values from the model's `start_state`.
        clip_count: The number of training clips.
        accelerator: The Trainer's accelerator.

    Raises:
        InputError: If the first dimension of a tensor is not `clip_count`.
    """

    def __init__(self, tensors: dict[str, Tensor], clip_count: int, accelerator: Accelerator) -> None:
        for name, tensor in tensors.items():
            if tensor.shape[:1] != (clip_count,):
                raise InputError(
                    f"start_state must return one row for each of the {clip_count} training clips, "
                    f"but {name!r} has shape {tuple(tensor.shape)}"
                )
        self.tensors = {
            name: tensor.detach().to(accelerator.device).contiguous().clone() for name, tensor in tensors.items()
        }
        self.accelerator = accelerator
        self.pending_updates: list[tuple[Tensor, dict[str, Tensor]]] = []

    def queue_update(self, clip_index: Tensor, new_state: dict[str, Tensor]) -> None:
        """Queues the state that a micro-batch returned, until `apply_updates` is called.

        Args:
            clip_index: The indices of the micro-batch's clips in the train split.
            new_state: The new rows by tensor name, in the order of `clip_index`.

        Raises:
            InputError: If `new_state` has a key that `start_state` did not return.
        """
        if unknown_names := new_state.keys() - self.tensors.keys():
            raise InputError(f"new_state has the key {min(unknown_names)!r}, which start_state did not return")
        if new_state:
            self.pending_updates.append((clip_index, new_state))

    def apply_updates(self) -> None:
        """Gathers and applies the queued updates of all processes.

        Call it once per optimizer step, so that the state is independent of sharding and gradient accumulation.
        """
        if not self.pending_updates:
            return
        indices, new_states = zip(*self.pending_updates, strict=True)
        self.pending_updates = []
        clip_index = self.accelerator.gather(torch.cat(indices))
        for name in new_states[0]:
            rows = self.accelerator.gather(torch.cat([new_state[name] for new_state in new_states]))
            self.tensors[name].index_copy_(0, clip_index, rows.to(self.tensors[name].dtype))

    def save_tensors(self, checkpoint: str) -> None:
        """Saves the state on the main process. Writes no file if the state is empty.

        Args:
            checkpoint: The checkpoint directory.
        """
        if self.tensors and self.accelerator.is_main_process:
            path = Path(checkpoint, SAMPLE_STATE_FILE)
            save_file(self.tensors, path)
            apply_umask(path)

    def load_tensors(self, checkpoint: str) -> None:
        """Restores the state in place.

        Args:
            checkpoint: The checkpoint directory.
        """
        if not self.tensors:
            return
        for name, tensor in load_file(Path(checkpoint, SAMPLE_STATE_FILE)).items():
            self.tensors[name].copy_(tensor)
