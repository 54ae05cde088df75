"""Tests of the private library APIs in `compat`, and that no other module uses private APIs."""

import ast
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from transformers import Trainer, TrainingArguments

import hf_msa
from hf_msa.common.compat import TrainerHooks, get_onednn_dtypes, prepack_onednn_weight, run_onednn_linear

# The libraries document these hooks and flags for subclasses. `_replace` is the public method of named tuples.
DOCUMENTED_PRIVATE_NAMES = {
    "_init_weights",
    "_supports_sdpa",
    "_keys_to_ignore_on_load_missing",
    "_sanitize_parameters",
    "_forward",
    "_info",
    "_compute",
    "_split_generators",
    "_generate_tables",
    "_replace",
}


@pytest.mark.parametrize("dtype", get_onednn_dtypes())
def test_onednn_linear_matches_torch(dtype):
    weight = torch.randn(7, 16, dtype=dtype)
    bias = torch.randn(14, dtype=dtype)[::2]
    inputs = torch.randn(3, 5, 16, dtype=dtype)
    expected = torch.nn.functional.linear(inputs, weight, bias)
    torch.testing.assert_close(
        run_onednn_linear(inputs, prepack_onednn_weight(weight), bias), expected, atol=0.05, rtol=0.02
    )


def test_onednn_detection_matches_torch_backend():
    assert (torch.float32 in get_onednn_dtypes()) == torch.backends.mkldnn.is_available()


def test_trainer_calls_hooks_in_expected_order(tmp_path):
    calls = []
    checkpoint = tmp_path / "checkpoint-1"

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).sum()}

    class RecordingTrainer(TrainerHooks, Trainer):
        @contextmanager
        def wrap_evaluation_and_save(self):
            calls.append(("evaluate", checkpoint.exists()))
            yield

        @contextmanager
        def wrap_checkpoint_save(self):
            calls.append(("save", checkpoint.exists()))
            yield

        def on_checkpoint_files_saved(self, checkpoint_directory):
            calls.append(
                (
                    "complete",
                    [Path(checkpoint_directory, name).exists() for name in ("optimizer.pt", "trainer_state.json")],
                )
            )

        def on_checkpoint_loaded(self, checkpoint_directory):
            calls.append(("loaded", bool(self.optimizer.state)))

    def run_training(max_steps, resume_checkpoint):
        args = TrainingArguments(tmp_path, max_steps=max_steps, use_cpu=True, disable_tqdm=True)
        RecordingTrainer(Model(2, 1), args, train_dataset=[{"x": torch.ones(2)}] * 16).train(resume_checkpoint)

    run_training(1, None)
    assert calls[:3] == [("evaluate", False), ("save", False), ("complete", [True, False])]
    calls.clear()
    run_training(2, str(checkpoint))
    assert calls[0] == ("loaded", True)


def test_private_apis_are_used_only_in_compat_module():
    for file in Path(hf_msa.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        defined_names = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        defined_names |= {
            node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        }
        used_names = {node.attr for node in nodes if isinstance(node, ast.Attribute)} - defined_names
        used_names |= {node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg}
        class_members = (member for node in nodes if isinstance(node, ast.ClassDef) for member in node.body)
        used_names |= {
            member.name
            for member in class_members
            if isinstance(member, ast.FunctionDef) and hasattr(Trainer, member.name)
        }
        private_names = {
            name for name in used_names if name.startswith("_") and not name.startswith("__")
        } - DOCUMENTED_PRIVATE_NAMES
        assert not private_names or file.name == "compat.py", file
