"""Tests for checkpoint handlers with the Python, torch and torchvision of the default Inference Endpoints image."""

import json
import os
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest
from backbone_factories import write_wav2vec2_backbone
from factories import MODELS, build_model
from media_factories import PORTRAIT_IMAGE, make_tone, write_media
from released import extract_release, upload_media_models
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.cli import main
from hf_msa.core.serialization import save_checkpoint
from hf_msa.testing import write_tiny_backbone

ENDPOINT_PYTHON = os.environ.get("HF_MSA_ENDPOINT_PYTHON")
TESTS_DIRECTORY = Path(__file__).parent
SAMPLE_TEXTS = ["the film was good", "the acting isn\x92t good at all, and the story was awful"]

pytestmark = pytest.mark.skipif(
    not ENDPOINT_PYTHON, reason="HF_MSA_ENDPOINT_PYTHON is not set; run `make test-endpoint`"
)


def run_python(*arguments):
    process = subprocess.run([ENDPOINT_PYTHON, "-I", *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def assert_handlers_match_pipeline(checkpoints, requests, tmp_path):
    (tmp_path / "requests.json").write_text(json.dumps(requests))
    lines = run_python(TESTS_DIRECTORY / "helpers/endpoint.py", *checkpoints, tmp_path / "requests.json").splitlines()
    for checkpoint, line in zip(checkpoints, lines, strict=True):
        pipeline = CheckpointReference(str(checkpoint), trust_remote_code=True).load_pipeline()
        for request, response in zip(requests, json.loads(line), strict=True):
            assert "error" not in response, (checkpoint.name, response)
            expected = [result["score"] for result in pipeline.answer(request)]
            assert None not in expected, checkpoint.name
            assert [result["score"] for result in response] == pytest.approx(expected, abs=1e-4), checkpoint.name


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    """Directory of format 2 checkpoints, with two of them saved again by the installed version."""
    directory = extract_release(tmp_path_factory.mktemp("release"))
    for name in ("custom", "media"):
        pipeline = CheckpointReference(str(directory / name), trust_remote_code=True).load_pipeline()
        pipeline.save_pretrained(directory / name)
    return directory


def test_requirements_preserve_preinstalled_torch_and_torchvision(release_directory):
    script = """
import platform, sys, torch, torchvision
from importlib.metadata import version
from packaging.requirements import Requirement
for requirement in map(Requirement, open(sys.argv[1]).read().split()):
    assert version(requirement.name) in requirement.specifier, requirement
print(platform.python_version(), torch.__version__, torchvision.__version__)
"""
    versions = run_python("-c", script, release_directory / "media/requirements.txt").split()
    assert [version.split(".")[:2] for version in versions] == [["3", "11"], ["2", "6"], ["0", "21"]]


def test_released_custom_model_handler_matches_pipeline(release_directory, tmp_path):
    assert_handlers_match_pipeline([release_directory / "custom"], [{"inputs": SAMPLE_TEXTS}], tmp_path)


def test_builtin_model_handlers_match_pipeline(encoder, tmp_path):
    checkpoints = [tmp_path / name for name in MODELS]
    for checkpoint in checkpoints:
        save_checkpoint(*build_model(checkpoint.name, encoder), checkpoint)
    features = {"text": SAMPLE_TEXTS[0], "audio_features": [[0.1 * row + 1] * 6 for row in range(4)]}
    assert_handlers_match_pipeline(checkpoints, [{"inputs": SAMPLE_TEXTS}, {"inputs": [features]}], tmp_path)


def test_media_and_classifier_checkpoint_handlers_match_pipeline(
    encoder, release_directory, hub, tmp_path, monkeypatch
):
    monkeypatch.setattr(hub, "repos", {})
    upload_media_models(release_directory)
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    config = AutoConfig.from_pretrained(encoder, id2label={0: "negative", 1: "positive"}, initializer_range=0.5)
    for component in (tokenizer, AutoModelForSequenceClassification.from_config(config)):
        component.save_pretrained(tmp_path / "classifier")
    main(["start", str(tmp_path / "classifier"), "--output_dir", str(tmp_path / "start")])
    video = b64encode(write_media(tmp_path / "clip.mp4", make_tone(1), [PORTRAIT_IMAGE] * 5).read_bytes()).decode()
    requests = [{"inputs": SAMPLE_TEXTS}, {"inputs": [{"media": video, "text": SAMPLE_TEXTS[0]}]}]
    checkpoints = [tmp_path / "start", release_directory / "media"]
    for audio_encoder in (
        write_tiny_backbone(tmp_path / "whisper", "audio"),
        write_wav2vec2_backbone(tmp_path / "w2v"),
    ):
        model, processor = build_model(
            "tmrn", encoder, modalities="text audio", finetune_audio_encoder=True, audio_encoder=audio_encoder
        )
        processor.extractor = {"audio_encoder": "waveform", "vision_encoder": None}
        checkpoints.append(audio_encoder / "checkpoint")
        save_checkpoint(model, processor, checkpoints[-1])
    assert_handlers_match_pipeline(checkpoints, requests, tmp_path)


def test_disable_tf32_sets_and_restores_cudnn_flag():
    # No GPU is required: `disable_tf32` reads only `is_cuda`, and the cuDNN flags can be set on any machine.
    script = """
import sys, torch
from types import SimpleNamespace
sys.path.insert(0, sys.argv[1])
from hf_msa.acceleration.patching import disable_tf32
with disable_tf32(SimpleNamespace(parameters=lambda: iter([SimpleNamespace(is_cuda=True)]))):
    print(torch.backends.cudnn.allow_tf32)
print(torch.backends.cudnn.allow_tf32)
"""
    assert run_python("-c", script, TESTS_DIRECTORY.parent).split() == ["False", "True"]
