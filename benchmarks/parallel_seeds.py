"""Benchmark of `hf-msa compare` with sequential and with parallel seeds.

python benchmarks/parallel_seeds.py --model qmf --data MOSI/Processed/aligned_50.pkl --seeds 1 2 3 4 5
"""

import subprocess
import sys
import time
from tempfile import TemporaryDirectory

# `patch` raises AttributeError if the constant does not exist, whereas an assignment would have no effect.
CLI_SCRIPT_TEMPLATE = """
from unittest.mock import patch
from hf_msa.cli import main
with patch("hf_msa.distributed.local_workers.MAX_PARALLEL_RUNS", {max_workers}):
    main()
"""


def _time_comparison(max_workers: int) -> float:
    script = CLI_SCRIPT_TEMPLATE.format(max_workers=max_workers)
    with TemporaryDirectory() as directory:
        command = [sys.executable, "-c", script, "compare", *sys.argv[1:], "--output_dir", directory]
        start = time.perf_counter()
        subprocess.run(command, stdout=sys.stderr, check=True)
        return time.perf_counter() - start


def main() -> None:
    """Prints both wall times and their ratio."""
    parallel_seconds = _time_comparison(max_workers=4)
    sequential_seconds = _time_comparison(max_workers=1)
    speedup = sequential_seconds / parallel_seconds
    print(f"Sequential {sequential_seconds:.0f} s, parallel {parallel_seconds:.0f} s: {speedup:.2f}x speedup")


if __name__ == "__main__":
    main()
