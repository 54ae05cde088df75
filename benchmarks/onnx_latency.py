"""Benchmark of model latency in torch and in ONNX Runtime, interleaved, on preprocessed inputs.

python benchmarks/onnx_latency.py CHECKPOINT DATA
"""

import argparse
import time
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
import torch
from timing import format_median_and_range

from hf_msa import load_data
from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.common.arrow import iterate_clips
from hf_msa.export.onnx import export_onnx

CLIP_COUNT = 64
TRIAL_COUNT = 3
SPIN_WAIT_SECONDS = 0.2


def _measure_latency_ms(predict, batches) -> float:
    time.sleep(SPIN_WAIT_SECONDS)  # Wait until the thread pool of the other runtime stops spin-waiting.
    start = time.perf_counter()
    for inputs in batches:
        predict(inputs)
    return 1000 * (time.perf_counter() - start) / len(batches)


@torch.inference_mode()
def _run_benchmark(model, processor, session, clips) -> None:
    print("| Batch size | torch with `fixed_weights` (ms) | ONNX Runtime (ms) | torch speedup |\n|---|---|---|---|")
    for batch_size in (1, 32):
        tensors = [processor.pad(processor.tokenize(batch)) for batch in batched(clips, batch_size, strict=False)]
        arrays = [{name: values.numpy() for name, values in inputs.items()} for inputs in tensors]
        trials = []
        with model.fixed_weights():
            for _ in range(1 + TRIAL_COUNT):
                torch_ms = _measure_latency_ms(lambda inputs: model(**inputs), tensors)
                onnx_ms = _measure_latency_ms(partial(session.run, None), arrays)
                trials.append((torch_ms, onnx_ms, onnx_ms / torch_ms))
        torch_latencies, onnx_latencies, speedups = zip(*trials[1:], strict=True)  # The first trial is the warmup.
        cells = [
            format_median_and_range(torch_latencies),
            format_median_and_range(onnx_latencies),
            format_median_and_range(speedups, "x"),
        ]
        print(f"| {batch_size} | {' | '.join(cells)} |")


def main() -> None:
    """Exports the checkpoint and prints a Markdown table of the latency per batch."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("data")
    args = parser.parse_args()
    checkpoint = CheckpointReference(args.checkpoint)
    test_split = load_data(args.data, media="ignore")["test"]
    with TemporaryDirectory() as directory:
        onnx_path = Path(directory, "model.onnx")
        export_onnx(checkpoint, onnx_path)
        clips = next(iterate_clips(test_split.shuffle(seed=0), CLIP_COUNT))
        model, processor = checkpoint.load()
        _run_benchmark(model, processor, onnxruntime.InferenceSession(onnx_path), clips)


if __name__ == "__main__":
    main()
