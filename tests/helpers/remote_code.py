"""Assertion that checkpoints reproduce their predictions in a process that cannot import hf_msa."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from factories import read_csv

from hf_msa.data.sample import make_sample


def assert_reproduces_without_package(checkpoints, tmp_path, python=sys.executable, pipeline_only=(), **environment):
    """Runs load_without_package.py and compares its scores with the test predictions of each run.

    Args:
        checkpoints: Mapping from a checkpoint path or Hub id to the run directory that contains predictions.csv.
        tmp_path: Working directory of the subprocess.
        python: Path of the Python interpreter.
        pipeline_only: The checkpoints to load only as a pipeline, which itself uses AutoModel and AutoProcessor.
        **environment: Additional environment variables.
    """
    (tmp_path / "clips.json").write_text(json.dumps(make_sample().splits["test"].to_list()))
    environment["PIPELINE_ONLY_CHECKPOINTS"] = "\n".join(pipeline_only)
    process = subprocess.run(
        [python, "-I", Path(__file__).parent / "load_without_package.py", "clips.json", *checkpoints],
        env=os.environ | {"HF_HOME": str(tmp_path / "empty-cache"), **environment},
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    scores = json.loads(process.stdout)
    for checkpoint, run_directory in checkpoints.items():
        rows = read_csv(run_directory / "predictions.csv")
        expected = [float(row["prediction"]) for row in rows if row["split"] == "test"]
        # The script uses the pipeline and two Auto classes, and for a Hub id also two model card snippets.
        loading_method_count = 1 if checkpoint in pipeline_only else 3 if Path(checkpoint).is_dir() else 5
        assert scores[checkpoint] == [pytest.approx(expected, abs=1e-5)] * loading_method_count
