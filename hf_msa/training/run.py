"""Orchestrates a training run: training or resuming, evaluation, export and publishing."""

import logging
import time
from collections.abc import Iterator
from contextlib import nullcontext
from copy import copy
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from datasets import Dataset
from transformers import TrainerState, set_seed

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.checkpoints.model_card import build_model_card
from hf_msa.checkpoints.provenance import load_provenance
from hf_msa.checkpoints.push import push_to_hub, reserve_repo
from hf_msa.common.atomic_io import open_atomically, write_text_atomically
from hf_msa.common.errors import InputError
from hf_msa.core import MSAModel
from hf_msa.core.processor import MSAProcessor
from hf_msa.core.serialization import (
    MODEL_CARD_FILE,
    TRAINING_FINGERPRINTS_FILE,
    compute_weights_checksum,
    save_checkpoint,
)
from hf_msa.data.loading import compute_corpus_checksum
from hf_msa.data.merging import DATASET_COLUMN
from hf_msa.data.options import ENCODER_OPTIONS, MEDIA_MODEL_OPTIONS
from hf_msa.data.parsing import ID_SEPARATOR
from hf_msa.data.schema import Corpus
from hf_msa.data.storage.summary import raise_for_unreadable_files
from hf_msa.evaluation.calibration import fit_calibration, get_unseen_validation_indices
from hf_msa.evaluation.prediction import compute_row_calibration, compute_row_metrics, score_split
from hf_msa.inference.batching import batch_by_length
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.media.config import check_publishable
from hf_msa.models.registry import MODELS
from hf_msa.reporting.plots import plot_run
from hf_msa.reporting.table_io import write_table
from hf_msa.reporting.terminal import format_metrics, format_next_steps
from hf_msa.training.config.arguments import MSATrainingArguments, Settings
from hf_msa.training.config.parsing import to_flags
from hf_msa.training.cross_corpus import TEST_DATA_SPLIT_PREFIX, compute_metrics_by_column
from hf_msa.training.data import load_training_corpus
from hf_msa.training.factory import build_model_and_processor
from hf_msa.training.late_fusion import fit_late_fusion
from hf_msa.training.raw_input_encoders import copy_encoder_weights
from hf_msa.training.reload_checks import check_best_checkpoint, check_exported_model, check_untrained_model
from hf_msa.training.run_directory import RunDirectory, has_stopped_training, load_trainer_state
from hf_msa.training.run_metadata import describe_run
from hf_msa.training.trackers import TrackerRun
from hf_msa.training.trainer.trainer import MSATrainer, disable_checkpointing

logger = logging.getLogger(__name__)
logger.addFilter(lambda _: PartialState().is_local_main_process)  # Under DDP, only one process logs.

PREDICTIONS_FILE = "predictions.csv"
PLOTS_FILE = "plots.png"
MAX_STATISTICS_CLIP_COUNT = 1024


def train_and_publish(settings: Settings) -> dict[str, Any] | None:
    """Runs `hf-msa train`: loads the data, trains, logs the metrics and optionally pushes to the Hub.

    Under DDP, every process must call this function.

    Args:
        settings: The run's settings.

    Returns:
        The contents of results.json on the main process, and None on other processes.

    Raises:
        InputError: If the settings or the data are invalid. Unreadable media files are reported after training.
    """
    args = settings.training
    corpus = load_training_corpus(settings)
    repo_id = args.hub_model_id or Path(args.output_dir).resolve().name
    hub_kwargs = {"private": args.hub_private_repo is not False, "token": args.hub_token}
    if args.push_to_hub and args.distributed_state.is_main_process:
        check_publishable(corpus.info.extractor)
        repo_id = reserve_repo(repo_id, "model", **hub_kwargs)
    results = run_training(settings, corpus)
    if not results:
        return None
    title = f"{settings.model_name.upper()} ({', '.join(results['modalities'])}) on {corpus.info.name}"
    logger.info(format_metrics(results, title))
    if (weight := results.get("fusion_weight", 1)) != 1:
        logger.info(
            f"Late fusion scales the effect of the nonverbal modalities by {weight:g}, as selected on validation."
        )
    if args.push_to_hub:
        # The checkpoint's code is trusted, because this run wrote it.
        push_to_hub(args.output_dir, repo_id, revision=args.hub_revision, trust_remote_code=True, **hub_kwargs)

    extractor_flag_names = {*MEDIA_MODEL_OPTIONS, *ENCODER_OPTIONS["audio"]}  # the checkpoint stores their values
    source_flag_names = {option.name for option in fields(settings.source)} - {
        *extractor_flag_names,
        "metadata_columns",
    }
    source_flags = {name: value for name, value in settings.recipe.items() if name in source_flag_names}
    data_arguments = [settings.run.data[0], *to_flags(source_flags)]
    is_custom_model = settings.model_name not in MODELS
    logger.info(format_next_steps(Path(args.output_dir), data_arguments, corpus.info.synthetic, is_custom_model))
    raise_for_unreadable_files(corpus.unreadable)
    return results


def run_training(settings: Settings, corpus: Corpus) -> dict[str, Any] | None:
    """Trains a model in `output_dir`. Resumes an interrupted run, and skips a completed one.

    Args:
        settings: The run's settings.
        corpus: The corpus from `load_training_corpus`.

    Returns:
        The contents of results.json on the main process, and None on other processes.

    Raises:
        InputError: If `output_dir` is locked or contains a different run, or if training fails a check.
    """
    distributed_state = settings.training.distributed_state
    is_main_process = distributed_state.is_main_process
    run_directory = RunDirectory(settings.training.output_dir, distributed_state.num_processes)
    lock = run_directory.acquire_lock(settings, compute_corpus_checksum(corpus)) if is_main_process else nullcontext()
    with lock, TrackerRun(settings.training) as tracker_run:
        distributed_state.wait_for_everyone()
        is_complete = bool(run_directory.load_results())
        training_output = None if is_complete else _train_model(settings, corpus, run_directory, tracker_run)
        distributed_state.wait_for_everyone()
        if not is_main_process:
            return None
        if training_output:
            results = _finalize_run(settings, corpus, run_directory, *training_output)
            tracker_run.log_test_metrics(results, training_output[0])
        else:
            logger.info(f"{run_directory.path}: run is already complete; choose another --output_dir to train again")
    return run_directory.load_results()


def _train_model(
    settings: Settings, corpus: Corpus, run_directory: RunDirectory, tracker_run: TrackerRun
) -> tuple[TrainerState, dict[str, Any]]:
    """Trains or resumes. Returns the final Trainer state and additional metadata for results.json."""
    args = copy(settings.training)
    args.push_to_hub = False  # the Trainer would upload intermediate checkpoints and pickle files
    check_custom_model(settings, corpus)
    set_seed(args.seed)
    model, processor, reinitialized_layers = build_model_and_processor(settings, corpus)
    start_time = time.perf_counter()
    trainer = MSATrainer(model, args, processor, corpus.splits["train"], corpus.splits["validation"])
    tracker_run.attach_trainer(trainer)

    clip_count = len(trainer.train_dataset)
    truncated_count = trainer.train_dataset.truncated_count
    logger.info(
        f"Training {settings.model_name.upper()} on {clip_count} clips of {corpus.info.name}, "
        f"with {', '.join(model.config.modalities)}, in {args.precision} on {args.world_size} x {args.device.type}"
    )
    if truncated_count:
        logger.info(f"train: {processor.describe_truncation(truncated_count, clip_count)}")
    if settings.run.init_from:
        layer_names = ", ".join(reinitialized_layers) or "none"
        logger.info(f"Initializing from {settings.run.init_from}. Reinitialized layers: {layer_names}")

    metadata: dict[str, Any] = {"truncated": {"train": truncated_count}, "fresh_layers": reinitialized_layers}
    latest_checkpoint = run_directory.find_latest_checkpoint()
    if latest_checkpoint:
        logger.info(f"Resuming from {latest_checkpoint}")
        state = load_trainer_state(latest_checkpoint)
        if has_stopped_training(state):
            return state, metadata
        trainer.train(resume_from_checkpoint=str(latest_checkpoint))
    else:
        _pretrain_model(model, processor, corpus, args)
        trainer.train(resume_from_checkpoint=None)
        metadata["training_seconds"] = round(time.perf_counter() - start_time, 2)
    return trainer.state, metadata


def check_custom_model(settings: Settings, corpus: Corpus) -> None:
    """Rejects a custom model whose checkpoint would not reproduce its predictions.

    The check consumes random numbers, so call `set_seed` afterwards.

    Args:
        settings: The run's settings, from which a temporary model is built.
        corpus: The run's corpus.

    Raises:
        InputError: On every process, if the check fails on the main process.
    """
    if settings.model_name in MODELS:
        return
    args = settings.training
    errors: list[InputError | None] = [None]
    if args.distributed_state.is_main_process:  # `save_pretrained` writes only on the main process
        set_seed(args.seed)
        try:
            model, processor, _ = build_model_and_processor(settings, corpus)
            check_untrained_model(model, processor, corpus.splits["train"], args.device)
        except InputError as error:
            errors = [error]
    if broadcast_error := broadcast_object_list(errors)[0]:
        raise broadcast_error


def _pretrain_model(model: MSAModel, processor: MSAProcessor, corpus: Corpus, args: MSATrainingArguments) -> None:
    """Calls the `pretrain` hook of `model` with a function that trains an auxiliary model on `corpus`."""

    def train_auxiliary_model(auxiliary_model: MSAModel, epochs: int) -> None:
        logger.info(f"Pre-training on {', '.join(auxiliary_model.config.modalities)}")
        stage_args = disable_checkpointing(
            args, num_train_epochs=epochs, max_steps=-1, early_stopping_patience=0, lora_rank=0
        )
        copy_encoder_weights(model, auxiliary_model)
        stage_args.report_to = []  # experiment trackers would mix these steps with those of the main run
        MSATrainer(auxiliary_model, stage_args, processor, corpus.splits["train"], corpus.splits["validation"]).train()

    model.pretrain(train_auxiliary_model)


def _finalize_run(
    settings: Settings, corpus: Corpus, run_directory: RunDirectory, state: TrainerState, metadata: dict[str, Any]
) -> dict[str, Any]:
    """Calibrates the best checkpoint, evaluates it in fp32 through the pipeline, and exports it with its reports."""
    output_directory = run_directory.path
    validation_split = corpus.splits["validation"]
    best_checkpoint = run_directory.get_best_checkpoint(state)
    model, processor = load_checkpoint(str(best_checkpoint), settings.model_class)
    pipeline = MSAPipeline(model, processor=processor, device=settings.training.device)
    check_best_checkpoint(pipeline, best_checkpoint, validation_split, settings.training)
    _fit_statistics(pipeline, corpus.splits["train"])
    unshuffled_corpus = corpus.unshuffled or corpus
    unseen_indices = get_unseen_validation_indices(unshuffled_corpus, settings.run.checkpoint)
    # A model for missing inputs needs the nonverbal modalities when the text is incomplete.
    if settings.run.select_fusion_weight and settings.training.missing_protocol == "none":
        fit_late_fusion(pipeline, validation_split, unseen_indices, settings.training.metric_for_best_model)
    fit_calibration(pipeline, validation_split, unseen_indices)

    results: dict[str, Any] = {}
    rows: list[dict] = []
    for split in ("validation", "test"):
        if split not in corpus.splits:
            continue
        split_rows = list(score_split(pipeline, corpus, split))
        if labeled_rows := [row for row in split_rows if row["label"] is not None]:
            results[split] = compute_row_metrics(labeled_rows, model.task)
        metadata["truncated"][split] = sum(row["truncated"] for row in split_rows)
        rows += split_rows
    test_rows = [row for row in rows if row["split"] == "test"]
    results["calibration"] = compute_row_calibration(test_rows, model.task)
    other_test_rows = [
        row | {"split": TEST_DATA_SPLIT_PREFIX + test_corpus.info.name, DATASET_COLUMN: test_corpus.info.name}
        for test_corpus in corpus.test_corpora
        for row in score_split(pipeline, test_corpus, "test")
    ]
    for key, dataset_rows in (("test_by_dataset", test_rows), ("test_data", other_test_rows)):
        if metrics := compute_metrics_by_column(dataset_rows, DATASET_COLUMN, model.task):
            results[key] = metrics

    with open_atomically(output_directory / TRAINING_FINGERPRINTS_FILE, binary=True) as file:
        np.save(file, load_provenance(settings.run.checkpoint).add_run(unshuffled_corpus).training_fingerprints)
    save_checkpoint(model, processor, output_directory)
    if settings.model_name not in MODELS:
        check_exported_model(pipeline, output_directory, validation_split)
    results |= describe_run(settings, corpus, model, processor, state) | metadata
    results["weights_sha256"] = compute_weights_checksum(output_directory)

    columns = list(dict.fromkeys(("id", "split", "label", "prediction", *model.task.value_columns)))
    columns += model.task.uncertainty_columns
    if any(row["id"].partition(ID_SEPARATOR)[0] != row["video_id"] for row in (*rows, *other_test_rows)):
        columns.append("video_id")  # the bootstrap in comparisons resamples by video, and `id` does not encode it
    write_table(output_directory / PREDICTIONS_FILE, columns, rows + other_test_rows)
    labeled_rows = [row for row in rows if row["label"] is not None]
    plot_run(output_directory / PLOTS_FILE, state.log_history, labeled_rows, model.task)
    write_text_atomically(output_directory / MODEL_CARD_FILE, build_model_card(results, model))
    run_directory.mark_complete(results)
    return results


def _fit_statistics(pipeline: MSAPipeline, train_split: Dataset) -> None:
    # A generator, so that no batch is built unless the model's `fit_statistics` iterates over it.
    def iterate_batches() -> Iterator[Any]:
        clip_count = min(len(train_split), MAX_STATISTICS_CLIP_COUNT)
        indices = np.linspace(0, len(train_split) - 1, clip_count).astype(int)
        clips = pipeline.processor.tokenize(list(pipeline.to_clips(train_split.select(indices))))
        for batch in batch_by_length([clip.length for clip in clips]):
            yield pipeline.processor.pad([clips[index] for index in batch]).to(pipeline.device)

    pipeline.model.fit_statistics(iterate_batches())
