"""Tests exported ONNX models with ONNX Runtime on inputs that were not used for tracing."""

import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from factories import (
    EXAMPLE_MODEL_FILE,
    REPRESENTATIVE_MODELS,
    build_model,
    load_pipeline,
    parametrize_all_models,
    run_expecting_error,
)

from hf_msa.cli import main
from hf_msa.core.serialization import save_checkpoint
from hf_msa.export import onnx
from hf_msa.testing import make_varied_clips


def assert_export_matches_pytorch(model, processor, directory):
    onnx_path = directory / "model.onnx"
    save_checkpoint(model, processor, directory)
    main(["export", str(directory), "--output", str(onnx_path), "--trust_remote_code"])
    assert b"hf_msa/" not in onnx_path.read_bytes()
    session = onnxruntime.InferenceSession(onnx_path)
    clips = make_varied_clips(model.word_level)
    for batch in (clips, clips[1:2], [{"text": "the film was good " * 20}] * 9):
        inputs = processor.collate(batch)
        [logits] = session.run(["logits"], {name: tensor.numpy() for name, tensor in inputs.items()})
        np.testing.assert_allclose(logits, model(**inputs).logits.detach(), atol=1e-4)


@parametrize_all_models
def test_onnx_logits_match_pytorch(name, encoder, tmp_path):
    overrides = {"num_layers": 1} if name in ("tmrn", "mult") else {}
    if name not in REPRESENTATIVE_MODELS:  # Vision uses the same layers as audio, and tracing is slow.
        overrides["modalities"] = "text audio"
    model, processor = build_model(name, encoder, **overrides)
    if name in ("qmf", "ef-lstm"):
        model.config.late_fusion = {"weight": 0.25, "non_word_token_ids": processor.tokenizer.all_special_ids}
    assert_export_matches_pytorch(model, processor, tmp_path)


def test_export_supports_custom_classifier_with_context(encoder, tmp_path):
    model, processor = build_model(EXAMPLE_MODEL_FILE, encoder, task="classes", context_utterances=1)
    assert_export_matches_pytorch(model, processor, tmp_path)


def test_export_writes_nothing_on_logit_mismatch(encoder, tmp_path, monkeypatch):
    checkpoint = tmp_path / "run"
    save_checkpoint(*build_model("qmf", encoder, modalities="text", global_mixture=True), checkpoint)
    output_path = tmp_path / "model.onnx"
    output_path.write_text("existing content")
    build_onnx_program = onnx.build_onnx_program

    def build_program_and_shift_bias(model, inputs):
        program = build_onnx_program(model, inputs)
        model.head[-1].bias = torch.nn.Parameter(model.head[-1].bias + 0.01)
        return program

    monkeypatch.setattr(onnx, "build_onnx_program", build_program_and_shift_bias)
    assert "differ from PyTorch's by 0.01" in run_expecting_error("export", checkpoint, "--output", output_path)
    assert output_path.read_text() == "existing content" and len(list(tmp_path.iterdir())) == 2
    assert ".onnx" in run_expecting_error("export", checkpoint, "--output", checkpoint / "model.safetensors")


def test_documented_onnx_example_matches_pipeline(runs, tmp_path, monkeypatch):
    documentation = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
    example_source = re.search(r"```python\n(.*?)```", documentation, re.DOTALL)[1]
    (tmp_path / "out").mkdir()
    (tmp_path / "out/tmrn-sample").symlink_to(runs["tmrn"])
    monkeypatch.chdir(tmp_path)
    main(["export", "out/tmrn-sample", "--output", "model.onnx"])
    pipeline = load_pipeline(runs["tmrn"])
    clip = make_varied_clips(False)[2]

    namespace = {}
    with monkeypatch.context() as patch:
        for library in ("torch", "transformers", "hf_msa"):
            patch.setitem(sys.modules, library, None)
        exec(example_source, namespace)
    score = namespace["score"](clip["text"], audio=clip["audio_features"])
    assert score == pytest.approx(pipeline(clip | {"vision_features": None})["score"], abs=1e-4)
