"""Loads and validates the corpus of a training run."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from datasets import DatasetDict

from hf_msa.checkpoints.loading import load_config
from hf_msa.common.errors import InputError
from hf_msa.common.features import NONVERBAL_MODALITIES
from hf_msa.core import MSAConfig
from hf_msa.core.context import add_context_column
from hf_msa.data.labels.remapping import remap_labels
from hf_msa.data.labels.scales import resolve_label_range
from hf_msa.data.labels.validation import check_training_labels
from hf_msa.data.loading import load_corpus
from hf_msa.data.merging import drop_unused_features, make_names_unique, merge_corpora
from hf_msa.data.metadata import encode_metadata, get_metadata_sizes, request_columns
from hf_msa.data.options import LabelSelection, SourceRequirements
from hf_msa.data.schema import SENTIMENT_RANGE, Corpus
from hf_msa.data.shuffling import shuffle_features
from hf_msa.data.splits.benchmarks import identify_corpus
from hf_msa.data.splits.folds import select_fold
from hf_msa.media.languages import parse_language_codes
from hf_msa.tasks import TASKS, Task, build_task
from hf_msa.training.config.arguments import RunArguments, Settings
from hf_msa.training.cross_corpus import add_test_corpora
from hf_msa.training.raw_input_encoders import check_encoder_flags, get_extractor_options
from hf_msa.training.splits import ensure_splits, exclude_leaked_test_labels


def load_training_corpus(settings: Settings) -> Corpus:
    """Loads the corpus of a run and checks that it can be used for training.

    Args:
        settings: The run's settings. `settings.training.metric_for_best_model` is resolved in place.

    Returns:
        The corpus with train and validation splits. Test clips that overlap the training data have no labels.

    Raises:
        InputError: If the source cannot be read or split, or if its labels are missing or invalid.
    """
    run = settings.run
    check_encoder_flags(settings)
    _check_fold_flags(run)
    initial_config: Any = load_config(run.pretrained_source, settings.model_class) if run.init_from else None
    initial_task = build_task(initial_config) if initial_config else None
    requirements = _build_requirements(settings, initial_task)
    corpora = _load_training_sources(settings, requirements)
    corpora[0] = resolve_label_range(corpora[0], initial_task.scale if initial_task else None)
    if not run.folds:
        corpora = [ensure_splits(corpus, settings.source.split_seed) for corpus in corpora]
    corpus = merge_corpora(corpora)
    corpus = replace(corpus, info=replace(corpus.info, name=settings.source.dataset_name or corpus.info.name))
    if initial_task and corpus.info.task == "classes":
        with suppress(InputError):  # if the classes differ from the checkpoint's, the head is reinitialized
            corpus = remap_labels(corpus, initial_task.name, initial_task.names)
    if run.folds:
        if run.context_utterances > 0:  # A fold can divide a dialogue.
            splits = {
                name: add_context_column(split, run.context_utterances, run.context_speakers)
                for name, split in corpus.splits.items()
            }
            corpus = replace(corpus, splits=DatasetDict(splits))
        corpus = select_fold(corpus, run.folds, run.fold, run.group_column, settings.source.split_seed)
    for split in ("train", "validation"):
        if unlabeled_count := corpus.splits[split]["label"][:].count(None):
            raise InputError(f"the {split} split of {corpus.info.name} has clips with no label: {unlabeled_count:,}")

    task = build_task(MSAConfig(**build_label_config(settings, corpus)))
    has_same_outputs = initial_task and (initial_task.name, initial_task.names) == (task.name, task.names)
    check_training_labels(corpus, task.names if has_same_outputs else ())
    settings.training.resolve_best_metric(task)
    _check_metrics_defined(corpus, task, [settings.training.metric_for_best_model, task.main_metric])
    corpus = exclude_leaked_test_labels(corpus, run.checkpoint)
    if run.test_data:
        options = replace(get_extractor_options(settings), dataset_name=None, metadata_columns=None)
        test_corpora = [load_corpus(source, options, requirements) for source in run.test_data]
        _, *test_corpora = drop_unused_features([corpus, *test_corpora], run.requested_modalities)
        corpus = add_test_corpora(corpus, test_corpora, run)
    corpus = encode_metadata(corpus, settings.source.metadata_columns or ())
    return shuffle_features(corpus) if run.shuffle_features else corpus


def _check_fold_flags(run: RunArguments) -> None:
    if not run.folds:
        if run.fold or run.group_column:
            raise InputError("--fold and --group_column require --folds")
    elif run.folds < 2:
        raise InputError(f"--folds must be at least 2, got {run.folds}")
    elif not 1 <= run.fold <= run.folds:
        raise InputError(
            f"--fold must be between 1 and {run.folds}, got {run.fold}; to train every fold, use `hf-msa compare`"
        )


def _build_requirements(settings: Settings, initial_task: Task | None) -> SourceRequirements:
    run = settings.run
    label_selection = LabelSelection()
    if initial_task and not settings.source.label_column:
        columns = tuple(initial_task.config.label_columns or ()) or None
        classes = tuple(initial_task.names) if initial_task.name == "classes" else ()
        has_several_targets = initial_task.scale and initial_task.width > 1
        label_selection = LabelSelection(columns, "regression" if has_several_targets else None, classes=classes)
    requested_modalities = run.requested_modalities or NONVERBAL_MODALITIES
    return SourceRequirements(
        tuple(modality for modality in NONVERBAL_MODALITIES if modality in requested_modalities),
        word_rows=settings.model_class.word_level and not run.align,
        labels=label_selection,
        languages=tuple(parse_language_codes(run.language or ())),
        device=str(settings.training.device.type),
        raw_modalities=tuple(settings.raw_modalities),
    )


def _load_training_sources(settings: Settings, requirements: SourceRequirements) -> list[Corpus]:
    run = settings.run
    options = request_columns(get_extractor_options(settings), [run.group_column] if run.group_column else [])
    if len(run.data) == 1:
        corpora = [load_corpus(run.data[0], options, requirements)]
    elif len(set(run.data)) < len(run.data):
        raise InputError(f"--data contains a source twice: {' '.join(run.data)}")
    else:
        options = replace(options, dataset_name=None)
        corpora = make_names_unique([load_corpus(source, options, requirements) for source in run.data])
        corpora = drop_unused_features(corpora, run.requested_modalities)
    for corpus in corpora:
        if not corpus.info.has_labels:
            raise InputError(
                f"{corpus.info.name} has no labels, which training requires; select the label column with "
                "--label_column"
            )
    return corpora


def _check_metrics_defined(corpus: Corpus, task: Task, metric_names: list[str]) -> None:
    """Raises InputError if the validation labels leave any of `metric_names` undefined for all predictions."""
    labels = np.array(corpus.splits["validation"]["label"][:])
    dummy_predictions = np.linspace(0, 1, len(labels) * task.width).reshape(-1, task.width)
    metrics = task.compute_metrics(dummy_predictions, labels)
    for name in metric_names:
        if name in metrics and metrics[name] is None:
            hint = "add validation clips"
            if name != task.main_metric:
                hint += ", or change --metric_for_best_model"
            raise InputError(
                f"{name} is undefined on the validation split of {corpus.info.name}, "
                f"because its labels are constant; {hint}"
            )


def build_label_config(settings: Settings, corpus: Corpus) -> dict[str, Any]:
    """Derives the label-dependent fields of a model's config from a corpus.

    Args:
        settings: The run's settings.
        corpus: The training corpus.

    Returns:
        Config values by field name, such as `problem_type`, `id2label` and `label_range`.

    Raises:
        InputError: If the CH-SIMS metrics are selected and the label range is not [-1, 1].
    """
    info = corpus.info
    task = TASKS[info.task]
    metrics = settings.config["metrics"] or None
    if not metrics and identify_corpus(corpus) == "sims":
        metrics = "sims"
    if metrics == "sims" and info.label_range and tuple(info.label_range) != (-1, 1):
        raise InputError(
            f"the sims metrics require the label range [-1, 1], but {info.name} has {list(info.label_range)}; "
            "pass --metrics mosi"
        )
    return {
        "problem_type": task.problem_type,
        "id2label": dict(enumerate(info.label_names or ["sentiment"])),
        "label_range": list(info.label_range or SENTIMENT_RANGE),
        "label_columns": info.label_columns,
        "metrics": metrics,
        "positive_weights": None,
        "metadata_sizes": get_metadata_sizes(corpus, settings.source.metadata_columns or ()) or None,
    } | task.infer_config_fields(np.array(corpus.splits["train"]["label"][:]))
