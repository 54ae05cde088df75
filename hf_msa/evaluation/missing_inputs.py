"""The protocols that remove random parts of the model inputs, for training and for robustness evaluation."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_msa.common.errors import InputError

MISSING_PROTOCOLS = ("erasure", "modalities")
MAX_MODALITY_MISSING_RATE = 0.7  # By convention, this denotes the maximum for three modalities, which is 2/3.
# The fraction of clips that lack two of three modalities, by missing rate (Wang, Li and Cui, NeurIPS 2023).
_TWO_MISSING_FRACTIONS = {0: 0, 0.3: 0.3, 0.4: 0.5, 0.5: 0.7, 0.6: 0.9, 2 / 3: 1}
_SPLIT_KEYS = {"train": 0, "validation": 1, "test": 2}


def check_missing_rates(protocol: str, rates: Sequence[float]) -> None:
    """Validates missing rates.

    Args:
        protocol: An item of `MISSING_PROTOCOLS`.
        rates: The rates.

    Raises:
        InputError: If the protocol is unknown, or a rate is out of range.
    """
    if protocol not in MISSING_PROTOCOLS:
        raise InputError(f"missing_protocol must be one of {', '.join(MISSING_PROTOCOLS)}, got {protocol!r}")
    max_rate = MAX_MODALITY_MISSING_RATE if protocol == "modalities" else 1
    if not all(0 <= rate <= max_rate for rate in rates):
        raise InputError(
            f"missing rates must be between 0 and {max_rate} for the {protocol} protocol, got {list(rates)}"
        )


class InputMasker:
    """Removes inputs from padded batches. The result for a clip depends only on the arguments, its index and the epoch.

    - "erasure" (Zhang, Wang and Yu, NeurIPS 2024) replaces each token with the unknown token, and each frame with
      zeros, independently. Attention masks and special tokens are unchanged.
    - "modalities" (Wang, Li and Cui, NeurIPS 2023) masks entire modalities of a clip, and always leaves one.

    Args:
        protocol: An item of `MISSING_PROTOCOLS`.
        rate: The fraction of tokens and frames, or of (clip, modality) pairs, to remove. Erasure ignores it in
            training, where each modality of a clip gets a rate of 0 or, equally often, a uniform random rate.
        modalities: The modalities of the model.
        tokenizer: The tokenizer of the model.
        seed: The random seed.
        split: "train", "validation" or "test", which have independent masks.

    Raises:
        InputError: If text must be erased, but the tokenizer has no unknown token, or if `rate` would remove every
            modality.
    """

    def __init__(
        self, protocol: str, rate: float, modalities: Sequence[str], tokenizer: Any, seed: int, split: str
    ) -> None:
        if protocol == "erasure" and "text" in modalities and tokenizer.unk_token_id is None:
            raise InputError("erasure requires a tokenizer with an unknown token, but unk_token_id is None")
        count = len(modalities)
        if protocol == "modalities" and count < 3 and rate > (count - 1) / count:
            raise InputError(
                f"a clip keeps at least one of its modalities ({', '.join(modalities)}), so the missing rate must be "
                f"at most {(count - 1) / count:g}, got {rate:g}"
            )
        self.protocol = protocol
        self.rate = rate
        self.modalities = modalities
        self.unk_token_id = tokenizer.unk_token_id
        self.special_ids = torch.tensor(tokenizer.all_special_ids, dtype=torch.long)
        self.seed = seed
        self.split = split
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Selects the masks of a training epoch.

        Args:
            epoch: The index of the epoch.
        """
        self.epoch = epoch

    def mask_batch(self, inputs: dict[str, Tensor], indices: Iterable[int]) -> tuple[dict[str, Tensor], Tensor]:
        """Applies the protocol.

        Args:
            inputs: The processor output, which is not modified.
            indices: The index of each clip in its split.

        Returns:
            The masked inputs, and the sampled rate of each clip and modality, of shape (batch, modalities).
        """
        keys = [[self.seed, _SPLIT_KEYS[self.split], self.epoch, round(self.rate * 1e6), index] for index in indices]
        rates = np.array([self._sample_rates(np.random.default_rng([*key, 0])) for key in keys], np.float32)
        inputs = dict(inputs)
        device = inputs["input_ids"].device
        for column, modality in enumerate(self.modalities):
            mask_name = "attention_mask" if modality == "text" else f"{modality}_mask"
            if self.protocol == "modalities":
                inputs[mask_name] = inputs[mask_name] * torch.from_numpy(rates[:, column, None] == 0).to(device)
                continue
            length = inputs[mask_name].shape[1]
            draws = np.array([np.random.default_rng([*key, 1 + column]).random(length) for key in keys])
            is_erased = torch.from_numpy(draws < rates[:, column, None]).to(device) & inputs[mask_name].bool()
            if modality == "text":
                inputs |= self._erase_tokens(inputs, is_erased)
            else:
                name = f"{modality}_features"
                inputs[name] = inputs[name].masked_fill(is_erased[..., None], 0)
        return inputs, torch.from_numpy(rates).to(device)

    def _sample_rates(self, rng: np.random.Generator) -> np.ndarray:
        count = len(self.modalities)
        if self.protocol == "modalities":
            return rng.permutation(count) < self._sample_missing_count(rng)
        if self.split == "train":
            return rng.random(count) * (rng.random(count) < 0.5)
        return np.full(count, self.rate)

    def _sample_missing_count(self, rng: np.random.Generator) -> int:
        count = len(self.modalities)
        mean_count = min(self.rate * count, count - 1)
        draw = rng.random()
        if count != 3:
            return int(mean_count + draw)
        two_missing = np.interp(self.rate, list(_TWO_MISSING_FRACTIONS), list(_TWO_MISSING_FRACTIONS.values()))
        return int(draw < two_missing) + int(draw < mean_count - two_missing)

    def _erase_tokens(self, inputs: dict[str, Tensor], is_erased: Tensor) -> dict[str, Tensor]:
        input_ids = inputs["input_ids"]
        is_erased = is_erased & ~torch.isin(input_ids, self.special_ids.to(input_ids.device))
        erased_inputs = {"input_ids": input_ids.masked_fill(is_erased, self.unk_token_id)}
        # `word_ids` would leak the identity of a word whose subword token is erased.
        if "word_ids" in inputs:
            word_indices = torch.arange(inputs["word_ids"].shape[1], device=input_ids.device)
            is_word_erased = ((inputs["piece_words"][..., None] == word_indices) & is_erased[..., None]).any(1)
            erased_inputs["word_ids"] = inputs["word_ids"].masked_fill(is_word_erased, 0)
        return erased_inputs
