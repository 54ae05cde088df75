"""Measures the test metrics of a comparison's runs at several missing rates."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.common.atomic_io import write_text_atomically
from hf_msa.common.paths import is_file
from hf_msa.data.options import ENCODER_OPTIONS
from hf_msa.evaluation.robustness import evaluate_robustness
from hf_msa.experiments.rows import remove_flags
from hf_msa.experiments.run_groups import RunGroup, train_seeds
from hf_msa.experiments.run_results import RunsByRow, build_caption
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.metrics.functional import Metrics
from hf_msa.reporting.robustness import Curve, average_metrics, write_robustness
from hf_msa.training.config.parsing import parse_settings, to_flags

logger = logging.getLogger(__name__)

FINE_TUNING_RECIPE_FILE = "fine-tuning-recipe.yaml"
PROTOCOL_CAPTIONS = {
    "erasure": "One checkpoint, trained with random erasure of tokens and frames, is tested at every rate.",
    "modalities": "Entire modalities are missing. Each rate has a checkpoint that was fine-tuned at that rate.",
}


def measure_curves(
    groups: Sequence[RunGroup], seeds: Sequence[int], protocol: str, rates: Sequence[float]
) -> list[Curve]:
    """Evaluates the finished runs of a row. The "modalities" protocol first fine-tunes each run at each rate.

    Args:
        groups: The folds of the row.
        seeds: The seeds, each of which also selects the test masks.
        protocol: An item of `MISSING_PROTOCOLS`.
        rates: The missing rates.

    Returns:
        The curve of each seed, averaged over the folds.
    """
    return [
        {
            f"{rate:g}": average_metrics([_measure_rate(group, seed, protocol, rate) for group in groups])
            for rate in sorted(set(rates))
        }
        for seed in seeds
    ]


def write_robustness_table(
    output_directory: Path,
    runs_by_row: RunsByRow,
    curves_by_row: Mapping[str, Sequence[Curve]],
    protocol: str,
    metric: str,
) -> None:
    """Writes and logs the robustness table.

    Args:
        output_directory: The directory for the files.
        runs_by_row: The runs that the caption describes.
        curves_by_row: The result of `measure_curves` for each row.
        protocol: An item of `MISSING_PROTOCOLS`.
        metric: The metric of the table and the plot.
    """
    description = f"{build_caption(runs_by_row)} {PROTOCOL_CAPTIONS[protocol]}"
    logger.info(f"\n{write_robustness(output_directory, description, curves_by_row, metric)}")
    logger.info(f"Wrote robustness.md, robustness.csv, robustness.tex and robustness.png to {output_directory}.")


def _measure_rate(group: RunGroup, seed: int, protocol: str, rate: float) -> Metrics:
    """Returns the test metrics at one rate, which are cached in the run directory."""
    if protocol == "modalities" and rate:
        group = _fine_tune_run(group, seed, rate)
    directory = group.get_directory(seed)
    path = directory / "missing_rates" / f"{protocol}-{rate:g}.json"
    if not is_file(path):
        assert group.corpus
        settings = parse_settings(group.flags)
        model, processor = load_checkpoint(str(directory), settings.model_class)
        pipeline = MSAPipeline(model, processor=processor, device=settings.training.device)
        results = evaluate_robustness(pipeline, group.corpus.splits["test"], protocol, [rate], seed)
        write_text_atomically(path, json.dumps(results["missing_rates"][f"{rate:g}"]))
    return json.loads(path.read_bytes())


def _fine_tune_run(group: RunGroup, seed: int, rate: float) -> RunGroup:
    """Trains at a missing rate from the complete-data run with the same seed."""
    settings = parse_settings(group.flags)
    # The checkpoint provides the encoders, so neither the flags nor the recipe may name them.
    encoder_flags = {"text_encoder", "word_vectors", "revision"}
    encoder_flags.update(*(ENCODER_OPTIONS[modality] for modality in settings.raw_modalities))
    recipe_path = group.output_directory / group.name / FINE_TUNING_RECIPE_FILE
    recipe = {name: value for name, value in settings.recipe.items() if name not in encoder_flags}
    write_text_atomically(recipe_path, yaml.safe_dump(recipe, sort_keys=False))
    flags = [*remove_flags(group.flags, encoder_flags), f"--recipe={recipe_path}"]
    overrides = {"missing_protocol": "modalities", "missing_rate": rate, "init_from": group.get_directory(seed)}
    # The checkpoint's code is trusted, because this comparison wrote it.
    flags += to_flags(overrides | {"trust_remote_code": True})
    rate_group = RunGroup(group.output_directory, f"{group.name}/rate-{rate:g}", flags, group.corpus)
    train_seeds(rate_group, [seed])
    return rate_group
