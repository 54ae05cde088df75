"""Trains the runs of a comparison that differ only in their seed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path

import torch

from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_file
from hf_msa.core.serialization import RESULTS_FILE
from hf_msa.data.schema import Corpus
from hf_msa.distributed.local_workers import plan_workers, train_in_workers
from hf_msa.experiments.run_results import RunResult, read_run
from hf_msa.training.config.arguments import Settings
from hf_msa.training.config.parsing import parse_settings, to_flags
from hf_msa.training.data import load_training_corpus
from hf_msa.training.run import run_training

logger = logging.getLogger(__name__)


@dataclass
class RunGroup:
    """Describes the runs of one row, or of one fold of a row.

    Attributes:
        output_directory: The output directory of the comparison.
        name: The path of the runs within it, such as "full" or "full/fold-2".
        flags: The training flags, without a seed.
        corpus: The corpus of the runs, or None if it has not been loaded.
    """

    output_directory: Path
    name: str
    flags: Sequence[str]
    corpus: Corpus | None = None

    def get_directory(self, seed: int) -> Path:
        """Returns the directory of the run with `seed`."""
        return self.output_directory / self.name / f"seed-{seed}"

    def build_flags(self, seed: int) -> list[str]:
        """Adds the seed, the run directory, and a `run_name` that identifies the run in an experiment tracker."""
        run_name = f"{self._run_name_prefix}/{self.name}/seed-{seed}"
        return [*self.flags, *to_flags({"seed": seed, "output_dir": self.get_directory(seed), "run_name": run_name})]

    @cached_property
    def _run_name_prefix(self) -> str:
        return parse_settings(self.flags).training.run_name or self.output_directory.resolve().name


def load_test_corpus(settings: Settings) -> Corpus:
    """Loads a training corpus that has test labels.

    Args:
        settings: The settings of a run.

    Returns:
        The corpus.

    Raises:
        InputError: If the corpus is invalid, or has no labeled test clip.
    """
    corpus = load_training_corpus(settings)
    if "test" not in corpus.splits or all(label is None for label in corpus.splits["test"]["label"][:]):
        raise InputError(f"{corpus.info.name} has no test split with labels, which compare requires")
    return corpus


def train_seeds(group: RunGroup, seeds: Sequence[int]) -> list[RunResult]:
    """Trains a group. The first seed runs without workers, to measure the training time and plan the parallelism.

    Args:
        group: The runs. Its `corpus` is loaded if necessary.
        seeds: The seeds, in ascending order.

    Returns:
        The result of each seed.
    """
    pending_seeds = [seed for seed in seeds if not is_file(group.get_directory(seed) / RESULTS_FILE)]
    thread_count = torch.get_num_threads()
    worker_seeds_by_seed: dict[int, list[int]] = {}
    runs = []
    for seed in seeds:
        worker_seeds = worker_seeds_by_seed.get(seed, [])
        heading = f"\n{group.name}, seed {seed}"
        if worker_seeds:
            heading += f", in parallel with seed {' and '.join(map(str, worker_seeds))}"
        logger.info(heading)

        settings = parse_settings(group.build_flags(seed))
        corpus = group.corpus = group.corpus or load_test_corpus(settings)
        with train_in_workers(list(map(group.build_flags, worker_seeds)), corpus, thread_count):
            run_training(settings, corpus)
        runs.append(read_run(group.get_directory(seed)))

        parallel_runs, thread_count = plan_workers(settings, runs[0].results, len(seeds) - 1)
        # The RSS of this process estimates the memory of one run only after the process has trained a seed.
        if pending_seeds and seed == pending_seeds[0]:
            worker_seeds_by_seed = {batch[0]: list(batch[1:]) for batch in batched(pending_seeds[1:], parallel_runs)}
    return runs
