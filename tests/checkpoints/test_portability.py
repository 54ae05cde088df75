"""Tests that checkpoints reproduce their predictions in a process without hf_msa and with an empty cache."""

import ast
import sys

from factories import MODELS, parametrize_all_models
from remote_code import assert_reproduces_without_package

from hf_msa.cli import main
from hf_msa.core.remote_code import get_bundled_sources


def test_local_checkpoint_loads_offline_without_package(runs, tmp_path):
    checkpoints = {str(directory): directory for directory in runs.values()}
    assert_reproduces_without_package(checkpoints, tmp_path, HF_HUB_OFFLINE="1")


def test_hub_checkpoint_loads_and_pushes_without_package(runs, hub, tmp_path):
    repos = {f"tester/portable-{name}": directory for name, directory in runs.items()}
    for repo_id, directory in repos.items():
        main(["push", str(directory), repo_id])
    assert_reproduces_without_package(repos, tmp_path)
    for repo_id in repos:
        original = hub.repos["models", repo_id]
        copy = hub.repos["models", f"{repo_id}-copy"]
        assert copy.private and copy.files.keys() == original.files.keys()
        assert copy.files["results.json"] == original.files["results.json"]


@parametrize_all_models
def test_bundled_code_contains_one_model_and_imports_only_allowed_packages(name):
    allowed_packages = {*sys.stdlib_module_names, "torch", "transformers", "numpy", "huggingface_hub"}
    allowed_packages |= {"filelock", "tokenizers"}  # Dependencies of torch and transformers.
    sources = get_bundled_sources(MODELS[name])
    for module, source in sources.items():
        assert not module.startswith("msa_models") or module.startswith(f"msa_models_{name.replace('-', '_')}_")
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                assert {alias.name.split(".")[0] for alias in node.names} <= allowed_packages, module
            elif isinstance(node, ast.ImportFrom) and node.level == 1:
                assert node.module in sources, module
            elif isinstance(node, ast.ImportFrom):
                assert node.module.split(".")[0] in allowed_packages, module
