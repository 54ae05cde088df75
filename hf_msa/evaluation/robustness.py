"""Measures robustness to missing inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from hf_msa.evaluation.missing_inputs import InputMasker
from hf_msa.evaluation.modality_masking import mask_modalities
from hf_msa.inference.batching import batch_by_length
from hf_msa.inference.pipeline import MSAPipeline


@torch.no_grad()
def evaluate_robustness(
    pipeline: MSAPipeline,
    split: Dataset,
    protocol: str,
    rates: Sequence[float],
    seed: int = 0,
    masked_modalities: Sequence[str] = (),
) -> dict[str, Any]:
    """Evaluates a model on the labeled clips of a split, at several missing rates.

    Args:
        pipeline: The inference pipeline.
        split: The clips.
        protocol: An item of `MISSING_PROTOCOLS`.
        rates: The missing rates, in ascending order.
        seed: The seed of the masks.
        masked_modalities: The modalities to remove entirely.

    Returns:
        The metrics at each rate under `missing_rates`, and the area under each metric's curve under `area`. An area
        is None if the metric is undefined at any rate.
    """
    model = pipeline.model
    processor = pipeline.processor
    clips = [
        mask_modalities(clip, masked_modalities, processor.align)
        for clip in pipeline.to_clips(split)
        if clip["label"] is not None
    ]
    tokenized_clips = processor.tokenize(clips)
    maskers = [
        InputMasker(protocol, rate, model.config.modalities, processor.tokenizer, seed, "test") for rate in rates
    ]
    values = np.zeros((len(rates), len(clips), model.task.width))
    with model.fixed_weights():
        for indices in batch_by_length([clip.length for clip in tokenized_clips], on_cpu=pipeline.device.type == "cpu"):
            inputs = dict(processor.pad([tokenized_clips[index] for index in indices]).to(pipeline.device))
            for masker, rate_values in zip(maskers, values, strict=True):
                logits = model(**masker.mask_batch(inputs, indices)[0]).logits
                rate_values[indices] = model.task.activate_logits(logits).cpu().numpy()

    labels = np.array([clip["label"] for clip in clips])
    metrics = [model.task.compute_metrics(rate_values, labels) for rate_values in values]
    areas = {}
    for name in metrics[0]:
        curve = [rate_metrics[name] for rate_metrics in metrics]
        areas[name] = None if None in curve else float(np.trapezoid(np.array(curve), rates))
    return {"missing_rates": dict(zip((f"{rate:g}" for rate in rates), metrics, strict=True)), "area": areas}
