"""Compares `hf-msa predict` with faster-whisper and the same classifier, from process start to exit.

python benchmarks/recordings.py out/start calls/*.opus --turns calls/turns.csv
python benchmarks/recordings.py out/start talk.mp4

The checkpoint is that of `hf-msa start`. --turns is a reference transcript of two-channel calls, with the columns file,
channel, start and text. It adds the word error rate (WER) and the fraction of reference words that are transcribed for
the right channel, after Whisper's English text normalization. With several files, both programs first run on one file,
so that neither time includes a download or a cold disk cache.
"""

import argparse
import csv
import json
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import jiwer
from timing import CLI_COMMAND, measure_command

BASELINE_COMMAND = [sys.executable, str(Path(__file__).with_name("faster_whisper_baseline.py"))]


def _convert_default_transcriber() -> Path:
    from hf_msa.media.config import ExtractorSettings
    from hf_msa.media.whisper_runtime import convert_whisper

    return convert_whisper(ExtractorSettings().transcriber)


def _measure_accuracy(rows: list[dict], turns_path: Path, files: list[Path]) -> str:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    references, hypotheses = defaultdict(str), defaultdict(str)
    file_names = {path.name for path in files}
    with turns_path.open(encoding="utf-8", newline="") as file:
        for turn in sorted(csv.DictReader(file), key=lambda turn: float(turn["start"])):
            if turn["file"] in file_names:
                references[turn["file"], f"channel_{turn['channel']}"] += f" {turn['text']}"
    for row in sorted(rows, key=lambda row: row["start"]):
        hypotheses[Path(row["id"]).name, row["speaker"]] += f" {row['text']}"
    normalize = EnglishTextNormalizer({})
    keys = list(references | hypotheses)
    counts = jiwer.process_words(*([normalize(texts[key]) for key in keys] for texts in (references, hypotheses)))
    return f"{counts.wer:.3f} | {counts.hits / (counts.hits + counts.substitutions + counts.deletions):.1%}"


def main() -> None:
    """Prints a Markdown table with one row per program."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--turns", type=Path)
    args = parser.parse_args()
    classifier = json.loads((args.checkpoint / "results.json").read_text(encoding="utf-8"))["base_model"]
    # Convert in a worker process, because each measured subprocess inherits the peak memory of this process.
    with ProcessPoolExecutor(1) as pool:
        whisper_directory = pool.submit(_convert_default_transcriber).result()

    measurements = {}
    with TemporaryDirectory() as directory:
        output = Path(directory, "scores.jsonl")
        channel_flags = ["--per_channel"] if args.turns else []
        commands = {
            "faster-whisper": (BASELINE_COMMAND, [*channel_flags, whisper_directory, classifier, output]),
            "hf-msa predict": (CLI_COMMAND, ["predict", "--output", output, args.checkpoint]),
        }
        for name, (program, arguments) in commands.items():
            if len(args.files) > 1:
                measure_command(*arguments, args.files[0], program=program)
            usage = measure_command(*arguments, *args.files, program=program)
            measurements[name] = usage, list(map(json.loads, output.read_text(encoding="utf-8").splitlines()))

    print("| Program | Wall time | Speedup | Peak memory | Utterances | Negative | WER | Word recall |")
    print("|---" * 8 + "|")
    baseline_seconds = measurements["faster-whisper"][0].seconds
    for name, ((seconds, memory_gb), rows) in measurements.items():
        negative_fraction = sum(row["polarity"] == "negative" for row in rows) / len(rows)
        accuracy = _measure_accuracy(rows, args.turns, args.files) if args.turns else " | "
        print(
            f"| {name} | {seconds:.0f} s | {baseline_seconds / seconds:.2f}x | {memory_gb:.2f} GB | {len(rows)} "
            f"| {negative_fraction:.1%} | {accuracy} |"
        )


if __name__ == "__main__":
    main()
