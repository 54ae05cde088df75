"""Fits prediction intervals and confidences for each subset of a model's modalities."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset, DatasetDict, concatenate_datasets
from jinja2 import UndefinedError

from hf_msa.checkpoints.loading import load_results
from hf_msa.checkpoints.model_card import build_model_card
from hf_msa.checkpoints.provenance import is_training_corpus, load_provenance, save_calibration_fingerprints
from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.common.atomic_io import write_text_atomically
from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_directory, is_file
from hf_msa.core import MSAModel
from hf_msa.core.serialization import MODEL_CARD_FILE, RESULTS_FILE, compute_weights_checksum, save_checkpoint
from hf_msa.data.options import SourceOptions
from hf_msa.data.schema import Corpus
from hf_msa.data.splits.grouping import find_distinct_rows
from hf_msa.data.splits.leakage import compute_fingerprints, find_overlap
from hf_msa.evaluation.data import load_labeled_corpus, select_splits
from hf_msa.evaluation.held_out import select_held_out_clips
from hf_msa.evaluation.modality_masking import mask_modalities
from hf_msa.evaluation.prediction import measure_held_out_calibration, score_split
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.reporting.terminal import format_calibration
from hf_msa.tasks.calibration import MIN_CALIBRATION_CLIPS

logger = logging.getLogger(__name__)

# This sample size determines the interval coverage to about one percentage point.
MAX_CALIBRATION_CLIPS = 1024


def fit_calibration(pipeline: MSAPipeline, split: Dataset, indices: Sequence[int] | None = None) -> int:
    """Sets the model's `config.calibration`. Duplicate clips count once.

    Args:
        pipeline: The pipeline of the model to calibrate.
        split: Labeled clips.
        indices: The indices of the clips that the model was not trained on. Defaults to all.

    Returns:
        The number of distinct clips that were scored.
    """
    model = pipeline.model
    sampled_indices = _sample_distinct_indices(split, range(len(split)) if indices is None else indices)
    clips = [clip for index, clip in enumerate(pipeline.to_clips(split)) if index in sampled_indices]

    # Results include the `modalities` key only if `config.calibration` is not None.
    model.config.calibration = {}
    calibration = {}
    scored_indices = set()
    for subset in _list_modality_subsets(model.config.modalities):
        masked_modalities = [modality for modality in model.config.modalities if modality not in subset]
        results = pipeline.stream(
            [mask_modalities(clip, masked_modalities, pipeline.processor.align) for clip in clips]
        )
        values, labels = [], []
        for index, (clip, result) in enumerate(zip(clips, results, strict=True)):
            if result["modalities"] == subset and result["score"] is not None:
                scored_indices.add(index)
                values.append(model.task.get_values(result))
                labels.append(clip["label"])
        if len(labels) >= MIN_CALIBRATION_CLIPS:
            parameters = model.task.fit_calibration(np.array(values), np.array(labels))
            calibration["+".join(subset)] = {**parameters, "clips": len(labels)}
    model.config.calibration = calibration or None
    return len(scored_indices)


def _sample_distinct_indices(split: Dataset, indices: Sequence[int]) -> set[int]:
    """Deduplicates the clips at `indices`, and returns at most MAX_CALIBRATION_CLIPS evenly spaced indices."""
    label_keys = [str(label) for label in split["label"][:]]
    fingerprints = compute_fingerprints([split])[list(indices)]
    distinct_positions = find_distinct_rows(fingerprints, [label_keys[index] for index in indices])
    distinct_indices = [indices[position] for position in distinct_positions]
    sample_size = min(len(distinct_indices), MAX_CALIBRATION_CLIPS)
    sample_positions = np.linspace(0, len(distinct_indices) - 1, sample_size).astype(int)
    return {distinct_indices[position] for position in sample_positions}


def _list_modality_subsets(modalities: Sequence[str]) -> list[list[str]]:
    """Lists each single modality, and the subsets that lack at most one. For up to 3 modalities, that is all."""
    sizes = sorted({1, len(modalities) - 1, len(modalities)} - {0})
    return [list(subset) for size in sizes for subset in combinations(modalities, size)]


def calibrate_checkpoint(checkpoint: CheckpointReference, data: str, options: SourceOptions, split: str | None) -> None:
    """Calibrates a checkpoint in place (`hf-msa calibrate`). Updates its config and bundled code, but not its weights.

    Args:
        checkpoint: A local checkpoint.
        data: A labeled data source.
        options: The options for loading `data`.
        split: The split to calibrate on. None selects the validation split, or all clips of new unsplit data.

    Raises:
        InputError: The checkpoint is not a local directory, or `data` has too few held-out clips.
    """
    directory = checkpoint.name
    if not is_directory(directory):
        raise InputError(
            f"{directory} is not a directory: download it with `hf download {directory} --local-dir DIRECTORY`"
        )
    pipeline = checkpoint.load_pipeline(options)
    model = pipeline.model
    results = load_results(directory)
    weights_checksum = compute_weights_checksum(directory)
    corpus = load_labeled_corpus(pipeline, data, options)
    card_path = Path(directory, MODEL_CARD_FILE)
    has_generated_card = _is_generated_card(card_path, results, model)

    split, clips = _select_calibration_clips(corpus, directory, split)
    previous_calibration = model.config.calibration or {}
    clip_count = fit_calibration(pipeline, clips)
    if not model.config.calibration:
        raise InputError(
            f"calibration requires at least {MIN_CALIBRATION_CLIPS} distinct labeled clips with the same modalities, "
            f"but {corpus.info.name} has {clip_count} distinct usable clips in total; duplicates count once, "
            "and clips in an unsupported language are excluded"
        )
    data_description = f"the {split} split of {corpus.info.name}" if split else corpus.info.name
    logger.info(f"Calibrated on {clip_count:,} clips of {data_description}, for {', '.join(model.config.calibration)}.")

    is_run_validation = split == "validation" and is_training_corpus(corpus, directory)
    fingerprints = compute_fingerprints([clips])
    # Fingerprints are not uploaded, so results.json identifies the dataset for a checkpoint on the Hub.
    sources = [] if is_run_validation else [{"sha256": corpus.info.sha256, "split": split}]
    if previous_calibration.keys() - model.config.calibration.keys():
        logger.info("Keeping the previous calibration for the other modality subsets.")
        fingerprints = np.concatenate([load_provenance(directory).calibration_fingerprints, fingerprints])
        sources += [source for source in results.get("calibration_data", ()) if source not in sources]
    model.config.calibration = previous_calibration | model.config.calibration
    save_checkpoint(model, pipeline.processor, directory)
    save_calibration_fingerprints(directory, fingerprints)

    calibration_metrics = {}
    if is_run_validation and "test" in results:
        test_corpus, _ = select_held_out_clips(corpus, directory, "test")
        rows = score_split(pipeline, test_corpus, "test")
        calibration_metrics = measure_held_out_calibration(rows, test_corpus, model.task)
        logger.info(format_calibration(calibration_metrics))
    if results.get("weights_sha256") == weights_checksum:
        results.pop("calibration_data", None)
        if sources:
            results["calibration_data"] = sources
        results["calibration"] = calibration_metrics
        results["weights_sha256"] = compute_weights_checksum(directory)
        write_text_atomically(Path(directory, RESULTS_FILE), json.dumps(results, indent=2) + "\n")
        if has_generated_card:
            write_text_atomically(card_path, build_model_card(results, model))


def _is_generated_card(card_path: Path, results: dict[str, Any], model: MSAModel) -> bool:
    """Returns False for a card that was edited, or that `hf-msa start` or another release wrote."""
    try:
        return is_file(card_path) and card_path.read_bytes() == build_model_card(results, model).encode()
    except (KeyError, UndefinedError):  # `results` is missing a key that the template requires.
        return False


def get_unseen_validation_indices(corpus: Corpus, initial_checkpoint: str | None) -> list[int]:
    """Finds the validation clips of a run that are usable for calibration.

    Args:
        corpus: The corpus of the run.
        initial_checkpoint: The checkpoint that the run was initialized from, if any.

    Returns:
        The indices of the clips that overlap neither the train split nor the data of `initial_checkpoint`.
    """
    fingerprints = compute_fingerprints([corpus.splits["validation"]])
    is_leaked = find_overlap(fingerprints, compute_fingerprints([corpus.splits["train"]]))
    if initial_checkpoint is not None and not is_training_corpus(corpus, initial_checkpoint):
        is_leaked |= find_overlap(fingerprints, load_provenance(initial_checkpoint).training_fingerprints)
    return np.flatnonzero(~is_leaked).tolist()


def _select_calibration_clips(corpus: Corpus, checkpoint: str, split: str | None) -> tuple[str | None, Dataset]:
    """Returns the resolved split name (None for all splits) and its labeled clips outside the training data.

    The validation split of the checkpoint's run is accepted, although model selection used it.
    """
    is_run_corpus = is_training_corpus(corpus, checkpoint)
    if split is None and (is_run_corpus or corpus.split_seed is None):
        split = "validation" if len(corpus.splits) > 1 else next(iter(corpus.splits))
    if is_run_corpus and split == "train":
        raise InputError(
            f"cannot calibrate on the train split of {corpus.info.name}: training error underestimates test error; "
            "use --split validation"
        )
    select_splits(corpus, split)  # Raises InputError if the split is missing.

    if is_run_corpus and split == "validation":
        validation_corpus, _ = select_held_out_clips(corpus, checkpoint, split)
        clips = validation_corpus.splits[split]
        is_leaked = find_overlap(compute_fingerprints([clips]), compute_fingerprints([corpus.splits["train"]]))
        return split, clips.select(np.flatnonzero(~is_leaked))

    if not is_run_corpus and load_provenance(checkpoint).may_overlap_test_split(corpus):
        raise InputError(
            f"{corpus.info.name} matches the name or size of the checkpoint's training data, whose fingerprints are "
            "unavailable; if the clips do not overlap it, add --single_split validation"
        )
    clips = corpus.splits[split] if split else concatenate_datasets(list(corpus.splits.values()))
    single_split_corpus = replace(corpus, splits=DatasetDict(test=clips), split_seed=None)
    held_out_corpus, _ = select_held_out_clips(single_split_corpus, checkpoint, "test")
    return split, held_out_corpus.splits["test"]
