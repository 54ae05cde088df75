"""Applies user overrides of the dataset name, feature types and label range."""

import math
from dataclasses import replace

from hf_msa.common.errors import InputError
from hf_msa.data.labels.scales import is_within_range
from hf_msa.data.options import SourceOptions
from hf_msa.data.parsing import format_examples
from hf_msa.data.schema import CorpusInfo

METADATA_OPTIONS = ("dataset_name", "audio_kind", "vision_kind", "label_range")


def apply_overrides(info: CorpusInfo, options: SourceOptions) -> CorpusInfo:
    """Applies the `METADATA_OPTIONS` that are set in `options`.

    Args:
        info: The dataset metadata.
        options: The user's options.

    Returns:
        The updated copy of `info`.

    Raises:
        InputError: If `options.label_range` is invalid, or the labels are not regression labels.
    """
    if options.label_range:
        low, high = options.label_range[0], options.label_range[1]
        if not -math.inf < low < high < math.inf:
            raise InputError(f"--label_range must be two finite numbers with LOW < HIGH, got {low} {high}")
        if info.task != "regression":
            raise InputError(
                f"--label_range requires regression labels, but the labels are {format_examples(info.label_names)}"
            )
    features = dict(info.features)
    for modality, spec in info.features.items():
        if feature_type := getattr(options, f"{modality}_kind", None):
            features[modality] = replace(spec, kind=feature_type.strip().lower())
    if info.label_range and options.label_range:
        info = replace(info, label_range=options.label_range, scale="stated")
    return replace(info, name=options.dataset_name or info.name, features=features)


def check_label(label: float | list[float] | None, options: SourceOptions) -> None:
    """Validates a regression label against `options.label_range`, if that is set.

    Args:
        label: The label, a list of targets, or None for an unlabeled clip.
        options: The user's options.

    Raises:
        InputError: If `label` is out of range.
    """
    if not options.label_range or label is None:
        return
    low, high = options.label_range
    for value in label if isinstance(label, list) else [label]:
        if not is_within_range([value], options.label_range):
            raise InputError(f"the label {value:g} is outside --label_range {low:g} {high:g}")
