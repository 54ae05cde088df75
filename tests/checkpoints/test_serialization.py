"""Tests the bundled code, requirements and file modes of a saved checkpoint."""

import ast
import os
import shutil
import stat

import pytest
from factories import MODELS, build_model, parametrize_all_models, train_model
from released import extract_release

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.cli import main
from hf_msa.core.remote_code import get_bundled_sources
from hf_msa.core.serialization import HANDLER_SOURCE
from hf_msa.training.run_directory import RunDirectory


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    return extract_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def group_writable_umask():
    previous = os.umask(0o002)
    yield
    os.umask(previous)


def find_unexpected_modes(directory):
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in directory.rglob("*")}
    return {path.name: oct(mode) for path, mode in modes.items() if mode != (0o775 if path.is_dir() else 0o664)}


@parametrize_all_models
def test_bundled_code_has_python_3_11_syntax(name):
    for module, source in (get_bundled_sources(MODELS[name]) | {"handler": HANDLER_SOURCE}).items():
        assert ast.parse(source, module, feature_version=(3, 11))


@pytest.mark.parametrize("operation", ["push", "save in place"])
@pytest.mark.parametrize("name", ["calibrated", "custom"])
def test_released_checkpoint_is_upgraded_to_current_code_and_requirements(
    name, operation, release_directory, hub, tmp_path, monkeypatch
):
    directory = shutil.copytree(release_directory / name, tmp_path / name)
    if operation == "push":
        monkeypatch.setattr(hub, "repos", {})
        main(["push", str(directory), "tester/upgraded", "--trust_remote_code"])
        files = hub.repos["models", "tester/upgraded"].files
    else:
        CheckpointReference(str(directory), trust_remote_code=True).load_pipeline().save_pretrained(directory)
        files = {path.name: path.read_bytes() for path in directory.iterdir()}
    for module, source in get_bundled_sources(MODELS["tmrn"]).items():
        if not module.startswith("msa_models"):
            assert files[f"{module}.py"].decode() == source, module
    for text in (files["requirements.txt"].decode(), files["README.md"].decode()):
        assert all(requirement in text for requirement in ("torch>=2.6", "ftfy", "py3langid"))
        assert "torch>=2.11" not in text and "Python 3.12" not in text


def test_save_pretrained_respects_umask(encoder, tmp_path, group_writable_umask):
    build_model("lf-lstm", encoder)[0].save_pretrained(tmp_path / "model")
    assert find_unexpected_modes(tmp_path) == {}


def test_prepare_and_train_respect_umask(encoder, dataset, tmp_path, group_writable_umask, monkeypatch):
    original_finish = RunDirectory.mark_complete
    unexpected_modes = {}
    filenames = set()

    # Record the modes before `finish` deletes the intermediate checkpoints.
    def record_modes_and_finish(run_directory, results):
        unexpected_modes.update(find_unexpected_modes(tmp_path))
        filenames.update(path.name for path in tmp_path.rglob("*.safetensors"))
        original_finish(run_directory, results)

    monkeypatch.setattr(RunDirectory, "mark_complete", record_modes_and_finish)
    main(["prepare", str(dataset / "data/train.parquet"), str(tmp_path / "prepared")])
    train_model("self-mm", encoder, dataset, tmp_path / "run", max_steps=1, lora_rank=2)
    assert filenames == {"model.safetensors", "lora.safetensors", "clip_state.safetensors"}
    assert unexpected_modes | find_unexpected_modes(tmp_path) == {}
