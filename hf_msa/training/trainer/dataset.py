"""Preprocesses and caches a dataset split, and collates its clips into micro-batches."""

from collections.abc import Iterable, Sequence
from itertools import batched, compress
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor
from tqdm.auto import tqdm

from hf_msa.acceleration.patching import optimize_for_inference
from hf_msa.common.arrow import iterate_clips
from hf_msa.core import Batch, MSAModel
from hf_msa.core.context import add_context
from hf_msa.core.processor import Clip, MSAProcessor
from hf_msa.encoders.raw_input import count_frames
from hf_msa.evaluation.missing_inputs import InputMasker
from hf_msa.inference.batching import batch_by_length
from hf_msa.training.augmentation import WaveformAugmenter
from hf_msa.training.trainer.disk_cache import DiskCache

FEATURE_VALUES_PER_TOKEN = 4096  # this many feature values need about as much training memory as one token
MAX_PADDING_TOKENS = 1024  # up to this much padding is faster than an additional forward pass
MAX_CPU_CACHE_BYTES = 1 << 29  # larger features stay memory-mapped and are preprocessed per batch
MAX_GPU_CACHE_FRACTION = 0.25  # fraction of the free GPU memory
PREPROCESSING_BATCH_SIZE = 256
FLOAT32_BYTES = 4
CPU_DEVICE = torch.device("cpu")


class RaggedTensor:
    """Stores variable-length sequences in one tensor, concatenated and followed by one padding element.

    Args:
        chunks: Tensors whose concatenation along dimension 0 contains all sequences in order.
        lengths: The length of each sequence.
        padding_value: The value for padded positions.
        device: The device that stores the tensor.
    """

    def __init__(self, chunks: Iterable[Tensor], lengths: np.ndarray, padding_value: int, device: torch.device) -> None:
        tensors = [chunk.to(device) for chunk in chunks]
        padding = tensors[0].new_full((1, *tensors[0].shape[1:]), padding_value)
        self.values = torch.cat([*tensors, padding])
        self.lengths = lengths
        self.offsets = lengths.cumsum() - lengths

    def gather_padded_batch(self, indices: np.ndarray) -> Tensor:
        """Gathers sequences into a right-padded batch.

        Args:
            indices: The indices of the sequences.

        Returns:
            A tensor of shape (len(indices), max_length, ...), where max_length is at least 1.
        """
        lengths = self.lengths[indices, None]
        positions = np.arange(max(1, lengths.max()))
        padding_index = len(self.values) - 1
        value_indices = np.where(positions < lengths, self.offsets[indices, None] + positions, padding_index)
        flat_indices = torch.from_numpy(value_indices.ravel()).to(self.values.device, non_blocking=True)
        return self.values.index_select(0, flat_indices).unflatten(0, value_indices.shape)


class ClipDataset(torch.utils.data.Dataset):
    """Tokenizes a split once and caches its model inputs. Items are clip indices, which `collate` converts to tensors.

    Args:
        split: The dataset split.
        processor: The model's processor.
        device: The device for the cache. Raw inputs, and inputs that exceed the cache limit, stay memory-mapped and are
            preprocessed per batch instead.
        augmenter: Transforms the waveforms of each batch.
        masker: Removes inputs from each batch.
        keeps_complete_inputs: Whether a masked batch also has `complete_inputs` and `missing_rates`.
    """

    def __init__(
        self,
        split: Dataset,
        processor: MSAProcessor,
        device: torch.device = CPU_DEVICE,
        augmenter: WaveformAugmenter | None = None,
        masker: InputMasker | None = None,
        keeps_complete_inputs: bool = False,
    ) -> None:
        rows: list[Clip] = [row for chunk in iterate_clips(split) for row in chunk]
        if processor.context_utterances:
            rows = list(add_context(rows, rows, processor.context_utterances, processor.context_speakers))
        self.processor = processor
        self.device = device
        self.clips = [clip for chunk in batched(rows, PREPROCESSING_BATCH_SIZE) for clip in processor.tokenize(chunk)]
        self.ids = [str(row.get("id", index)) for index, row in enumerate(rows)]
        self.lengths = [clip.length for clip in self.clips]
        self.truncated_count = sum(clip.truncated for clip in self.clips)
        labels = [row.get("label") for row in rows]
        self.labels = None if None in labels else torch.tensor(labels)
        has_metadata = all("encoded_metadata" in row for row in rows) and self.labels is not None
        self.metadata = torch.tensor([row["encoded_metadata"] for row in rows]) if has_metadata else None
        self.cached_inputs: dict[str, RaggedTensor] = {}
        self.text_states: RaggedTensor | None = None
        self.text_state_indices = np.arange(len(rows))  # maps each clip to its sequence in `text_states`
        self.augmenter = augmenter
        self.masker = masker
        self.keeps_complete_inputs = keeps_complete_inputs
        self.frozen_states: dict[str, DiskCache] = {}
        if not processor.raw_modalities and self._can_cache(FLOAT32_BYTES * sum(clip.values for clip in self.clips)):
            self._cache_inputs()

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> int:
        return index

    def collate(self, indices: Sequence[int]) -> dict[str, Any]:
        """Collates a batch. Splits it into micro-batches by length if long clips would cause excessive padding.

        Args:
            indices: The clip indices of the batch.

        Returns:
            A dict with "micro_batches" (a list of model inputs), "clip_index" and "labels" (both in micro-batch order;
            "labels" only if all clips are labeled, and then with any "encoded_metadata"), "inverse_order" (the
            permutation that restores the order of `indices`) and "clip_ids" (up to 3 ids, for error messages).
        """
        sizes = [
            max(self.clips[index].length, self.clips[index].values / FEATURE_VALUES_PER_TOKEN) for index in indices
        ]
        position_groups = _split_into_micro_batches(list(range(len(indices))), sizes)
        index_groups = [np.asarray(indices)[positions] for positions in position_groups]
        order = np.concatenate(index_groups)
        batch = {
            "micro_batches": [self.get_inputs(group) for group in index_groups],
            "clip_index": torch.from_numpy(order),
            "inverse_order": np.argsort(np.concatenate(position_groups)),
            "clip_ids": ", ".join(self.ids[index] for index in order[:3]),
        }
        if self.labels is not None:
            batch["labels"] = self.labels[order]
        if self.metadata is not None:
            batch["encoded_metadata"] = self.metadata[order]
        return batch

    def get_inputs(self, indices: np.ndarray) -> dict[str, Any]:
        """Returns the padded model inputs of a micro-batch.

        Args:
            indices: The clip indices.

        Returns:
            The model's keyword arguments without labels, including `{modality}_states` where those are cached.
        """
        if self.cached_inputs:
            inputs = {name: cache.gather_padded_batch(indices) for name, cache in self.cached_inputs.items()}
        else:
            inputs = dict(self.processor.pad([self.clips[index] for index in indices]))
        if self.text_states:
            inputs["text_states"] = self.text_states.gather_padded_batch(self.text_state_indices[indices])
        for modality, cache in self.frozen_states.items():
            inputs[f"{modality}_states"] = cache.read_padded_batch(indices, inputs[f"{modality}_mask"].shape[1])
        if self.augmenter:
            self.augmenter.augment_batch(inputs["audio_features"], inputs["audio_mask"], indices)
        if not self.masker:
            return inputs
        masked_inputs, missing_rates = self.masker.mask_batch(inputs, indices)
        if self.keeps_complete_inputs:
            return masked_inputs | {"complete_inputs": inputs, "missing_rates": missing_rates}
        return masked_inputs

    @torch.no_grad()
    def cache_text_states(self, model: MSAModel) -> None:
        """Encodes each unique text once and caches the hidden states, so that epochs skip the text encoder.

        Args:
            model: A model with a frozen text encoder.
        """
        texts = [tuple(clip.rows["input_ids"]) for clip in self.clips]
        unique_texts = list(dict.fromkeys(texts))
        lengths = np.array([len(text) for text in unique_texts])
        cache_bytes = FLOAT32_BYTES * int(lengths.sum()) * model.config.width("text")
        cache_device = self.device if self._can_cache(cache_bytes) else CPU_DEVICE
        batches = list(batch_by_length(lengths.clip(1).tolist(), on_cpu=model.device.type == "cpu"))
        states = []
        with optimize_for_inference(model):
            for indices in batches:
                mask = torch.arange(int(lengths[indices].max())) < torch.from_numpy(lengths[indices, None])
                tokens = torch.tensor([token for index in indices for token in unique_texts[index]], dtype=torch.long)
                input_ids = torch.full(mask.shape, self.processor.get_padding_value("input_ids"))
                input_ids = input_ids.masked_scatter_(mask, tokens).to(model.device)
                mask = mask.to(model.device)
                states.append(model.encode_text(Batch(input_ids, mask, mask, {}))[mask].to(cache_device))
        order = np.concatenate(batches)
        position_by_text = {unique_texts[index]: position for position, index in enumerate(order)}
        self.text_states = RaggedTensor(states, lengths[order], 0, cache_device)
        self.text_state_indices = np.array([position_by_text[text] for text in texts])

    @torch.no_grad()
    def cache_frozen_states(self, model: MSAModel) -> None:
        """Runs the frozen lower layers of the audio and vision encoders once, and caches their output on disk.

        Augmented waveforms are not cached, because they differ in every epoch.

        Args:
            model: A model with any encoders.
        """
        for modality, encoder in model.raw_input_encoders.items():
            if not encoder.has_frozen_weights or (self.augmenter and modality == "audio"):
                continue
            cache = DiskCache(len(self))
            batches = list(batch_by_length(self.lengths, on_cpu=model.device.type == "cpu"))
            with optimize_for_inference(encoder):
                for indices in tqdm(batches, desc=f"frozen {modality} layers", unit="batch", leave=False):
                    inputs = self.processor.pad([self.clips[index] for index in indices]).to(model.device)
                    mask = inputs[f"{modality}_mask"]
                    states = encoder.run_frozen_layers(inputs[f"{modality}_features"], mask)
                    cache.write_batch(indices, states, count_frames(mask)[:, 0].tolist())
            self.frozen_states[modality] = cache

    def _cache_inputs(self) -> None:
        chunks = [self.processor.concatenate_inputs(clips) for clips in batched(self.clips, PREPROCESSING_BATCH_SIZE)]
        for name in list(chunks[0]):
            values, lengths = zip(*(chunk.pop(name) for chunk in chunks), strict=True)
            padding_value = self.processor.get_padding_value(name)
            self.cached_inputs[name] = RaggedTensor(
                map(torch.from_numpy, values), np.concatenate(lengths), padding_value, self.device
            )

    def _can_cache(self, byte_count: int) -> bool:
        if self.device.type == "cuda":
            free_bytes, _ = torch.cuda.mem_get_info(self.device)
            return byte_count <= MAX_GPU_CACHE_FRACTION * free_bytes
        return byte_count <= MAX_CPU_CACHE_BYTES


def _split_into_micro_batches(positions: list[int], sizes: list[float]) -> list[list[int]]:
    """Recursively separates clips under half the maximum size, if their padding exceeds `MAX_PADDING_TOKENS`."""
    max_size = max(sizes)
    short_mask = [size < max_size / 2 for size in sizes]
    short_sizes = list(compress(sizes, short_mask))
    if sum(max_size - size for size in short_sizes) <= MAX_PADDING_TOKENS:
        return [positions]
    long_positions = [position for position, is_short in zip(positions, short_mask, strict=True) if not is_short]
    short_positions = list(compress(positions, short_mask))
    return [long_positions, *_split_into_micro_batches(short_positions, short_sizes)]
