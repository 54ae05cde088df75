"""Tests for bundled code, training and prediction with the minimum supported Python and torch versions."""

import ast
import os
import subprocess
from pathlib import Path

import pytest
from factories import build_flags, parametrize_representative_models, read_csv
from remote_code import assert_reproduces_without_package

REPOSITORY_ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def minimum_python():
    python = os.environ.get("HF_MSA_OLDEST_PYTHON")
    if not python:
        pytest.skip("HF_MSA_OLDEST_PYTHON is not set; run `make test-oldest`")
    script = "import platform, torch; print(platform.python_version(), torch.__version__)"
    versions = run_command(python, "-c", script).split()
    assert [version.split(".")[:2] for version in versions] == [["3", "12"], ["2", "11"]]
    return python


def run_command(*command):
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_source_parses_as_python_3_12():
    for path in [REPOSITORY_ROOT / "train.py", *REPOSITORY_ROOT.glob("hf_msa/**/*.py")]:
        assert ast.parse(path.read_bytes(), path, feature_version=(3, 12))


def test_all_modules_import_on_minimum_versions(minimum_python):
    paths = REPOSITORY_ROOT.glob("hf_msa/**/[a-z]*.py")
    modules = (".".join(path.relative_to(REPOSITORY_ROOT).with_suffix("").parts) for path in paths)
    assert run_command(minimum_python, "-c", f"import {', '.join(modules)}; print('imported')") == "imported\n"


def test_checkpoints_reproduce_predictions_on_minimum_versions(minimum_python, runs, tmp_path):
    checkpoints = {str(run_directory): run_directory for run_directory in runs.values()}
    assert_reproduces_without_package(checkpoints, tmp_path, minimum_python)


@parametrize_representative_models
def test_train_and_predict_agree_on_minimum_versions(minimum_python, name, encoder, dataset, tmp_path):
    run_directory = tmp_path / "run"
    scores = tmp_path / "scores.csv"
    flags = build_flags(name, encoder, dataset, run_directory, num_train_epochs=2, bf16=name == "tmrn")
    run_command(minimum_python, "train.py", *flags)
    script = "from hf_msa.cli import main; main()"
    run_command(minimum_python, "-c", script, "predict", run_directory, dataset, "--output", scores)
    expected = {row["id"]: row["prediction"] for row in read_csv(run_directory / "predictions.csv")}
    assert expected.items() < {row["id"]: row["prediction"] for row in read_csv(scores)}.items()
