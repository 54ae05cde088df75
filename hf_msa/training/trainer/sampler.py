"""Deterministic length-grouped sampling of the training clips."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from torch.utils.data import Sampler

LENGTH_JITTER_FRACTION = 0.1  # relative noise on the lengths, so that the composition of batches varies by epoch


class LengthSampler(Sampler[int]):
    """Samples shuffled global batches of clips with similar lengths. Equal lengths result in a uniform shuffle.

    A global batch is one optimizer step across all processes, so sharding preserves the grouping. Unlike in
    transformers' `LengthGroupedSampler`, the order depends only on the seed and the epoch, so resuming reproduces it.

    Args:
        lengths: The length of each clip.
        global_batch_size: The number of clips per optimizer step, summed over all processes.
        seed: The random seed.
        get_epoch: Returns the index of the current epoch.
    """

    def __init__(self, lengths: Sequence[int], global_batch_size: int, seed: int, get_epoch: Callable[[], int]) -> None:
        self.lengths = np.asarray(lengths)
        self.global_batch_size = global_batch_size
        self.seed = seed
        self.get_epoch = get_epoch

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self.get_epoch()])
        jitter = rng.uniform(1 - LENGTH_JITTER_FRACTION, 1 + LENGTH_JITTER_FRACTION, len(self))
        order = np.argsort(self.lengths * jitter)
        batch_count, remainder = divmod(len(self), self.global_batch_size)
        # The partial batch is yielded last. It starts at a random offset, so its clip lengths vary by epoch.
        partial_batch_positions = rng.integers(batch_count + 1) * self.global_batch_size + np.arange(remainder)
        full_batches = np.delete(order, partial_batch_positions).reshape(batch_count, self.global_batch_size)
        yield from rng.permutation(full_batches).ravel().tolist()
        yield from order[partial_batch_positions].tolist()
