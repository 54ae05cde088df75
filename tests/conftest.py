"""Shared fixtures. The tests use an empty cache and a mock Hub on 127.0.0.1, and contact no other host."""

import atexit
import gc
import os
import shutil
import tempfile

import pytest
from local_hub import LocalHub

LOCAL_HUB = LocalHub()
HF_HOME_DIRECTORY = tempfile.mkdtemp(prefix="hf-msa-tests-")
atexit.register(shutil.rmtree, HF_HOME_DIRECTORY, ignore_errors=True)

# The Hugging Face libraries read these environment variables at import time, and subprocesses inherit them.
for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING")) and not name.startswith("HF_MSA")]:
    del os.environ[name]
os.environ.update(
    HF_HOME=HF_HOME_DIRECTORY,
    HF_ENDPOINT=LOCAL_HUB.url,
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    OMP_NUM_THREADS="1",  # For the tiny test models, thread synchronization costs more than it saves.
)
# `make test-gpu` sets HF_MSA_TEST_GPU. All other tests assert on values computed on CPU.
if not os.environ.get("HF_MSA_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Disables garbage collection while the test modules import torch and transformers."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


def pytest_runtest_logstart():
    """Frees the garbage of the previous test, and excludes all live objects from later garbage collections.

    Every training run calls `gc.collect()`, which would otherwise scan about a million objects of imported modules.
    """
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    """Makes all objects collectable again, because triton reports frozen objects as leaks at exit."""
    gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def cache_run_plots():
    """Draws plots.png once per task and list of labels, because drawing it takes a tenth of a small training run."""
    from hf_msa.reporting.plots import plot_run

    images = {}

    def plot_run_once(path, history, rows, task):
        key = (type(task), *task.names)
        if key in images:
            path.write_bytes(images[key])
        else:
            plot_run(path, history, rows, task)
            images[key] = path.read_bytes()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_msa.training.run.plot_run", plot_run_once)
        yield


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", LOCAL_HUB.WRITE_TOKEN)
    return LOCAL_HUB


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    from hf_msa.testing import write_tiny_encoder

    return write_tiny_encoder(tmp_path_factory.mktemp("tiny-encoder"))


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Directory of a small prepared dataset of synthetic clips."""
    from factories import write_dataset

    return write_dataset(tmp_path_factory.mktemp("data") / "small")


@pytest.fixture(scope="session")
def runs(tmp_path_factory, encoder):
    """Output directories of TMRN and QMF runs on the sample dataset, keyed by model name."""
    from factories import REPRESENTATIVE_MODELS, train_model

    run_directories = {name: tmp_path_factory.mktemp("runs") / name for name in REPRESENTATIVE_MODELS}
    for name, directory in run_directories.items():
        train_model(
            name, encoder, "sample", directory, num_train_epochs=5, learning_rate=5e-3, encoder_learning_rate=5e-3
        )
    return run_directories
