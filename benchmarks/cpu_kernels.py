"""Ablation of the CPU patches: the slowdown without each patch that `patch_cpu_kernels` applies to the model.

python benchmarks/cpu_kernels.py --model tmrn --data MOSI/Processed/unaligned_50.pkl --repeats 9

Accepts the flags of `hf-msa train`. The training pass follows --bf16. Inference is fp32, without prepacked weights.
"""

import argparse
import time
from itertools import islice

import torch
from timing import format_median_and_range

from hf_msa.acceleration.patching import patch_cpu_kernels
from hf_msa.common.arrow import iterate_clips
from hf_msa.common.verbosity import suppress_library_output
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.data import load_training_corpus
from hf_msa.training.factory import build_model_and_processor
from hf_msa.training.trainer.sampler import LengthSampler


def _sample_batch(processor, split, args):
    """Returns the first batch of an epoch, with the sampling strategy of the training arguments `args`."""
    clips = [clip for chunk in iterate_clips(split) for clip in processor.tokenize(chunk)]
    is_grouped = args.train_sampling_strategy == "group_by_length"
    batch_size = args.per_device_train_batch_size
    sampler = LengthSampler([clip.length if is_grouped else 1 for clip in clips], batch_size, 0, lambda: 0)
    return processor.pad([clips[index] for index in islice(sampler, batch_size)])


def _get_patches(model) -> dict:
    return {layer: layer.forward.func for layer in model.modules() if "forward" in vars(layer)}


def _time_batch(model, batch, training: bool, bf16: bool, disabled_patch=None) -> float:
    model.train(training)
    with patch_cpu_kernels(model), torch.set_grad_enabled(training):
        for layer, patch in _get_patches(model).items():
            if patch is disabled_patch:
                del vars(layer)["forward"]
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=training and bf16):
            logits = model(**batch).logits
        if training:
            logits.float().abs().mean().backward()
            model.zero_grad()
        return time.perf_counter() - start


def _measure_slowdowns(model, batch, training: bool, bf16: bool, patch, repeats: int) -> list[float]:
    slowdowns = []
    for repeat_index in range(1 + repeats):
        order = (None, patch) if repeat_index % 2 else (patch, None)  # Alternate the order to cancel timing drift.
        seconds = {disabled: _time_batch(model, batch, training, bf16, disabled) for disabled in order}
        slowdowns.append(seconds[patch] / seconds[None])
    return slowdowns[1:]  # The first repetition is the warmup.


def main() -> None:
    """Prints a Markdown table of the median slowdown and its range, with one row per patch."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--repeats", type=int, default=5)
    args, training_flags = parser.parse_known_args()
    settings = parse_settings(["--use_cpu", *training_flags])
    corpus = load_training_corpus(settings)
    model, processor, _ = build_model_and_processor(settings, corpus)
    batch = _sample_batch(processor, corpus.splits["train"], settings.training)
    bf16 = settings.training.bf16
    with patch_cpu_kernels(model):
        patches = sorted(set(_get_patches(model).values()), key=lambda patch: patch.__name__)
    print(f"| Slowdown without | Forward and backward, {'bf16' if bf16 else 'fp32'} | Inference, fp32 |\n|---|---|---|")
    for patch in patches:
        slowdowns = (
            _measure_slowdowns(model, batch, training, bf16, patch, args.repeats) for training in (True, False)
        )
        cells = (format_median_and_range(values, "x", digits=2) for values in slowdowns)
        print(f"| `{patch.__name__}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with suppress_library_output():
        main()
