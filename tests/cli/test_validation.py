"""Tests for the early validation of command-line arguments."""

import subprocess
import sys

import pytest
from factories import run_expecting_error

BLOCKED_IMPORTS_SCRIPT = (
    "import sys; sys.modules.update(torch=None, datasets=None); from hf_msa.cli import main; main()"
)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare --seeds 1 --data=missing.pkl", "missing.pkl: no such file or directory"),
        ("prepare missing.csv out", "missing.csv: no such file or directory"),
        ("predict missing sample --output scores.csv", "missing: no such file or directory"),
        ("predict . missing.mp4 --output scores.csv", "missing.mp4: no such file or directory"),
    ],
)
def test_missing_path_is_rejected_without_importing_torch_or_datasets(arguments, message, tmp_path):
    command = [sys.executable, "-c", BLOCKED_IMPORTS_SCRIPT, *arguments.split()]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (1, f"error: {message}\n")


def test_unknown_training_flag_suggests_closest_name():
    assert "did you mean '--learning_rate'?" in run_expecting_error("train", "--learning_rte", 1)
