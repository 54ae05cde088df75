"""Benchmark of CPU contention: the wall time of one training process and of two concurrent ones.

python benchmarks/cpu_contention.py [flags of hf-msa train]
"""

import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from timing import CLI_COMMAND


def _time_concurrent_runs(process_count: int) -> float:
    with TemporaryDirectory() as directory:
        command = [*CLI_COMMAND, "train", *sys.argv[1:], "--output_dir"]
        start = time.perf_counter()
        processes = [
            subprocess.Popen([*command, f"{directory}/{index}"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            for index in range(process_count)
        ]
        exit_codes = [process.wait() for process in processes]
        if any(exit_codes):
            sys.exit(f"training failed with exit codes {exit_codes}; run `hf-msa train` directly to see the error")
        return time.perf_counter() - start


def main() -> None:
    """Prints both wall times and their ratio."""
    single_seconds = _time_concurrent_runs(1)
    concurrent_seconds = _time_concurrent_runs(2)
    slowdown = concurrent_seconds / single_seconds
    print(f"One process {single_seconds:.1f} s, two concurrent {concurrent_seconds:.1f} s: {slowdown:.2f}x slowdown")


if __name__ == "__main__":
    main()
