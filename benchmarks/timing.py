"""Wall time and peak memory measurement of `hf-msa` subprocesses. Linux only."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

CLI_COMMAND = [sys.executable, "-c", "from hf_msa.cli import main; main()"]


class ResourceUsage(NamedTuple):
    """Resource usage of one process.

    Attributes:
        seconds: Wall time from process start to exit.
        peak_memory_gb: Peak resident set size.
    """

    seconds: float
    peak_memory_gb: float


def measure_command(
    *arguments: object,
    env: dict[str, str] | None = None,
    expect_failure: bool = False,
    program: Sequence[str] = CLI_COMMAND,
) -> ResourceUsage:
    """Runs `hf-msa` in a subprocess, and exits if the exit status is unexpected.

    Args:
        *arguments: Command name and arguments, each converted with `str`.
        env: Environment of the subprocess. None inherits the current one.
        expect_failure: Whether a nonzero exit status is expected.
        program: A command to run instead of `hf-msa`.

    Returns:
        The resource usage of the subprocess.
    """
    start = time.perf_counter()
    process = subprocess.Popen([*program, *map(str, arguments)], env=env, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if bool(status) != expect_failure:
        sys.exit(f"the command with the argument {arguments[0]} exited with unexpected wait status {status}")
    return ResourceUsage(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def format_median_and_range(values: Sequence[float], unit: str = "", digits: int = 1) -> str:
    """Formats repeated measurements.

    Args:
        values: One measurement per repetition.
        unit: Suffix of the median.
        digits: Number of decimal places.

    Returns:
        A string such as "2.0x (1.8 to 2.3)".
    """
    return f"{median(values):,.{digits}f}{unit} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"
