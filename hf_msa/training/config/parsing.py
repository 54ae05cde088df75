"""Parses the settings of a run. Flags override the recipe, which overrides the config of the initial checkpoint."""

import argparse
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, fields, make_dataclass
from pathlib import Path
from typing import Any, NoReturn

from huggingface_hub.errors import StrictDataclassError
from transformers import HfArgumentParser

from hf_msa.checkpoints.loading import load_config, load_config_dict, load_model_class, load_processor, resolve_revision
from hf_msa.common.devices import resolve_device
from hf_msa.common.errors import InputError, build_unknown_name_error
from hf_msa.core import MSAModel
from hf_msa.core.licenses import check_license
from hf_msa.data.options import ENCODER_OPTIONS, MEDIA_MODEL_OPTIONS, SourceOptions, add_source_arguments
from hf_msa.data.source_uri import SAMPLE_DATASET_NAME
from hf_msa.models import DEFAULT_MODEL
from hf_msa.models.custom import find_model, is_model_file
from hf_msa.training.config.arguments import MSATrainingArguments, RunArguments, Settings
from hf_msa.training.config.recipe_files import is_recipe_file, load_built_in_recipe, read_recipe

PATH_FLAGS = (
    "model",
    "data",
    "test_data",
    "text_encoder",
    "word_vectors",
    "init_from",
    "label_table",
    *MEDIA_MODEL_OPTIONS,
)
# Flags with these prefixes do not affect the results, so recipe.yaml omits them. "hub_" also excludes the Hub token.
_UNSAVED_FLAG_PREFIXES = (
    "recipe",
    "output_dir",
    "push_to_hub",
    "hub_",
    "log",
    "report_to",
    "run_name",
    "disable_tqdm",
    "device",
    "trust_remote_code",  # a recipe must never enable code execution
)
# recipe.yaml includes these flags even if they have their default values.
_ALWAYS_SAVED_FLAGS = (
    "data",
    "text_encoder",
    "seed",
    "num_train_epochs",
    "per_device_train_batch_size",
    "learning_rate",
    "encoder_learning_rate",
    "warmup_steps",
    "weight_decay",
    "early_stopping_patience",
)
_PREPARSED_BOOLEAN_FLAGS = (
    "trust_remote_code",
    *(f"{action}_{modality}_encoder" for action in ("finetune", "freeze") for modality in ENCODER_OPTIONS),
)
# These flags determine the model class and the recipe, so they are parsed before the full parser is built.
_PREPARSED_FLAGS = (
    "model",
    "data",
    "recipe",
    "init_from",
    "text_encoder",
    "word_vectors",
    "audio_encoder",
    "audio_depth",
    "audio_rate",
    "vision_encoder",
    "revision",
    *_PREPARSED_BOOLEAN_FLAGS,
)
_TRUTHY_STRINGS = ("true", "t", "yes", "y", "1")


class _RaisingArgumentParser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def get_flag_names(model_class: type[MSAModel]) -> set[str]:
    """Returns the names of all training flags that a model accepts.

    Args:
        model_class: The model, whose config defines the model-specific flags.

    Returns:
        The flag names, without leading dashes.
    """
    groups = (RunArguments, SourceOptions, _build_config_dataclass(model_class.config_class), MSATrainingArguments)
    return {entry.name for group in groups for entry in fields(group) if entry.init}


def parse_settings(argv: Sequence[str], command: str = "train") -> Settings:
    """Parses command-line flags, and merges them with the recipe and the config of the initial checkpoint.

    Args:
        argv: The arguments after the command name.
        command: The command name, used in the usage message and in the default `output_dir`.

    Returns:
        The validated settings.

    Raises:
        InputError: If a flag or a recipe key is unknown or has an invalid value.
    """
    model_name_or_path, model_class, preset = _resolve_preset(argv)
    config_class = model_class.config_class
    model_type = config_class.model_type
    config_dataclass = _build_config_dataclass(config_class)
    reserved_names = {
        entry.name for group in (RunArguments, SourceOptions, MSATrainingArguments) for entry in fields(group)
    }
    if conflicts := reserved_names & {entry.name for entry in fields(config_dataclass)}:
        raise InputError(
            f"{config_class.__name__} field {min(conflicts)!r} has the name of a training flag; rename the field"
        )
    parser = _RaisingArgumentParser(
        [RunArguments, config_dataclass, MSATrainingArguments], prog=f"hf-msa {command}", allow_abbrev=False
    )
    parser.suggest_on_error = True
    add_source_arguments(parser)
    defaults = vars(parser.parse_args([]))

    if "trust_remote_code" in preset:
        raise InputError("a recipe cannot set trust_remote_code; pass --trust_remote_code on the command line")
    if unknown_keys := preset.keys() - defaults.keys():
        raise build_unknown_name_error(f"setting for {model_type} in the recipe:", min(unknown_keys), defaults)
    parsed, unknown_flags = parser.parse_known_args([*to_flags(preset), *argv])
    if unknown_flags:
        flag = unknown_flags[0].partition("=")[0]
        raise build_unknown_name_error(f"flag for {model_type}:", flag, (f"--{name}" for name in defaults))

    values = vars(parsed) | {"model": model_name_or_path}
    if not values["output_dir"]:
        suffix = "" if command == "train" else f"-{command}"
        values["output_dir"] = f"out/{model_type}-{Path(values['data'][0]).stem}{suffix}"
    if values["device"]:
        device_index = resolve_device(values["device"]).index
        if device_index:
            raise InputError(
                f"--device {values['device']}: training uses the first visible GPU; "
                f"set CUDA_VISIBLE_DEVICES={device_index} instead"
            )
        if values["device"].lower() == "cpu":
            values["use_cpu"] = True
    config = _select_fields(values, config_dataclass)
    run = RunArguments(**_select_fields(values, RunArguments))
    check_license(run.license)
    try:
        config_class(**config)  # validates the values
        training = MSATrainingArguments(**_select_fields(values, MSATrainingArguments))
    except (StrictDataclassError, ValueError) as error:
        raise InputError(" ".join(str(error).split())) from error

    recipe = _build_recipe(values, defaults, always_saved={*config, *_ALWAYS_SAVED_FLAGS})
    if len(recipe["data"]) == 1:
        recipe["data"] = recipe["data"][0]
    if not model_class.word_level:
        recipe.pop("align", None)  # a corpus recipe can set `align`, which only word-level models use
    if values["init_from"]:
        del recipe["text_encoder"]
        if load_processor(run.pretrained_source).context_utterances:
            # Save the values even if they are the defaults. Otherwise a rerun would inherit the checkpoint's values.
            recipe |= {name: values[name] for name in ("context_utterances", "context_speakers")}
    source = SourceOptions.from_arguments(parsed)
    recipe = json.loads(json.dumps(recipe))  # converts tuples and enums to JSON types
    return Settings(run, source, model_class, config, training, recipe, defaults)


def parse_single_process_settings(argv: Sequence[str], command: str) -> Settings:
    """Parses the settings of a command that trains multiple runs, such as `compare` or `search`.

    Args:
        argv: The training flags.
        command: The command name.

    Returns:
        The validated settings.

    Raises:
        InputError: If the flags are invalid, if they include `--push_to_hub`, or if the command runs under DDP.
    """
    settings = parse_settings(argv, command)
    if settings.training.world_size > 1 or settings.training.push_to_hub:
        raise InputError(
            f"{command} supports neither DDP nor --push_to_hub; run it in one process, "
            "then upload the selected run with `hf-msa push`"
        )
    return settings


def to_flags(recipe: dict[str, Any]) -> Iterable[str]:
    """Converts a recipe to command-line arguments, so that one parser validates both recipes and flags.

    Args:
        recipe: Flag values by name. None values are skipped, and dicts are encoded as JSON.

    Yields:
        The command-line arguments.
    """
    for name, value in recipe.items():
        if isinstance(value, list | tuple):
            yield f"--{name}"
            yield from map(str, value)
        elif isinstance(value, dict):
            yield f"--{name}={json.dumps(value)}"
        elif value is not None:
            yield f"--{name}={value}"


def _preparse_flags(argv: Sequence[str]) -> dict[str, str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in _PREPARSED_FLAGS:
        spellings = {f"--{name}", f"--{name.replace('_', '-')}"}
        parser.add_argument(
            *spellings, dest=name, nargs="?", const="true" if name in _PREPARSED_BOOLEAN_FLAGS else None
        )
    parsed, _ = parser.parse_known_args(argv)
    return {name: value for name, value in vars(parsed).items() if value}


def _resolve_preset(argv: Sequence[str]) -> tuple[str, type[MSAModel], dict[str, Any]]:
    """Returns the model's name or path, its class, and the flag values from the recipe and the initial checkpoint."""
    flags = _preparse_flags(argv)
    uses_sample_data = flags.get("data", SAMPLE_DATASET_NAME) == SAMPLE_DATASET_NAME
    recipe_name = flags.get("recipe", SAMPLE_DATASET_NAME if uses_sample_data else "mosi")
    custom_recipe = read_recipe(recipe_name) if is_recipe_file(recipe_name) else None
    explicit_values = (custom_recipe or {}) | flags

    enabled_flags = {name for name in _PREPARSED_BOOLEAN_FLAGS if flags.get(name, "").lower() in _TRUTHY_STRINGS}
    finetuned_modalities = [name for name in ENCODER_OPTIONS if f"finetune_{name}_encoder" in enabled_flags]
    for modality in finetuned_modalities:
        if f"freeze_{modality}_encoder" in enabled_flags:
            raise InputError(f"--finetune_{modality}_encoder and --freeze_{modality}_encoder are mutually exclusive")

    model = str(explicit_values.get("model") or "")
    checkpoint = str(explicit_values.get("init_from") or "")
    if checkpoint:
        revision = explicit_values.get("revision")
        checkpoint = resolve_revision(checkpoint, revision and str(revision))
    if is_model_file(model) and "model" not in flags:
        raise InputError(f"a recipe cannot execute a model file; if you trust {model}, also pass it as --model")
    if checkpoint and model in ("", load_config_dict(checkpoint)["model_type"]):
        model_class = load_model_class(checkpoint, "trust_remote_code" in enabled_flags)
    else:
        model_class = find_model(model or DEFAULT_MODEL)
    model_type = model_class.config_class.model_type
    if checkpoint:
        checkpoint_type = load_config_dict(checkpoint)["model_type"]
        if checkpoint_type != model_type:
            raise InputError(f"{checkpoint} is a {checkpoint_type} checkpoint, but --model is {model_type}")

    recipe = load_built_in_recipe(recipe_name, model_class) if custom_recipe is None else custom_recipe
    inherited_values = {}
    if checkpoint:
        if conflicts := {"text_encoder", "word_vectors"} & explicit_values.keys():
            raise InputError(f"--init_from loads the text weights from the checkpoint; remove --{min(conflicts)}")
        inherited_values = _load_inherited_values(checkpoint, model_class, recipe)
        for modality, names in ENCODER_OPTIONS.items():
            if inherited_values.get(f"finetune_{modality}_encoder"):
                if conflicts := set(names) & explicit_values.keys():
                    raise InputError(
                        f"--init_from loads the {modality} encoder from the checkpoint; remove --{min(conflicts)}"
                    )
                recipe = {name: value for name, value in recipe.items() if name not in names}
    # The checkpoint's values override a built-in recipe, which sets the schedule but must not change layer shapes.
    preset = recipe | inherited_values if custom_recipe is None else inherited_values | recipe
    preset |= {f"freeze_{modality}_encoder": False for modality in finetuned_modalities}
    return model if is_model_file(model) else model_type, model_class, preset


def _load_inherited_values(checkpoint: str, model_class: type[MSAModel], recipe: dict[str, Any]) -> dict[str, Any]:
    """Returns the flag values that a fine-tuning run inherits from `checkpoint`."""
    config = load_config(checkpoint, model_class)
    processor = load_processor(checkpoint)
    values = {entry.name: getattr(config, entry.name) for entry in fields(config) if entry.metadata.get("inherited")}
    values["context_utterances"] = recipe.get("context_utterances", processor.context_utterances)
    values["context_speakers"] = recipe.get("context_speakers", processor.context_speakers)
    if processor.align == "uniform":
        values["align"] = "uniform"
    for modality in ENCODER_OPTIONS.keys() - processor.raw_modalities:  # The recipe configures a new encoder.
        for name in (f"freeze_{modality}_encoder", f"frozen_{modality}_layers", f"{modality}_pooling_layer"):
            values.pop(name, None)
    for modality in processor.raw_modalities:
        values[f"finetune_{modality}_encoder"] = True
        values["max_seconds"] = processor.features[modality]["max_seconds"]
    return values


def _build_config_dataclass(config_class: type) -> type:
    """Returns a dataclass of the user-settable fields of `config_class`, with types that `HfArgumentParser` accepts."""
    definitions = []
    for entry in fields(config_class):
        if "help" not in entry.metadata:
            continue
        field_type = float if entry.type == float | int else entry.type
        definition = field(
            default=entry.default, default_factory=entry.default_factory, metadata={"help": entry.metadata["help"]}
        )
        definitions.append((entry.name, field_type, definition))
    return make_dataclass("ModelSettings", definitions)


def _build_recipe(values: dict[str, Any], defaults: dict[str, Any], always_saved: set[str]) -> dict[str, Any]:
    """Returns the entries of `values` that differ from `defaults` or are listed in `always_saved`."""
    recipe = {}
    for name, value in values.items():
        if name.startswith(_UNSAVED_FLAG_PREFIXES):
            continue
        if name in always_saved or value != defaults[name]:
            is_path = is_model_file(value) if name == "model" else name in PATH_FLAGS
            recipe[name] = _to_absolute_path(value) if is_path else value
    return recipe


def _select_fields(values: Mapping[str, Any], dataclass: type) -> dict[str, Any]:
    return {entry.name: values[entry.name] for entry in fields(dataclass) if entry.init}


def _to_absolute_path(value: Any) -> Any:
    """Resolves `value` if it is an existing path, so that the recipe is independent of the working directory."""
    if isinstance(value, list):
        return list(map(_to_absolute_path, value))
    path = Path(value).expanduser()
    return str(path.resolve()) if value != SAMPLE_DATASET_NAME and path.exists() else value
