"""Benchmark of the training throughput and peak memory of a model with an audio or vision encoder.

python benchmarks/finetuning.py --data crema-d/label.csv --label_column emotion --recipe crema-d \
    --finetune_audio_encoder --max_steps 4

It takes the flags of `hf-msa train`, and trains on the clips whose duration is closest to the mean. The first step is a
warmup. With OMP_NUM_THREADS=1, the throughput per CPU second is that of one core, even if other processes share it.
"""

import resource
import sys
import time
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from transformers import TrainerCallback

from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.data import load_training_corpus
from hf_msa.training.factory import build_model_and_processor
from hf_msa.training.trainer.dataset import ClipDataset
from hf_msa.training.trainer.trainer import MSATrainer, disable_checkpointing


class StepTimer(TrainerCallback):
    """Records the wall-clock time and the CPU time at the end of each step."""

    def __init__(self) -> None:
        self.times: list[tuple[float, float]] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append((time.perf_counter(), time.process_time()))


def main() -> None:
    with TemporaryDirectory() as directory:
        settings = parse_settings(["--max_steps", "4", *sys.argv[1:], "--output_dir", directory])
        corpus = load_training_corpus(settings)
        with patch("hf_msa.training.raw_input_encoders.STANDARDIZATION_CLIP_COUNT", 2):
            model, processor, _ = build_model_and_processor(settings, corpus)
        args = disable_checkpointing(settings.training, eval_strategy="no")
        lengths = np.array(ClipDataset(corpus.splits["train"], processor).lengths)
        indices = np.abs(lengths - lengths.mean()).argsort()[: args.max_steps * args.train_batch_size]
        train_split = corpus.splits["train"].select(indices)
        start_time = time.process_time()
        trainer = MSATrainer(model, args, processor, train_split, train_split.take(1))
        setup_seconds = time.process_time() - start_time
        timer = StepTimer()
        trainer.add_callback(timer)
        trainer.train()

    clip_count = (len(timer.times) - 1) * args.train_batch_size
    wall_seconds, cpu_seconds = (end - start for start, end in zip(timer.times[0], timer.times[-1], strict=True))
    print(f"frozen layers, once: {len(train_split) / setup_seconds:.1f} clips per CPU second")
    print(f"training: {clip_count / cpu_seconds:.2f} clips per CPU second, {clip_count / wall_seconds:.2f} per second")
    print(f"peak resident memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
    if args.device.type == "cuda":
        print(f"peak GPU memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
