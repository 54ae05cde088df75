"""Selects the late fusion weight of a trained model on its validation split."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from hf_msa.common.text import MASKED_WORD
from hf_msa.core.late_fusion import fuse_outputs
from hf_msa.core.processor import Clip, MSAProcessor
from hf_msa.inference.batching import batch_by_length
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.tasks import Task

CANDIDATE_WEIGHTS = (0.25, 0.5, 0.75, 1.0, 0.0)  # In order of preference. 0 ignores the nonverbal inputs.
MAX_CLIP_COUNT = 2048
MIN_GROUP_COUNT = 5  # Fewer speakers or videos give no usable standard error.
_CLASS_BALANCED_METRICS = ("unweighted_accuracy", "f1_macro")


@torch.no_grad()
def fit_late_fusion(pipeline: MSAPipeline, split: Dataset, indices: Sequence[int], metric: str) -> None:
    """Sets `config.late_fusion`. A model without text, or with only text, is unchanged.

    Args:
        pipeline: The pipeline of a model without late fusion or calibration.
        split: The validation clips.
        indices: The clips that the model was not trained on, of which up to `MAX_CLIP_COUNT` are used.
        metric: The metric that selected the checkpoint.
    """
    model = pipeline.model
    processor = pipeline.processor
    if not model.reads_text or not model.nonverbal or not indices:
        return
    sampled_indices = set(np.random.default_rng(0).permutation(indices)[:MAX_CLIP_COUNT].tolist())
    clips = [clip for index, clip in enumerate(pipeline.to_clips(split)) if index in sampled_indices]
    tokenized_clips = processor.tokenize(clips)
    token_ids = _list_non_word_token_ids(processor)
    candidates = [{"weight": weight, "non_word_token_ids": token_ids} for weight in CANDIDATE_WEIGHTS]
    values = np.zeros((len(candidates), len(clips), model.task.width))
    nonverbal_names = {f"{modality}_{suffix}" for modality in model.nonverbal for suffix in ("features", "mask")}
    with model.fixed_weights():
        for rows in batch_by_length([clip.length for clip in tokenized_clips], on_cpu=pipeline.device.type == "cpu"):
            inputs = processor.pad([tokenized_clips[row] for row in rows]).to(pipeline.device)
            text_inputs = {name: inputs[name] for name in inputs if name not in nonverbal_names}
            logits, text_logits = (model(**arguments).logits for arguments in (inputs, text_inputs))
            text_mask = inputs["attention_mask"].bool() & inputs.get("utterance_mask", True)
            for index, candidate in enumerate(candidates):
                fused_logits = fuse_outputs(logits, text_logits, inputs["input_ids"], text_mask, candidate)
                values[index, rows] = model.task.activate_logits(fused_logits).cpu().numpy()

    labels = [clip["label"] for clip in clips]
    errors = np.array([compute_errors(model.task, weight_values, labels, metric) for weight_values in values])
    selected = candidates[select_candidate(errors, _select_groups(clips))]
    model.config.late_fusion = None if selected["weight"] == 1 else selected


def select_candidate(errors: np.ndarray, groups: Sequence[str]) -> int:
    """Applies the one-standard-error rule.

    Args:
        errors: The error of each candidate on each clip, of shape (candidates, clips), in order of preference.
        groups: The speaker or video of each clip. The standard errors treat groups as the independent units.

    Returns:
        The index of the first candidate whose mean error exceeds the lowest by at most one paired standard error.
    """
    differences = errors - errors[errors.mean(1).argmin()]
    mean_differences = differences.mean(1)
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_sums = np.array([np.bincount(group_indices, row - row.mean()) for row in differences])
    group_count = group_sums.shape[1]
    standard_errors = np.sqrt((group_sums**2).sum(1) * group_count / max(1, group_count - 1)) / len(groups)
    return int((mean_differences <= standard_errors).argmax())


def compute_errors(task: Task, values: np.ndarray, labels: Sequence[Any], metric: str) -> np.ndarray:
    """Computes the error of each clip.

    Args:
        task: The model's task.
        values: The predicted values, of shape (clips, outputs).
        labels: The label of each clip.
        metric: The selection metric. If it gives each class the same weight, so do the errors.

    Returns:
        The mean absolute error of each clip's scores, or the weighted fraction of its decisions that are wrong.
    """
    targets = np.array([task.get_label_values(label) for label in labels])
    if task.scale:
        return np.abs(values - targets).mean(1)
    frequencies = targets.mean(0)
    if task.label_shape:  # Multi-label training balances the positives and negatives of each label.
        return (np.abs((values > 0.5) - targets) / np.where(targets, frequencies, 1 - frequencies)).mean(1)
    errors = (values.argmax(1) != targets.argmax(1)).astype(float)
    return errors / (targets @ frequencies) if metric in _CLASS_BALANCED_METRICS else errors


def _select_groups(clips: Sequence[Clip]) -> list[str]:
    for column in ("speaker", "video_id"):
        groups = [clip.get(column) or clip["video_id"] for clip in clips]
        if len(set(groups)) >= MIN_GROUP_COUNT:
            return groups
    return [clip["id"] for clip in clips]


def _list_non_word_token_ids(processor: MSAProcessor) -> list[int]:
    """Lists the special tokens, and those of punctuation, of an empty transcript and of a masked word."""
    clips = processor.tokenize([{"text": text} for text in ("", MASKED_WORD, *string.punctuation)])
    token_ids = {token_id for clip in clips for token_id in clip.rows["input_ids"]}
    return sorted(token_ids.union(processor.tokenizer.all_special_ids))
