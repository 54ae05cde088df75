"""Benchmark of the wall time, peak memory and output size of `hf-msa prepare`. Linux only.

python benchmarks/prepare.py MOSI/unaligned_50.pkl   # existing files
python benchmarks/prepare.py --scales 1 10           # synthetic pickles, sized in multiples of MOSI
"""

import argparse
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import measure_command

MOSI_SPLIT_SIZES = {"train": 1284, "valid": 229, "test": 686}
MOSI_FEATURE_SHAPES = {"audio": (375, 5), "vision": (500, 20)}
LOAD_TIMING_SCRIPT = """
import sys, time
from hf_msa.data.loading import load_corpus
start = time.perf_counter()
load_corpus(sys.argv[1])
print(time.perf_counter() - start)
"""


def _write_synthetic_pickle(path: Path, scale: int, protocol: int) -> None:
    rng = np.random.default_rng(0)
    splits = {}
    for name, split_size in MOSI_SPLIT_SIZES.items():
        clip_count = split_size * scale
        split = {
            "id": [f"{name}{index // 24}$_${index}" for index in range(clip_count)],
            "raw_text": ["twelve words of synthetic text stand in for a clip of speech"] * clip_count,
            "text": np.zeros((clip_count, 50, 768), dtype=np.float32),
            "regression_labels": rng.uniform(-3, 3, clip_count),
        }
        for modality, (max_frames, feature_dim) in MOSI_FEATURE_SHAPES.items():
            features = np.zeros((clip_count, max_frames, feature_dim))
            lengths = rng.integers(10, 110, clip_count)
            for frames, length in zip(features, lengths, strict=True):
                frames[:length] = rng.normal(size=(length, feature_dim))
            split |= {modality: features, f"{modality}_lengths": lengths}
        splits[name] = split
    with path.open("wb") as file:
        pickle.dump(splits, file, protocol)


def _benchmark_source(source: Path) -> str:
    """Prepares and loads `source`, and returns the measurements as a Markdown table row."""
    with TemporaryDirectory() as directory:
        output_directory = Path(directory, "prepared")
        prepare_environment = _build_environment(Path(directory, "prepare-cache"))
        seconds, memory_gb = measure_command("prepare", source, output_directory, env=prepare_environment)
        load_command = [sys.executable, "-c", LOAD_TIMING_SCRIPT, output_directory]
        load_environment = _build_environment(Path(directory, "load-cache"))
        cold_load_seconds = float(subprocess.check_output(load_command, env=load_environment))
        warm_load_seconds = float(subprocess.check_output(load_command, env=load_environment))
        source_bytes = _get_size_bytes(source)
        output_bytes = _get_size_bytes(output_directory)
    cells = [
        source.name,
        f"{source_bytes / 1e9:.2f} GB",
        f"{seconds:.1f} s",
        f"{memory_gb:.2f} GB",
        f"{1.2 * source_bytes / 1e9 + 0.6:.2f} GB",
        f"{output_bytes / 1e6:.1f} MB ({source_bytes / output_bytes:.0f}x smaller)",
        f"{cold_load_seconds:.2f} s, {warm_load_seconds:.2f} s",
    ]
    return f"| {' | '.join(cells)} |"


def _build_environment(cache_directory: Path) -> dict[str, str]:
    return os.environ | {"HF_DATASETS_CACHE": str(cache_directory), "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}


def _get_size_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def main() -> None:
    """Prints a Markdown table with one row per source."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="*", type=Path)
    parser.add_argument("--scales", nargs="+", type=int, default=[])
    parser.add_argument("--protocol", type=int, default=4, help="pickle protocol of the synthetic files")
    args = parser.parse_args()
    if not args.sources and not args.scales:
        args.scales = [1]
    rows = [_benchmark_source(source) for source in args.sources]
    for scale in args.scales:
        with TemporaryDirectory() as directory:
            path = Path(directory, f"synthetic_{scale}x.pkl")
            # Write in a worker process, because the measured subprocess inherits the peak memory of this process.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(_write_synthetic_pickle, path, scale, args.protocol).result()
            rows.append(_benchmark_source(path))
    print("| Source | Size | Wall time | Peak memory | 1.2 x size + 0.6 GB | Output size | Load time: cold, warm |")
    print("|---" * 7 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
