"""Benchmark of the wall time and peak memory of each command, on a table's test split and on ten copies of it.

python benchmarks/commands.py MOSEI/label.csv
"""

import argparse
import csv
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import ResourceUsage, format_median_and_range, measure_command

COPY_COUNT = 10


def _write_test_split_copies(table: Path, target: Path, copy_count: int) -> int:
    """Writes `copy_count` copies of the test split with distinct video ids, and returns the row count."""
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["mode"] == "test"]
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        for copy_index in range(copy_count):
            writer.writerows(row | {"video_id": f"{row['video_id']}-{copy_index}"} for row in rows)
    return len(rows) * copy_count


def _measure_commands(table: Path, directory: Path) -> dict[str, ResourceUsage]:
    """Runs each command once with a text-only QMF, the cheapest model, to isolate the overhead of the command."""
    checkpoint = directory / "run"
    training_flags = ("--model", "qmf", "--data", table, "--media", "ignore", "--num_train_epochs", 1)
    report_path = directory / "report.html"
    usages = {
        "`--help`": measure_command("--help"),
        "unknown flag": measure_command("train", "--learning_rte", 1, expect_failure=True),
        "missing path": measure_command("train", "--data", "missing.pkl", expect_failure=True),
        "`train --help`": measure_command("train", "--help"),
        "`train`, one epoch": measure_command("train", *training_flags, "--output_dir", checkpoint),
        "`explain --text`": measure_command("explain", checkpoint, "--text", "not bad", "--output", report_path),
    }
    for copy_count in (1, COPY_COUNT):
        source = directory / f"{copy_count}.csv"
        dataset = directory / str(copy_count)
        size = f"{_write_test_split_copies(table, source, copy_count):,} clips"
        usages[f"`prepare`, {size}"] = measure_command("prepare", source, dataset)
        usages[f"`predict`, {size}"] = measure_command(
            "predict", checkpoint, dataset, "--output", directory / "scores.csv"
        )
        usages[f"`evaluate`, {size}"] = measure_command("evaluate", checkpoint, "--data", dataset)
    return usages


def _run_benchmark(table: Path, repeats: int) -> None:
    trials = []
    for _ in range(repeats):
        with TemporaryDirectory() as directory:
            trials.append(_measure_commands(table, Path(directory)))
    print(f"\nCommands on {table}\n\n| Command | Wall time (s) | Peak memory |\n|---|---|---|")
    for name in trials[0]:
        seconds, memory_gb = zip(*(trial[name] for trial in trials), strict=True)
        print(f"| {name} | {format_median_and_range(seconds, digits=2)} | {max(memory_gb):.2f} GB |")
    small, large = (name for name in trials[0] if name.startswith("`predict`"))
    time_ratios = [trial[large].seconds / trial[small].seconds for trial in trials]
    memory_ratios = [trial[large].peak_memory_gb / trial[small].peak_memory_gb for trial in trials]
    cells = (format_median_and_range(ratios, "x") for ratios in (time_ratios, memory_ratios))
    print(f"| `predict`, {COPY_COUNT} copies relative to one | {' | '.join(cells)} |")


def main() -> None:
    """Prints a Markdown table with one row per command."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path, help="a label.csv in MMSA's format")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    _run_benchmark(args.table, args.repeats)


if __name__ == "__main__":
    main()
