"""Loads a model's published metrics and ablations from the published.yaml in its package."""

from dataclasses import dataclass, field
from typing import Any

import yaml

from hf_msa.models.registry import MODELS, get_model_directory

PUBLISHED_RESULTS_FILE = "published.yaml"


@dataclass
class Ablation:
    """Describes one ablation. The field names are keys of published.yaml.

    Attributes:
        flags: The training flags that differ from those of the full model.
        needs: The minimum number of modalities that the ablation requires.
        published_mae: The published test MAE by benchmark name.
    """

    flags: dict[str, Any]
    needs: int = 1
    published_mae: dict[str, float] = field(default_factory=dict)


@dataclass
class PublishedResults:
    """Stores the contents of published.yaml.

    Attributes:
        published: The published test metrics by benchmark name.
        published_by: The source of the metrics, as labeled in comparison tables.
        variants: The ablations by name.
    """

    published: dict[str, dict[str, float]] = field(default_factory=dict)
    published_by: str = "published"
    variants: dict[str, Ablation] = field(default_factory=dict)


def load_published_results(model_name: str) -> PublishedResults:
    """Loads the published results of a model.

    Args:
        model_name: The name of the model.

    Returns:
        The results, which are empty for a custom model or a model without published.yaml.
    """
    directory = get_model_directory(MODELS[model_name]) if model_name in MODELS else None
    if directory is None or not (directory / PUBLISHED_RESULTS_FILE).exists():
        return PublishedResults()
    content = yaml.safe_load((directory / PUBLISHED_RESULTS_FILE).read_bytes())
    content["variants"] = {name: Ablation(**fields) for name, fields in content.get("variants", {}).items()}
    return PublishedResults(**content)
