"""Benchmark of training, batched inference and single-clip inference throughput against baselines. Linux only.

python benchmarks/speed.py tmrn=MOSI/unaligned_50.pkl qmf=MOSI/aligned_50.pkl --commands MOSEI/label.csv

Also accepts the flags of `hf-msa train`. Uses a GPU if one is available, unless --use_cpu is set. After
`pip install --no-deps MMSA==2.2.1`, MMSA's implementation of each model is a baseline (Self-MM for TMRN).
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from enum import Enum
from functools import partial
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import baselines
import mmsa
import torch
from datasets import DatasetDict
from timing import format_median_and_range
from transformers import TrainerCallback

from hf_msa.acceleration.patching import optimize_for_inference
from hf_msa.common.arrow import iterate_clips
from hf_msa.common.verbosity import suppress_library_output
from hf_msa.data.schema import Corpus
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.training import hardware
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.data import load_training_corpus
from hf_msa.training.factory import build_model_and_processor
from hf_msa.training.trainer.trainer import MSATrainer, disable_checkpointing

BATCH_SIZE = 32
SINGLE_CLIP_COUNT = 32
WORKLOAD_NAMES = ("training", "inference", "single clip")
PIPELINE_WORKLOAD = "single clip via the pipeline"
OPTIMIZED_WORKLOAD = "single clip with `optimize_for_inference`"


class Implementation(Enum):
    """Implementations of a model that can be benchmarked. Each value is the label in the results table."""

    BF16 = "hf_msa, bf16"
    FP32 = "hf_msa, fp32"
    MMSA = "MMSA baseline"
    REFERENCE_QMF = "reference QMF baseline"
    UNOPTIMIZED = "unoptimized baseline (padded, fp32, default Adam)"


type Measurements = dict[str, float]


def _read_synchronized_clock() -> float:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def _time_call(function: Callable[[], object]) -> float:
    start = _read_synchronized_clock()
    function()
    return _read_synchronized_clock() - start


class EpochTimer(TrainerCallback):
    """Trainer callback that records a timestamp at construction and at the end of each epoch."""

    def __init__(self) -> None:
        self.timestamps = [_read_synchronized_clock()]

    def on_epoch_end(self, *_, **__) -> None:
        self.timestamps.append(_read_synchronized_clock())


def build_benchmark_trainer(model, training_args, processor, train_split, epochs: int) -> MSATrainer:
    """Builds a trainer with validation, checkpointing and early stopping disabled.

    Args:
        model: Model to train.
        training_args: Training arguments of the run.
        processor: Processor of the model.
        train_split: Training dataset.
        epochs: Number of epochs.

    Returns:
        The trainer.
    """
    training_args = disable_checkpointing(
        training_args, num_train_epochs=epochs, eval_strategy="no", early_stopping_patience=0
    )
    return MSATrainer(model, training_args, processor, train_split, train_split.select([0]))


def truncate_splits(corpus: Corpus, max_clips: int | None) -> Corpus:
    """Selects the first clips of each split.

    Args:
        corpus: Corpus to truncate.
        max_clips: Maximum number of clips per split. None selects all clips.

    Returns:
        A copy of `corpus` with the truncated splits.
    """
    splits = {name: split.select(range(len(split))[:max_clips]) for name, split in corpus.splits.items()}
    return replace(corpus, splits=DatasetDict(splits))


def sample_clips(split) -> list[dict]:
    """Samples `SINGLE_CLIP_COUNT` clips with a fixed seed.

    Args:
        split: Dataset to sample from.

    Returns:
        The text and the features of each clip.
    """
    clips = next(iterate_clips(split.shuffle(seed=0), SINGLE_CLIP_COUNT))
    return [{key: value for key, value in clip.items() if key == "text" or key.endswith("_features")} for clip in clips]


@torch.inference_mode()
def _measure_single_clip_throughput(predict: Callable[[dict], object], clips: list[dict], is_cuda: bool) -> float:
    warmup_clips = clips if is_cuda else clips[:1]
    for clip in warmup_clips * 2:  # A CUDA graph is captured at the second occurrence of each input shape.
        predict(clip)
    return len(clips) / _time_call(lambda: list(map(predict, clips)))


def _run_trial(implementation: Implementation, flags: list[str], args: argparse.Namespace) -> Measurements:
    """Measures throughput in clips per second. Must run in a new process, so that peak memory is per trial."""
    with suppress_library_output():
        bf16 = "true" if implementation is Implementation.BF16 else "false"
        settings = parse_settings([*flags, "--bf16", bf16, f"--per_device_train_batch_size={BATCH_SIZE}"])
        corpus = truncate_splits(load_training_corpus(settings), args.clips)
        model, processor, _ = build_model_and_processor(settings, corpus)
        model.to(settings.training.device)
        if implementation in (Implementation.BF16, Implementation.FP32):
            measurements = _measure_hf_msa(settings, corpus, model, processor, args)
        else:
            measurements = _measure_baseline(implementation, settings, corpus, model, processor, args)
        return measurements | {"peak_memory_gb": _get_peak_memory_gb(model.device)}


def _measure_hf_msa(settings, corpus, model, processor, args) -> Measurements:
    training_args = settings.training
    train_split, test_split = corpus.splits["train"], corpus.splits["test"]
    timer = EpochTimer()
    trainer = build_benchmark_trainer(model, training_args, processor, train_split, args.epochs)
    trainer.add_callback(timer)
    trainer.train()
    epoch_seconds = [end - start for start, end in pairwise(timer.timestamps)]
    # Exclude up to two warmup epochs, provided that at least one epoch remains.
    steady_state_seconds = epoch_seconds[2:] or epoch_seconds[-1:]
    measurements = {
        "training": len(train_split) / median(steady_state_seconds),
        "first_epoch_seconds": epoch_seconds[0],
    }
    if args.training_only:
        return measurements

    model = trainer.accelerator.unwrap_model(model, False).eval()
    vars(model).pop("forward", None)  # Remove the mixed precision wrapper, which would disable CUDA graphs.
    if training_args.bf16:
        model.encode_text_in_bf16()
    is_cuda = training_args.device.type == "cuda"
    pipeline = MSAPipeline(model, processor=processor, device=training_args.device)
    warmup_split = test_split if is_cuda else test_split.select(range(BATCH_SIZE))
    pipeline(warmup_split)
    measurements["inference"] = len(test_split) / _time_call(lambda: pipeline(test_split))

    def predict_without_pipeline(clip: dict) -> float:
        return model(**processor(**clip).to(model.device)).logits.item()

    clips = sample_clips(test_split)
    measurements["single clip"] = _measure_single_clip_throughput(predict_without_pipeline, clips, is_cuda)
    measurements[PIPELINE_WORKLOAD] = _measure_single_clip_throughput(pipeline, clips, is_cuda)
    with model.fixed_weights():
        measurements[OPTIMIZED_WORKLOAD] = _measure_single_clip_throughput(predict_without_pipeline, clips, is_cuda)
    return measurements | _estimate_encoder_roofline(model, processor, corpus, training_args)


def _measure_baseline(implementation: Implementation, settings, corpus, model, processor, args) -> Measurements:
    device = settings.training.device
    all_clips = [clip for split in corpus.splits.values() for clips in iterate_clips(split) for clip in clips]
    max_frames = {}
    if not processor.align:
        for modality in processor.features:
            max_frames[modality] = max(len(clip[f"{modality}_features"]) for clip in all_clips)
    batch = dict(processor.pad(processor.tokenize(all_clips[:BATCH_SIZE])).to(device))
    batch = baselines.pad_to_fixed_length(batch, max_frames)
    if implementation is Implementation.MMSA:
        mmsa_name = _get_mmsa_model_name(settings.model_name)
        model, predict = baselines.build_mmsa_baseline(mmsa_name, model, settings.run.text_encoder, batch)
    elif implementation is Implementation.REFERENCE_QMF:
        model, predict = baselines.build_reference_qmf_baseline(model)
    else:
        model, predict = baselines.build_unoptimized_baseline(model)
    optimizer = torch.optim.Adam(model.to(device).parameters(), lr=1e-5)

    def run_training_step() -> None:
        optimizer.zero_grad()
        predict(batch).abs().mean().backward()
        optimizer.step()

    def measure_step_seconds(run_step: Callable[[], object]) -> float:
        run_step()  # Warmup.
        # All fixed-length batches have the same cost, so a few steps are representative of an epoch.
        durations = [_time_call(run_step)]
        while sum(durations) < args.baseline_seconds:
            durations.append(_time_call(run_step))
        return median(durations)

    model.train()
    measurements = {"training": BATCH_SIZE / measure_step_seconds(run_training_step)}
    if args.training_only:
        return measurements
    model.eval()
    single_clip_batch = {name: values[:1] for name, values in batch.items()}
    with torch.no_grad():
        measurements["inference"] = BATCH_SIZE / measure_step_seconds(partial(predict, batch))
        measurements["single clip"] = 1 / measure_step_seconds(partial(predict, single_clip_batch))
    return measurements


def _measure_matmul_flops(training_args) -> float:
    """Returns the peak FLOP/s of the device for a linear layer of the size of BERT's feed-forward layer."""
    dtype = torch.bfloat16 if training_args.bf16 else torch.float32
    inputs = torch.randn(2048, 768, dtype=dtype, device=training_args.device)
    layer = torch.nn.Linear(768, 3072).to(inputs)
    with torch.no_grad(), optimize_for_inference(layer):
        seconds = min(_time_call(lambda: layer(inputs)) for _ in range(10))
    return 2 * len(inputs) * layer.weight.numel() / seconds


def _estimate_encoder_roofline(model, processor, corpus, training_args) -> Measurements:
    """Returns the clips per second if the text encoder's linear layers on non-padding tokens were the only cost."""
    layers = [layer for layer in model.text_encoder.modules() if isinstance(layer, torch.nn.Linear)]
    if not layers:
        return {}
    flops_per_token = 2 * sum(layer.weight.numel() for layer in layers)
    rooflines = {}
    # A training step costs three times as many FLOPs as a forward pass.
    for workload, split, cost_factor in (("training", "train", 3), ("inference", "test", 1)):
        peak_flops = _measure_matmul_flops(training_args)
        texts = corpus.splits[split]["text"][:]
        mean_tokens = sum(clip.length for clip in processor.tokenize([{"text": text} for text in texts])) / len(texts)
        rooflines[f"{workload}_roofline"] = peak_flops / (cost_factor * flops_per_token * mean_tokens)
    return rooflines


def _get_peak_memory_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def _get_mmsa_model_name(model_name: str) -> str:
    return "self-mm" if model_name == "tmrn" else model_name  # MMSA does not implement TMRN.


def _select_precisions(defaults_to_bf16: bool, brief: bool) -> list[Implementation]:
    if not defaults_to_bf16:
        return [Implementation.FP32]
    return [Implementation.BF16] if brief else [Implementation.BF16, Implementation.FP32]


def _select_baselines(model_name: str, brief: bool) -> list[Implementation]:
    selected = []
    if _get_mmsa_model_name(model_name) in mmsa.MMSA_CLASS_NAMES and mmsa.is_installed():
        selected.append(Implementation.MMSA)
    selected.append(Implementation.REFERENCE_QMF if model_name == "qmf" else Implementation.UNOPTIMIZED)
    return selected[:1] if brief else selected


def _print_row(label: str, cells: Iterable[str]) -> None:
    print(f"| {label} | {' | '.join(cells)} |")


def _print_speedup_rows(label: str, trials: list[Measurements], baseline_trials: list[Measurements], workloads) -> None:
    def format_speedup(workload: str, baseline_workload: str) -> str:
        pairs = zip(trials, baseline_trials, strict=True)
        return format_median_and_range(
            [trial[workload] / baseline[baseline_workload] for trial, baseline in pairs], "x"
        )

    _print_row(label, [*(format_speedup(workload, workload) for workload in workloads), ""])
    if "single clip" in workloads:
        for workload in (PIPELINE_WORKLOAD, OPTIMIZED_WORKLOAD):
            _print_row(f"{label}, {workload}", ["", "", format_speedup(workload, "single clip"), ""])


def _print_detail_rows(label: str, trials: list[Measurements]) -> None:
    first_epoch_seconds = format_median_and_range([trial["first_epoch_seconds"] for trial in trials])
    _print_row(f"{label}, first epoch including setup (s)", [first_epoch_seconds])
    for workload in (PIPELINE_WORKLOAD, OPTIMIZED_WORKLOAD):
        if workload in trials[0]:
            throughput = format_median_and_range([trial[workload] for trial in trials])
            _print_row(f"{label}, {workload}", ["", "", throughput, ""])
    if "training_roofline" in trials[0]:
        utilizations = (
            format_median_and_range([100 * trial[workload] / trial[f"{workload}_roofline"] for trial in trials], "%")
            for workload in ("training", "inference")
        )
        _print_row(f"{label}, fraction of the text encoder's roofline", [*utilizations, "", ""])


def _benchmark_model(flags: list[str], args: argparse.Namespace) -> None:
    settings = parse_settings(flags)
    precisions = _select_precisions(settings.training.bf16, args.brief)
    selected_baselines = _select_baselines(settings.model_name, args.brief)
    # Without this variable, a CUDA availability check at import time would make CUDA unusable in forked workers.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    os.environ["USE_HUB_KERNELS"] = "NO"  # Prevent the baselines from downloading CUDA kernels from the Hub.
    context = get_context("forkserver")
    context.set_forkserver_preload(["hf_msa.api"])
    results = defaultdict(list)
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for implementation in (precisions + selected_baselines) * args.repeats:
            results[implementation].append(pool.submit(_run_trial, implementation, flags, args).result())

    labels = {implementation: implementation.value for implementation in Implementation}
    labels[Implementation.MMSA] += f" ({_get_mmsa_model_name(settings.model_name)})"
    workloads = ("training",) if args.training_only else WORKLOAD_NAMES
    device_name = hardware.describe_device(settings.training.device)
    print(f"\n{settings.model_name.upper()} on {settings.run.data[0]}, on {device_name}")
    print(f"Median and range of {args.repeats} trials\n")
    _print_row("Throughput (clips/s)", [*workloads, "Peak memory"])
    print("|---" * (len(workloads) + 2) + "|")
    for implementation, trials in results.items():
        throughputs = (format_median_and_range([trial[workload] for trial in trials]) for workload in workloads)
        peak_memory_gb = max(trial["peak_memory_gb"] for trial in trials)
        _print_row(labels[implementation], [*throughputs, f"{peak_memory_gb:.1f} GB"])
    for precision in precisions:
        _print_detail_rows(labels[precision], results[precision])
        for baseline in selected_baselines:
            label = f"{labels[precision]}, speedup over {labels[baseline]}"
            _print_speedup_rows(label, results[precision], results[baseline], workloads)


def main() -> None:
    """Prints a Markdown table per model, then runs commands.py if --commands is set."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("cases", nargs="+", metavar="MODEL=DATA")
    parser.add_argument("--commands", type=Path, metavar="TABLE", help="also benchmark the commands on this label.csv")
    parser.add_argument("--clips", type=int, help="maximum number of clips per split")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--baseline_seconds", type=float, default=5, help="measurement time per baseline workload")
    parser.add_argument("--epochs", type=int, default=1, help="epoch count; up to two warmup epochs are excluded")
    parser.add_argument("--brief", action="store_true", help="measure only the default precision and one baseline")
    parser.add_argument("--training_only", action="store_true")
    args, training_flags = parser.parse_known_args()
    for case in args.cases:
        model_name, _, data = case.partition("=")
        _benchmark_model(["--model", model_name, "--data", data, *training_flags], args)
    if args.commands:
        # Use a new interpreter, because each measured subprocess inherits the peak memory of its parent.
        sys.stdout.flush()
        script = Path(__file__).with_name("commands.py")
        subprocess.run([sys.executable, script, args.commands, f"--repeats={args.repeats}"], check=True)


if __name__ == "__main__":
    main()
