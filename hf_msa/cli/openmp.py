"""OpenMP tuning for cgroup CPU quotas and for CPU contention with other processes."""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import psutil
import torch

CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
POLL_INTERVAL_SECONDS = 0.25
# Contention starts when other processes use this many cores more than the OpenMP threads leave idle.
CONTENTION_THRESHOLD_CORES = 0.3
IDLE_TEAM_THREAD_NAME = "idle-openmp-team"
_PARALLEL_TENSOR_SIZE = 1 << 17  # Element count at which torch runs an elementwise operation on multiple threads.


def get_cpu_quota(cgroup_directory: Path = CGROUP_DIRECTORY) -> int | None:
    """Returns the CPU quota of the container. torch ignores the quota and counts the cores of the host.

    Args:
        cgroup_directory: Mount point of the cgroup v1 or v2 file system.

    Returns:
        The quota in cores, rounded up, or None if there is no quota.
    """
    for file_names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # An unlimited cgroup v2 quota is "max", which raises ValueError.
            content = " ".join((cgroup_directory / name).read_text() for name in file_names)
            quota, period = map(int, content.split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


@contextmanager
def adapt_openmp_to_load() -> Iterator[None]:
    """Caps the thread count at the CPU quota, and limits OpenMP spin-waiting during CPU contention.

    Spin-waiting is fast on idle cores, but ten times slower under contention. The thread count is constant inside
    the context, so results do not depend on the load. OpenMP environment variables take precedence.
    """
    if not os.environ.keys() & {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}:
        quota = get_cpu_quota()
        if quota and quota < torch.get_num_threads():
            torch.set_num_threads(quota)
    has_wait_policy = bool(os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"})
    if sys.platform != "linux" or has_wait_policy or torch.get_num_threads() == 1:
        yield
        return
    stop_event = Event()
    monitor = Thread(target=_monitor_contention, args=(torch.get_num_threads(), stop_event), daemon=True)
    monitor.start()
    try:
        yield
    finally:
        stop_event.set()
        monitor.join()


def _monitor_contention(thread_count: int, stop_event: Event) -> None:
    cores = os.sched_getaffinity(0)
    max_external_load = max(0, len(cores) - thread_count) + CONTENTION_THRESHOLD_CORES
    was_contended = False
    previous_time = time.monotonic()
    previous_cpu_seconds = _get_external_cpu_seconds(cores)
    with ExitStack() as stack:
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            current_time = time.monotonic()
            cpu_seconds = _get_external_cpu_seconds(cores)
            external_load = (cpu_seconds - previous_cpu_seconds) / (current_time - previous_time)
            is_contended = external_load > max_external_load
            if is_contended and not was_contended:
                stack.enter_context(_limit_spin_waiting(thread_count, len(cores)))
            elif not is_contended:
                stack.close()
            was_contended = is_contended
            previous_time = current_time
            previous_cpu_seconds = cpu_seconds


def _get_external_cpu_seconds(cores: set[int]) -> float:
    """Returns the cumulative CPU time that other processes have used on `cores`."""
    core_times = psutil.cpu_times(percpu=True)
    if max(cores) < len(core_times):  # A container can renumber the cores; all of them are summed in that case.
        core_times = [core_times[core] for core in cores]
    return sum(times.user + times.nice + times.system for times in core_times) - time.process_time()


@contextmanager
def _limit_spin_waiting(thread_count: int, core_count: int) -> Iterator[None]:
    """Oversubscribes the cores with idle OpenMP thread teams for the duration of the context.

    libgomp reads its wait policy only at startup, but lowers its spin count while it has more threads than cores.
    """
    stop_event = Event()

    def run_idle_team() -> None:
        torch.zeros(_PARALLEL_TENSOR_SIZE).add_(1)  # The first parallel operation of a thread creates its team.
        stop_event.wait()

    team_count = math.ceil(max(1, core_count + 1 - thread_count) / (thread_count - 1))
    for _ in range(team_count):
        Thread(target=run_idle_team, name=IDLE_TEAM_THREAD_NAME, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
