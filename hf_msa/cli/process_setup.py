"""Process-wide setup for the training commands. The Python API does not modify its caller's process."""

import os

import psutil


def use_all_cores() -> None:
    """Unsets the OMP_NUM_THREADS=1 that `accelerate launch` sets by default for a single process.

    A value that the user set is preserved. Must be called before torch is imported.
    """
    is_single_process_launch = "ACCELERATE_MIXED_PRECISION" in os.environ and "WORLD_SIZE" not in os.environ
    if not is_single_process_launch or os.environ.get("OMP_NUM_THREADS") != "1":
        return
    launcher = psutil.Process(os.getppid())
    launcher_command = " ".join(launcher.cmdline()).replace("-", "_")
    if "OMP_NUM_THREADS" not in launcher.environ() and "__num_cpu_threads" not in launcher_command:
        del os.environ["OMP_NUM_THREADS"]
