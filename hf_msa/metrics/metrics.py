"""The `evaluate` module that `hf_msa.load_metric` loads."""

from collections.abc import Callable, Sequence
from typing import Any

import datasets
import evaluate

from .functional import (
    Metrics,
    compute_classification_metrics,
    compute_multi_label_metrics,
    compute_multi_target_metrics,
    compute_sentiment_metrics,
    compute_sims_metrics,
)

METRIC_FUNCTIONS: dict[str, Callable[..., Metrics]] = {
    "regression": compute_sentiment_metrics,
    "multi-target": compute_multi_target_metrics,
    "sims": compute_sims_metrics,
    "classes": compute_classification_metrics,
    "multi-label": compute_multi_label_metrics,
}
_INPUTS_DESCRIPTION = """
Args:
    predictions: For each clip, a score (regression, sims), a class index or per-class scores (classes), or
        one value per label (multi-label probabilities, multi-target scores). NaN raises ValueError.
    references: The label of each clip.
    label_range: For regression, the minimum and maximum label. Defaults to (-3, 3).
Returns:
    regression: mae, corr, acc7, acc5, acc2_has0, f1_has0, acc2_non0 and f1_non0, with accuracies as fractions.
    multi-target: mae, corr and ccc, as means over the targets.
    sims: mae, corr, acc2, acc3, acc5 and f1.
    classes: accuracy, unweighted_accuracy, f1_weighted and f1_macro.
    multi-label: weighted_accuracy, f1_weighted and f1_positive, as means over the labels that have both
        positive and negative references.
    An undefined metric is None.
"""


class MultimodalSentiment(evaluate.Metric):
    """Computes the metrics that `config_name`, a key of `METRIC_FUNCTIONS`, selects. The default is regression."""

    def _info(self) -> evaluate.MetricInfo:
        if self.config_name not in (*METRIC_FUNCTIONS, "default"):
            raise ValueError(f"config_name must be one of {', '.join(METRIC_FUNCTIONS)}, got {self.config_name!r}")
        scalar = datasets.Value("float64")
        vector = datasets.List(datasets.Value("float64"))
        return evaluate.MetricInfo(
            description="The metrics reported on CMU-MOSI, CMU-MOSEI, CH-SIMS and MELD.",
            citation="",
            inputs_description=_INPUTS_DESCRIPTION,
            features=[
                datasets.Features({"predictions": predictions, "references": references})
                for predictions in (scalar, vector)
                for references in (scalar, vector)
            ],
        )

    def _compute(self, predictions: Sequence[Any], references: Sequence[Any], **options: Any) -> Metrics:
        metric_function = METRIC_FUNCTIONS.get(self.config_name, compute_sentiment_metrics)
        return metric_function(predictions, references, **options)
