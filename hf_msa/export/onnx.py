"""Exports a checkpoint to ONNX and verifies the outputs against PyTorch (`hf-msa export`)."""

import importlib.util
import logging
import warnings
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.common.errors import InputError
from hf_msa.common.telemetry import disable_onnxruntime_telemetry
from hf_msa.core import MSAModel
from hf_msa.core.processor import MSAProcessor
from hf_msa.export.onnx_graph import build_onnx_program

logger = logging.getLogger(__name__)

MAX_LOGIT_DIFFERENCE = 1e-3
DUMMY_VOCABULARY = ("the", "film", "was", "not", "good,", "but", "unbelievably", "well", "acted")
# Each tuple is the `(word_count, frame_count)` of one clip, and each list is one batch.
TRACING_CLIP_LENGTHS = [(7, 11), (4, 6), (5, 9)]
WAVEFORM_LENGTH_FACTOR = 7  # The traced waveforms must have more than one frame after pooling, which can be at 1 Hz.
VERIFICATION_CLIP_LENGTHS = ([(1, 1)], [(2, 0)], [(40, 70), (3, 2), (0, 5), (9, 0), (20, 33)])


def export_onnx(checkpoint: CheckpointReference, output_path: Path) -> None:
    """Exports a checkpoint with dynamic batch and sequence axes. Writes nothing if verification fails.

    Args:
        checkpoint: The checkpoint to export.
        output_path: The .onnx file to write.

    Raises:
        InputError: The ONNX packages are missing, the model is not exportable, or the logits differ from PyTorch's by
            more than `MAX_LOGIT_DIFFERENCE`.
    """
    if not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError('export requires onnxscript and onnxruntime; run pip install -e ".[onnx]" in the repository')
    model, processor = checkpoint.load()
    output_path = output_path.resolve()
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=output_path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, output_path.name)
        _trace_model(model, processor).save(temporary_path)
        difference = compute_max_difference(temporary_path, model, processor)
        if not difference <= MAX_LOGIT_DIFFERENCE:  # The negated comparison also rejects NaN.
            raise InputError(
                f"the ONNX logits differ from PyTorch's by {difference:.2g} (limit: {MAX_LOGIT_DIFFERENCE:g}); "
                f"{output_path} was not written"
            )
        # Weights larger than 2 GB are stored in an external data file.
        for path in Path(temporary_directory).iterdir():
            path.replace(output_path.with_name(path.name))
    logger.info(f"Wrote {output_path}. Maximum logit difference from PyTorch on other input shapes: {difference:.1g}.")


def _trace_model(model: MSAModel, processor: MSAProcessor) -> Any:
    """Builds the ONNX program, suppressing the exporter's warnings and the graph dumps that it prints on failure."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            return build_onnx_program(model, _build_dummy_inputs(processor, TRACING_CLIP_LENGTHS))
    except torch.onnx.OnnxExporterError as error:
        root_cause: BaseException = error
        while root_cause.__cause__:
            root_cause = root_cause.__cause__
        raise InputError(f"the model cannot be exported: {str(root_cause).strip().splitlines()[0]}") from error
    finally:
        logging.disable(logging.NOTSET)


@torch.no_grad()
def compute_max_difference(onnx_path: Path, model: MSAModel, processor: MSAProcessor) -> float:
    """Compares ONNX Runtime with PyTorch on input shapes that were not used for tracing.

    Args:
        onnx_path: The exported file.
        model: The PyTorch model.
        processor: The model's processor.

    Returns:
        The maximum absolute difference between the logits.

    Raises:
        InputError: The graph fails on one of the input shapes.
    """
    disable_onnxruntime_telemetry()
    import onnxruntime

    session = onnxruntime.InferenceSession(onnx_path, providers=["CPUExecutionProvider"])
    differences = []
    for clip_lengths in VERIFICATION_CLIP_LENGTHS:
        inputs = _build_dummy_inputs(processor, clip_lengths)
        try:
            [logits] = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        except Exception as error:  # ONNX Runtime's exceptions have no common base class.
            raise InputError(
                "the exported graph does not support dynamic input shapes; use `Loop` instead of a Python loop over "
                f"time steps, and `.shape[0]` instead of `len` ({str(error).splitlines()[0][:200]})"
            ) from error
        differences.append(np.abs(logits - model(**inputs).logits.numpy()).max())
    return float(np.max(differences))


def _build_dummy_inputs(processor: MSAProcessor, clip_lengths: list[tuple[int, int]]) -> dict[str, torch.Tensor]:
    rng = np.random.default_rng(0)
    clips = []
    for word_count, frame_count in clip_lengths:
        clip: dict[str, Any] = {"text": " ".join(rng.choice(DUMMY_VOCABULARY, word_count)), "context": ["well then"]}
        if processor.align == "words":
            frame_count = min(word_count, frame_count)
        for modality, statistics in processor.features.items():
            feature_dim = processor.get_feature_spec(modality).width
            if modality not in processor.raw_modalities:
                frames = rng.normal(statistics["mean"], statistics["std"], (frame_count, feature_dim))
            elif modality == "audio":
                frames = rng.normal(0, 0.1, (frame_count * WAVEFORM_LENGTH_FACTOR, feature_dim))
            else:
                frames = rng.uniform(0, 255, (frame_count, feature_dim))
            clip[f"{modality}_features"] = frames
        clips.append(clip)
    return dict(processor.collate(clips))
