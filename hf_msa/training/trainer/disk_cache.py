"""A temporary file of per-clip tensors, for caches that must not grow the memory of a run."""

from collections.abc import Sequence
from mmap import ACCESS_READ, mmap
from tempfile import TemporaryFile
from weakref import finalize

import numpy as np
import torch
from torch import Tensor

from hf_msa.data.checksums import get_cache_directory


class DiskCache:
    """Stores one float32 (frames, feature_dim) array per clip. The file is deleted when the process ends.

    Args:
        clip_count: The number of clips.
    """

    def __init__(self, clip_count: int) -> None:
        # The default temporary directory can be a RAM disk.
        self._file = TemporaryFile(dir=get_cache_directory("frozen_states"))  # noqa: SIM115
        finalize(self, self._file.close)
        self._byte_offsets = np.zeros(clip_count, np.int64)
        self._lengths = np.zeros(clip_count, np.int64)
        self._feature_dim = 0

    def write_batch(self, indices: Sequence[int], states: Tensor, lengths: Sequence[int]) -> None:
        """Appends the unpadded sequences of a batch.

        Args:
            indices: The index of each clip.
            states: Shape (batch, frames, feature_dim).
            lengths: The number of frames to store for each clip.
        """
        self._feature_dim = states.shape[-1]
        for index, sequence, length in zip(indices, states.float().cpu().numpy(), lengths, strict=True):
            self._byte_offsets[index] = self._file.tell()
            self._lengths[index] = length
            self._file.write(sequence[:length].tobytes())
        self._file.flush()

    def read_padded_batch(self, indices: np.ndarray, frame_count: int) -> Tensor:
        """Reads sequences into a batch. Forked data loader workers can call it concurrently.

        Args:
            indices: The index of each clip.
            frame_count: The padded length.

        Returns:
            A tensor of shape (len(indices), frame_count, feature_dim), padded with zeros.
        """
        batch = np.zeros((len(indices), frame_count, self._feature_dim), np.float32)
        for sequence, offset, length in zip(batch, self._byte_offsets[indices], self._lengths[indices], strict=True):
            if length:
                # Unlike `read`, a memory map does not use the file position, which forked processes share.
                with mmap(self._file.fileno(), 0, access=ACCESS_READ) as content:
                    values = content[offset : offset + sequence[:length].nbytes]
                sequence[:length] = np.frombuffer(values, np.float32).reshape(length, -1)
        return torch.from_numpy(batch)
