"""Benchmark of the numerical error that bf16 and batching cause in predictions on the validation split.

python benchmarks/precision.py CHECKPOINT DATA
"""

import argparse
from functools import partial

import numpy as np

from hf_msa import load_data
from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.common.arrow import iterate_clips


def _predict_scores(checkpoint: CheckpointReference, clips: list[dict]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the scores with the default batch size and with a batch size of 1."""
    predict = partial(checkpoint.load_pipeline(), clips, abstain=False)
    batched_scores = np.array([result["score"] for result in predict(batch_size=None)])
    unbatched_scores = np.array([result["score"] for result in predict(batch_size=1)])
    return batched_scores, unbatched_scores


def main() -> None:
    """Prints a Markdown table with one row per precision."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("data")
    args = parser.parse_args()
    split = load_data(args.data, media="ignore")["validation"]
    clips = next(iterate_clips(split, len(split)))
    labels = np.array(split["label"])
    scores_by_precision = {
        precision: _predict_scores(CheckpointReference(args.checkpoint, bf16=precision == "bf16"), clips)
        for precision in ("fp32", "bf16")
    }
    fp32_scores, _ = scores_by_precision["fp32"]
    print("| Precision | MAE | Max difference from fp32 | Max difference from batch size 1 |\n|---|---|---|---|")
    for precision, (batched_scores, unbatched_scores) in scores_by_precision.items():
        mae = np.abs(batched_scores - labels).mean()
        precision_error = np.abs(batched_scores - fp32_scores).max()
        batching_error = np.abs(batched_scores - unbatched_scores).max()
        print(f"| {precision} | {mae:.4f} | {precision_error:.2g} | {batching_error:.2g} |")


if __name__ == "__main__":
    main()
