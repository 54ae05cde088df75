"""Tests of the minimum library versions of bundled code."""

import ast
import importlib.metadata
import runpy
import tomllib
from pathlib import Path

import pytest

from hf_msa.core.requirements import BASE_REQUIREMENTS, MEDIA_REQUIREMENTS


def test_outdated_transformers_is_reported_before_library_imports(runs, monkeypatch):
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "5.17.0" if "transf" in name else version(name))
    with pytest.raises(ImportError, match='pip install --upgrade "transformers>='):
        runpy.run_path(runs["tmrn"] / "msa_core_requirements.py")
    statements = ast.parse((runs["tmrn"] / "msa_core_configuration.py").read_bytes()).body
    modules = [statement.module for statement in statements if isinstance(statement, ast.ImportFrom)]
    assert modules.index("msa_core_requirements") < modules.index("huggingface_hub.dataclasses")


def test_bundled_requirements_match_pyproject_minimum_versions():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    dependencies = project["dependencies"] + project["optional-dependencies"]["media"]
    minimum_versions = {dependency.partition(",")[0] for dependency in dependencies}
    # Inference supports an older torch version than training.
    assert {*BASE_REQUIREMENTS, *MEDIA_REQUIREMENTS} - minimum_versions == {"torch>=2.6"}
