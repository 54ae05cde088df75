"""CPU profile of torch operators in a training epoch, in batched inference and in single-clip inference.

python benchmarks/operator_profile.py --model tmrn --data MOSI/Processed/unaligned_50.pkl

Accepts the flags of `hf-msa train`. Each split is truncated, because the profiler stores every operator call.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from speed import BATCH_SIZE, build_benchmark_trainer, sample_clips, truncate_splits
from torch.profiler import ProfilerActivity, profile

from hf_msa.common.verbosity import suppress_library_output
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.data import load_training_corpus
from hf_msa.training.factory import build_model_and_processor

MAX_CLIPS_PER_SPLIT = 320
OPERATOR_SUBSTRINGS_BY_CATEGORY = {
    "matrix multiplication": ("::mm", "::addmm", "::bmm", "linear"),
    "LSTM": ("rnn", "lstm"),
    "Adam, gradient clipping and EMA": ("adam", "_foreach", "lerp"),
}


def _categorize_operator(operator_name: str) -> str:
    for category, substrings in OPERATOR_SUBSTRINGS_BY_CATEGORY.items():
        if any(substring in operator_name.lower() for substring in substrings):
            return category
    return operator_name


@contextmanager
def _profile_operators(title: str) -> Iterator[None]:
    """Profiles the context, then prints the fraction of CPU time of the six most expensive categories."""
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        yield
    cpu_times = Counter[str]()
    for event in profiler.key_averages():
        cpu_times[_categorize_operator(event.key)] += event.self_cpu_time_total
    fractions = (f"{category} {cpu_time / cpu_times.total():.0%}" for category, cpu_time in cpu_times.most_common(6))
    print(f"{title}: {', '.join(fractions)}")


def main() -> None:
    """Prints one profile summary per workload."""
    settings = parse_settings(["--use_cpu", f"--per_device_train_batch_size={BATCH_SIZE}", *sys.argv[1:]])
    corpus = truncate_splits(load_training_corpus(settings), MAX_CLIPS_PER_SPLIT)
    model, processor, _ = build_model_and_processor(settings, corpus)
    trainer = build_benchmark_trainer(model, settings.training, processor, corpus.splits["train"], epochs=1)
    with _profile_operators("Training"):
        trainer.train()
    pipeline = MSAPipeline(trainer.accelerator.unwrap_model(model, False).eval(), processor=processor, device="cpu")
    with _profile_operators("Batched inference"):
        pipeline(corpus.splits["test"])
    clips = sample_clips(corpus.splits["test"])
    with _profile_operators("Single-clip inference"):
        for clip in clips:
            pipeline(clip)


if __name__ == "__main__":
    with suppress_library_output():
        main()
