"""Defines the rows of a comparison: models, values of one setting, or controls and ablations of one model."""

import logging
from collections.abc import Sequence, Set
from dataclasses import dataclass

from hf_msa.common.errors import InputError, build_unknown_name_error
from hf_msa.data.schema import Corpus
from hf_msa.experiments.published_results import Ablation, load_published_results
from hf_msa.models.custom import find_model
from hf_msa.training.config.arguments import Settings
from hf_msa.training.config.parsing import get_flag_names, to_flags
from hf_msa.training.factory import fit_features

logger = logging.getLogger(__name__)

FULL_MODEL_ROW_NAME = "full"
CONTROL_ROW_NAMES = ("text-only", "shuffled")


@dataclass(frozen=True)
class ComparisonOptions:
    """Selects the rows and runs of a comparison. Each field is also a flag.

    Attributes:
        model: Model names or model files. Several models produce one row each.
        seeds: The distinct seeds to train each row with.
        variants: The names of the ablations to train. Empty selects all published ablations, and None selects none.
        controls: Items of `CONTROL_ROW_NAMES`, or "none". None selects all that apply.
        sweep: A setting name followed by its values, or empty for no sweep.
        missing_rates: The rates of the robustness table, or empty for no such table.
    """

    model: Sequence[str] = ()
    seeds: Sequence[int] = (1, 2, 3)
    variants: Sequence[str] | None = None
    controls: Sequence[str] | None = None
    sweep: Sequence[str] = ()
    missing_rates: Sequence[float] = ()

    def __post_init__(self) -> None:
        if len(set(self.seeds)) != len(self.seeds):
            raise InputError(
                f"--seeds must not contain duplicates, which understate the variance; got {list(self.seeds)}"
            )
        has_ablations = self.variants is not None or bool(set(self.controls or ()) - {"none"})
        if sum([len(self.model) > 1, has_ablations, bool(self.sweep)]) > 1:
            raise InputError(
                "multiple --model values, --variants or --controls, and --sweep are mutually exclusive; "
                f"got model={list(self.model)}, variants={self.variants}, sweep={list(self.sweep)}"
            )
        if self.missing_rates and self.sweep and self.sweep[0].replace("-", "_") == "missing_protocol":
            raise InputError("--missing_rates uses one protocol for all rows, so --sweep cannot vary missing_protocol")
        for name in self.controls or ():
            if name not in (*CONTROL_ROW_NAMES, "none"):
                raise InputError(f"--controls must be none, or any of {', '.join(CONTROL_ROW_NAMES)}; got {name!r}")


def build_rows(argv: Sequence[str], options: ComparisonOptions) -> dict[str, Sequence[str]]:
    """Builds the rows that do not depend on the data.

    Args:
        argv: The training flags common to all rows.
        options: The comparison options.

    Returns:
        The training flags by row name: one row per model, one per value of the sweep, or only `FULL_MODEL_ROW_NAME`.

    Raises:
        InputError: If a model or the sweep is invalid.
    """
    if len(options.model) > 1:
        return _build_model_rows(argv, options.model)
    if options.model:
        argv = [*argv, *to_flags({"model": options.model[0]})]
    return _build_sweep_rows(argv, options.sweep) if options.sweep else {FULL_MODEL_ROW_NAME: argv}


def _build_model_rows(argv: Sequence[str], models: Sequence[str]) -> dict[str, Sequence[str]]:
    """Returns the flags of each model's row. A model-specific flag is passed only to the models that define it."""
    model_classes = {model: find_model(model) for model in models}
    flag_names = {model: get_flag_names(model_class) for model, model_class in model_classes.items()}
    all_flag_names = set.union(*flag_names.values())
    flags_by_row: dict[str, Sequence[str]] = {}
    for model in models:
        row_name = model_classes[model].config_class.model_type
        if row_name in flags_by_row:
            raise InputError(f"--model contains the model_type {row_name!r} twice; each model_type must be unique")
        flags = remove_flags(argv, all_flag_names - flag_names[model])
        flags_by_row[row_name] = [*flags, *to_flags({"model": model})]
    return flags_by_row


def remove_flags(argv: Sequence[str], names: Set[str]) -> list[str]:
    """Removes flags with their values.

    Args:
        argv: Command-line arguments.
        names: The flag names, without leading dashes.

    Returns:
        The other arguments.
    """
    filtered_argv = []
    is_included = True
    for argument in argv:
        if argument.startswith("--"):
            name = argument[2:].partition("=")[0].replace("-", "_")
            is_included = names.isdisjoint({name, name.removeprefix("no_")})
        if is_included:
            filtered_argv.append(argument)
    return filtered_argv


def _build_sweep_rows(argv: Sequence[str], sweep: Sequence[str]) -> dict[str, Sequence[str]]:
    name, *values = sweep
    flags_by_row: dict[str, Sequence[str]] = {
        f"{name}-{value.replace('/', '-')}": [*argv, f"--{name}={value}"] for value in values
    }
    if len(values) < 2 or len(flags_by_row) < len(values) or name in ("seed", "output_dir"):
        raise InputError(
            "--sweep requires a setting other than seed or output_dir and at least 2 distinct values "
            f"(example: --sweep num_layers 1 2 3), got {' '.join(sweep)!r}"
        )
    return flags_by_row


def select_ablations(settings: Settings, corpus: Corpus, options: ComparisonOptions) -> dict[str, Ablation]:
    """Selects the rows that are compared with the full model.

    Args:
        settings: The settings of the full model.
        corpus: Its corpus.
        options: The comparison options.

    Returns:
        By row name, the controls if the model has text and another modality, and the requested ablations that apply.

    Raises:
        InputError: If the model has no ablation with a requested name.
    """
    requested_names = options.variants
    modalities, _ = fit_features(settings.run, corpus)
    available_ablations = load_published_results(settings.model_name).variants
    ablations = {}
    if "text" in modalities and modalities != ["text"]:
        # Config fields whose value is a modality must be set to "text", the only modality of the baseline.
        overrides = {name: "text" for name, value in settings.config.items() if value in modalities}
        controls = (Ablation({"modalities": ["text"]} | overrides), Ablation({"shuffle_features": True}))
        control_names = CONTROL_ROW_NAMES if options.controls is None else options.controls
        ablations = {name: row for name, row in zip(CONTROL_ROW_NAMES, controls, strict=True) if name in control_names}
    if requested_names is None:
        return ablations

    full_config = vars(settings.run) | settings.config
    for name in requested_names or available_ablations:
        if name not in available_ablations:
            raise build_unknown_name_error(
                f"variant (available: {', '.join(available_ablations) or 'none'}):", name, available_ablations
            )
        ablation = available_ablations[name]
        if ablation.needs > len(modalities):
            logger.warning(f"Skipping {name}: requires {ablation.needs} modalities, got {len(modalities)}")
        elif full_config | ablation.flags == full_config:
            logger.warning(f"Skipping {name}: its settings are identical to those of the full model")
        else:
            ablations[name] = ablation
    return ablations
