"""Trains several seeds of a small model in parallel subprocesses, since one such run is bound by Python overhead."""

import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, NamedTuple

import psutil
import torch

from hf_msa.data.schema import Corpus
from hf_msa.training.config.arguments import Settings

MAX_PARALLEL_RUNS = 4
MAX_PARALLEL_MODEL_PARAMETERS = 30_000_000  # A single run of a larger model already saturates the CPU cores.
MIN_PARALLEL_TRAINING_SECONDS = 15  # Shorter runs do not amortize the startup time of a subprocess.
CGROUP_MEMORY_LIMIT_FILES = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
# -P excludes the working directory from sys.path.
WORKER_COMMAND = [sys.executable, "-P", "-m", "hf_msa.cli.seed_worker"]


class WorkerPlan(NamedTuple):
    """Specifies how to parallelize training runs.

    Attributes:
        parallel_runs: The number of concurrent runs, including the one in the current process.
        threads_per_run: The number of torch threads of each run.
    """

    parallel_runs: int
    threads_per_run: int


def plan_workers(settings: Settings, results: dict[str, Any], run_count: int) -> WorkerPlan:
    """Chooses the number of concurrent runs and their thread count.

    The thread count affects floating-point rounding and therefore the weights, so it must not depend on measured
    time or memory.

    Args:
        settings: The settings of the runs.
        results: The contents of results.json of an equivalent run that did not run in parallel with others.
        run_count: The number of additional runs.

    Returns:
        The plan. Large models and GPU runs are not parallelized.
    """
    core_count = torch.get_num_threads()
    has_no_trainable_encoder = settings.config["freeze_text_encoder"] and not settings.raw_modalities
    is_small_model = results["parameters"] < MAX_PARALLEL_MODEL_PARAMETERS or has_no_trainable_encoder
    if not is_small_model or settings.training.device.type != "cpu":
        return WorkerPlan(1, core_count)

    max_parallel_runs = max(1, min(MAX_PARALLEL_RUNS, core_count, run_count))
    threads_per_run = core_count // max_parallel_runs
    if results.get("training_seconds", MIN_PARALLEL_TRAINING_SECONDS) < MIN_PARALLEL_TRAINING_SECONDS:
        return WorkerPlan(1, threads_per_run)

    rss_bytes = psutil.Process().memory_info().rss
    max_workers_in_memory = max(0, _get_available_memory_bytes(rss_bytes)) // (2 * rss_bytes)
    return WorkerPlan(min(max_parallel_runs, 1 + max_workers_in_memory), threads_per_run)


@contextmanager
def train_in_workers(flags_per_run: Sequence[Sequence[str]], corpus: Corpus, thread_count: int) -> Iterator[None]:
    """Starts one training subprocess per run, and waits for all of them when the context exits normally.

    The output of the workers is discarded. A failed run remains unfinished, so that the caller can resume it in the
    current process and get the error. An exception in the context terminates the workers.

    Args:
        flags_per_run: The training flags of each run.
        corpus: The corpus that all runs train on.
        thread_count: The number of torch threads of each worker, and of the current process inside the context.
    """
    with ExitStack() as stack:
        if thread_count != torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(thread_count)
        processes = []
        for flags in flags_per_run:
            process: Any = subprocess.Popen(WORKER_COMMAND, bufsize=0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL)
            # Popen.__exit__ closes stdin, and the worker terminates on EOF.
            processes.append(stack.enter_context(process))
            with suppress(BrokenPipeError):
                pickle.dump(pickle.dumps((flags, corpus, thread_count)), process.stdin)
        yield
        for process in processes:
            process.wait()


def _get_available_memory_bytes(rss_bytes: int) -> int:
    """Returns the available memory, capped by the cgroup limit, which psutil does not account for."""
    available_bytes: int = psutil.virtual_memory().available
    for limit_file in CGROUP_MEMORY_LIMIT_FILES:
        with suppress(OSError, ValueError):  # The file may not exist, or contain "max" if there is no limit.
            available_bytes = min(available_bytes, int(limit_file.read_text()) - rss_bytes)
    return available_bytes
