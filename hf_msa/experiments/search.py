"""Implementation of `hf-msa search`: Optuna hyperparameter search on the train and validation splits."""

import importlib.util
import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from datasets import DatasetDict
from transformers import set_seed

from hf_msa.common.atomic_io import write_text_atomically
from hf_msa.common.errors import InputError, build_unknown_name_error
from hf_msa.common.features import MODALITIES
from hf_msa.common.paths import exists, is_file
from hf_msa.core.model import MSAModel
from hf_msa.data.checksums import compute_cache_key
from hf_msa.data.loading import compute_corpus_checksum
from hf_msa.data.storage.summary import raise_for_unreadable_files
from hf_msa.models.custom import compute_code_checksum, is_model_file
from hf_msa.training.config.arguments import Settings
from hf_msa.training.config.parsing import parse_settings, parse_single_process_settings, to_flags
from hf_msa.training.config.recipe_files import read_recipe
from hf_msa.training.data import load_training_corpus
from hf_msa.training.factory import build_model_and_processor
from hf_msa.training.run import check_custom_model
from hf_msa.training.trainer.trainer import MSATrainer, disable_checkpointing

logger = logging.getLogger(__name__)

DEFAULT_SEARCH_SPACE = {
    "learning_rate": {"low": 2e-4, "high": 5e-3, "log": True},
    "encoder_learning_rate": {"low": 1e-5, "high": 1e-4, "log": True},
    "dropout": {"low": 0.0, "high": 0.5},
    "weight_decay": [0.0, 0.01, 0.1],
}
# The Trainer rereads these arguments at the start of each trial.
SEARCHABLE_TRAINING_ARGUMENTS = (
    "learning_rate",
    "encoder_learning_rate",
    "layer_decay",
    "average_decay",
    "weight_decay",
    "lora_learning_rate",
    "warmup_steps",
    "num_train_epochs",
    "per_device_train_batch_size",
    "max_grad_norm",
)
BEST_RECIPE_FILE = "best-recipe.yaml"
TRIAL_JOURNAL_FILE = "trials.log"


def run_search(argv: Sequence[str], trial_count: int, space_file: str | None) -> None:
    """Runs or resumes a hyperparameter search and writes the best recipe. The test split is never used.

    Args:
        argv: The training flags common to all trials.
        trial_count: The total number of trials, including those that finished in previous invocations.
        space_file: A YAML file that defines the search space. None uses `DEFAULT_SEARCH_SPACE`.

    Raises:
        InputError: If Optuna is not installed, the arguments are invalid, the output directory contains other files or
            a different search, or all trials fail.
    """
    if not importlib.util.find_spec("optuna"):
        raise InputError('search requires Optuna; run pip install -e ".[search]" in the repository root')
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    settings = parse_single_process_settings(argv, "search")
    if trial_count < 1:
        raise InputError(f"--trials must be >= 1, got {trial_count}")
    space = _read_search_space(space_file, settings, argv) if space_file else _build_default_search_space(settings)
    corpus = load_training_corpus(settings)
    corpus = replace(corpus, splits=DatasetDict({name: corpus.splits[name] for name in ("train", "validation")}))

    output_directory = Path(settings.training.output_dir)
    args = disable_checkpointing(settings.training)
    journal_path = output_directory / TRIAL_JOURNAL_FILE
    if not exists(journal_path) and exists(output_directory) and any(output_directory.iterdir()):
        raise InputError(f"{output_directory}: directory is not empty; choose another --output_dir")
    output_directory.mkdir(parents=True, exist_ok=True)
    storage = JournalStorage(JournalFileBackend(str(journal_path)))
    study_name = compute_cache_key(
        settings.recipe, space, compute_corpus_checksum(corpus), compute_code_checksum(settings.model_class)
    )
    if set(optuna.get_all_study_names(storage)) - {study_name}:
        raise InputError(f"{output_directory} contains a search with different settings; choose another --output_dir")
    direction: Any = "maximize" if args.greater_is_better else "minimize"
    study = optuna.create_study(storage=storage, study_name=study_name, direction=direction, load_if_exists=True)
    states = optuna.trial.TrialState
    finished_count = len(study.get_trials(states=(states.COMPLETE, states.PRUNED)))

    def build_trial_model(trial: Any) -> MSAModel:
        overrides = {name: value for name, value in _suggest_values(trial, space).items() if name in settings.config}
        model = build_model_and_processor(replace(settings, config=settings.config | overrides), corpus)[0]
        set_seed(args.seed)  # Trainer.__init__ also reseeds here, so `hf-msa train` reproduces the trial.
        return model

    def suggest_training_arguments(trial: Any) -> dict[str, Any]:
        values = _suggest_values(trial, space)
        return {name: value for name, value in values.items() if name in SEARCHABLE_TRAINING_ARGUMENTS}

    def compute_objective(metrics: dict[str, float]) -> float:
        # Training restores the best checkpoint, so the objective is the best validation metric, not the last.
        key = f"eval_{args.metric_for_best_model.removeprefix('eval_')}"
        values = [entry[key] for entry in (*trainer.state.log_history, metrics) if key in entry]
        return max(values) if args.greater_is_better else min(values)

    if finished_count < trial_count:
        check_custom_model(settings, corpus)
        model, processor, _ = build_model_and_processor(settings, corpus)
        model.pretrain(_reject_pretraining)
        trainer = MSATrainer(model, args, processor, corpus.splits["train"], corpus.splits["validation"])
        trainer.model_init = build_trial_model
        try:
            trainer.hyperparameter_search(
                hp_space=suggest_training_arguments,
                compute_objective=compute_objective,
                n_trials=trial_count - finished_count,
                direction=direction,
                backend="optuna",
                sampler=optuna.samplers.TPESampler(seed=args.seed + len(study.trials)),
                storage=storage,
                study_name=study_name,
                load_if_exists=True,
                catch=(InputError,),  # A non-finite loss raises InputError, which must fail only that trial.
            )
        except ValueError:
            if study.get_trials(states=(states.COMPLETE,)):
                raise
            raise InputError("all trials failed (see the errors above); narrow the ranges in --space") from None

    best_recipe = parse_settings([*argv, *to_flags(study.best_params)]).recipe
    recipe_path = output_directory / BEST_RECIPE_FILE
    write_text_atomically(recipe_path, yaml.safe_dump(best_recipe, sort_keys=False))
    logger.info(f"Best validation {args.metric_for_best_model}: {study.best_value:.4f}, with {study.best_params}")
    command = f"hf-msa train --recipe {recipe_path}"
    if is_model_file(best_recipe["model"]):
        command += f" --model {shlex.quote(best_recipe['model'])}"
    logger.info(f"To train and test the best recipe, run: {command}")
    raise_for_unreadable_files(corpus.unreadable)


def _reject_pretraining(_: MSAModel, epoch_count: int) -> None:
    raise InputError(f"search does not support pretraining: the pretraining epochs must be 0, got {epoch_count}")


def _build_default_search_space(settings: Settings) -> dict[str, Any]:
    space: dict[str, Any] = dict(DEFAULT_SEARCH_SPACE)
    if settings.training.lora_rank:
        del space["encoder_learning_rate"]
        space["lora_learning_rate"] = {"low": 1e-4, "high": 1e-3, "log": True}
    return space


def _read_search_space(path: str, settings: Settings, argv: Sequence[str]) -> dict[str, Any]:
    if not is_file(path):
        raise InputError(f"{path}: no such file")
    # All trials reuse one preprocessed dataset, so the fields that affect it are not searchable.
    freezing_fields = [f"freeze_{modality}_encoder" for modality in MODALITIES]
    fixed_fields = (
        "metrics",
        "frozen_audio_layers",
        "audio_pooling_layer",
        *freezing_fields,
        *settings.immutable_fields,
    )
    searchable_names = [*SEARCHABLE_TRAINING_ARGUMENTS, *(name for name in settings.config if name not in fixed_fields)]
    space: dict[str, Any] = {}
    for name, spec in read_recipe(path).items():
        if name not in searchable_names:
            raise build_unknown_name_error(f"hyperparameter in {path}:", name, searchable_names)
        if isinstance(spec, list) and spec:
            space[name] = [_parse_setting_value(name, choice, argv) for choice in spec]
        elif isinstance(spec, dict) and spec.keys() - {"log"} == {"low", "high"}:
            low = _parse_setting_value(name, spec["low"], argv)
            high = _parse_setting_value(name, spec["high"], argv)
            is_log_scale = bool(spec.get("log"))
            if type(low) not in (int, float) or not low < high or (is_log_scale and low <= 0):
                raise InputError(
                    f"{path}: {name} requires numeric bounds with low < high, and low > 0 for a log scale; "
                    f"got low={low!r}, high={high!r}"
                )
            space[name] = {"low": low, "high": high, "log": is_log_scale}
        else:
            raise InputError(
                f"{path}: {name} must be a list of choices or a mapping with keys low, high and optionally log, "
                f"got {spec!r}"
            )
    return space


def _parse_setting_value(name: str, value: Any, argv: Sequence[str]) -> Any:
    """Validates and converts `value` with the parser of the flag `--name`."""
    settings = parse_settings([*argv, *to_flags({name: value})])
    return (vars(settings.training) | settings.config)[name]


def _suggest_values(trial: Any, space: dict[str, Any]) -> dict[str, Any]:
    """Samples the hyperparameters of `trial`. Repeated calls for one trial return the same values."""
    values = {}
    for name, spec in space.items():
        if isinstance(spec, list):
            values[name] = trial.suggest_categorical(name, spec)
        elif isinstance(spec["low"], int):
            values[name] = trial.suggest_int(name, **spec)
        else:
            values[name] = trial.suggest_float(name, **spec)
    return values
