"""Import tests for the benchmark scripts, which depend on internal names and are not run by any other test."""

import runpy
from pathlib import Path

import pytest

BENCHMARKS_DIRECTORY = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize("script", sorted(BENCHMARKS_DIRECTORY.glob("*.py")), ids=lambda script: script.stem)
def test_benchmark_imports_and_has_docstring(script, monkeypatch):
    if script.stem == "onnx_latency":
        pytest.importorskip("onnxruntime")
    monkeypatch.syspath_prepend(BENCHMARKS_DIRECTORY)
    assert runpy.run_path(str(script))["__doc__"]
