"""Generates a model card from the results of a training run."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData
from jinja2 import Environment, StrictUndefined

from hf_msa.common.features import FeatureSpec
from hf_msa.common.raw_inputs import WAVEFORM_KIND
from hf_msa.core import MSAModel
from hf_msa.core.serialization import PIPELINE_TAGS, USAGE_TEMPLATE
from hf_msa.reporting.escaping import escape_markdown

TEMPLATE_PATH = Path(__file__).with_name("model_card.md.jinja")


def build_model_card(results: Mapping[str, Any], model: MSAModel) -> str:
    """Renders the README.md of a trained checkpoint.

    Args:
        results: The contents of results.json.
        model: The trained model, which provides the task, calibration and citation.

    Returns:
        Markdown with a YAML metadata header.
    """
    data = results["data"]
    split_metrics = {split: results[split] for split in ("validation", "test") if split in results}
    title = f"{results['model'].upper()} on {data['name']}"
    metadata = ModelCardData(
        model_name=title,
        library_name="transformers",
        pipeline_tag=PIPELINE_TAGS.get(results["modalities"][0], "other"),
        language=results["languages"],
        license=results["recipe"].get("license"),
        base_model=results["base_model"],
        datasets=[data["hub_id"]] if data["hub_id"] else None,
        tags=["multimodal-sentiment", "sentiment-analysis", results["model"], "hf_msa"],
        eval_results=_build_eval_results(data, results["modalities"], split_metrics),
    )
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["escape_markdown"] = escape_markdown
    content = environment.from_string(TEMPLATE_PATH.read_text(encoding="utf-8")).render(
        results,
        metadata=metadata.to_yaml(),
        title=title,
        metrics=split_metrics,
        specs={modality: FeatureSpec(**spec) for modality, spec in results["features"].items()},
        recipe_yaml=yaml.safe_dump(results["recipe"], sort_keys=False),
        waveform_kind=WAVEFORM_KIND,
        usage=USAGE_TEMPLATE,
        calibrated=bool(model.config.calibration),
        citation=model.citation,
        task=model.task,
    )
    return str(ModelCard(content))


def _build_eval_results(
    data: Mapping[str, Any], modalities: list[str], split_metrics: Mapping[str, Mapping[str, float | None]]
) -> list[EvalResult]:
    dataset_slug = re.sub(r"[^\w.-]+", "-", data["name"], flags=re.ASCII).strip("-")
    return [
        EvalResult(
            task_type="multimodal-sentiment",
            dataset_type=data["hub_id"] or dataset_slug or "dataset",
            dataset_name=f"{data['name']} ({', '.join(modalities)})",
            dataset_split=split,
            metric_type=name,
            metric_value=round(value, 4),
        )
        for split, metrics in split_metrics.items()
        for name, value in metrics.items()
        if value is not None
    ]
