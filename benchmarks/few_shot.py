"""Benchmark of few-shot fine-tuning on 200 labeled clips, from a sentiment classifier and from its base encoder.

python benchmarks/few_shot.py MOSI/label.csv

Each seed samples a different subset of the clips.
"""

import csv
import json
import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory

from timing import measure_command

SPLIT_SIZES = {"train": 160, "valid": 40}
RANDOM_SEEDS = (1, 2, 3)
BASE_ENCODER_ID = "distilbert/distilbert-base-uncased"  # The default classifier was fine-tuned from this model.


def _write_subset(table: Path, target: Path, seed: int) -> None:
    """Writes the complete test split and random samples of the other splits."""
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    selected_rows = [row for row in rows if row["mode"] == "test"]
    for split, size in SPLIT_SIZES.items():
        selected_rows += random.Random(seed).sample([row for row in rows if row["mode"] == split], size)
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(selected_rows)


def _run_benchmark(table: Path, directory: Path) -> None:
    measure_command("start", "--output_dir", directory / "start")
    flags_by_initialization = {
        "from `hf-msa start`": ("--init_from", directory / "start"),
        "from base DistilBERT": ("--model", "text-first", "--text_encoder", BASE_ENCODER_ID),
    }
    test_metrics = defaultdict(list)
    for seed in RANDOM_SEEDS:
        subset_path = directory / f"{seed}.csv"
        _write_subset(table, subset_path, seed)
        common_flags = ("--data", subset_path, "--label_range", -3, 3, "--seed", seed)
        for index, (name, flags) in enumerate(flags_by_initialization.items()):
            run_directory = directory / f"{seed}-{index}"
            measure_command("train", *flags, *common_flags, "--output_dir", run_directory)
            test_metrics[name].append(json.loads((run_directory / "results.json").read_bytes())["test"])
    print("| 200 clips | MAE | Corr | Acc2 non0 |\n|---|---|---|---|")
    for name, runs in test_metrics.items():
        columns = ([run[metric] for run in runs] for metric in ("mae", "corr", "acc2_non0"))
        cells = (f"{mean(values):.3f} ± {stdev(values):.3f}" for values in columns)
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    """Prints a Markdown table of test metrics with one row per initialization."""
    with TemporaryDirectory() as directory:
        _run_benchmark(Path(sys.argv[1]), Path(directory))


if __name__ == "__main__":
    main()
