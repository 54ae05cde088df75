"""Tests for rejecting models whose checkpoints would not reproduce their predictions."""

import pytest
import torch
from factories import EXAMPLE_MODEL_FILE, build_flags, load_weights, run_expecting_error, train_model

from hf_msa.training import run

# Each case has a statement for `build`, an expression of the pooled vector `x` for `score`, and the expected attribute.
UNSAVED_STATE_CASES = {
    "tensor": ("self.mix = torch.randn(size, size)", "x @ self.mix", "self.mix"),
    "constant tensor": ("self.mix = torch.arange(size) / size", "x * self.mix", "self.mix"),
    "list": ("self.mix = [torch.randn(size, size)]", "x @ self.mix[0]", "self.mix"),
    "dict": ("self.mix = {'a': (torch.randn(size, size),)}", "x @ self.mix['a'][0]", "self.mix"),
    "submodule": ("self.gate.mix = torch.randn(size, size)", "x @ self.gate.mix", "self.gate.mix"),
    "layers": ("self.mix = [nn.Linear(size, size)]", "self.mix[0](x)", "self.mix"),
    "numpy": ("self.mix = np.random.permutation(size)", "x[:, self.mix]", "self.mix"),
    "python": ("self.mix = random.sample(range(size), size)", "x[:, self.mix]", "self.mix"),
    "zero gate": (
        "self.mix, self.alpha = np.random.permutation(size), nn.Parameter(torch.zeros(1))",
        "x + self.alpha * x[:, self.mix]",
        "self.mix",
    ),
    "counter": ("self.mix = 0", "x + (setattr(self, 'mix', self.mix + self.training) or self.mix)", "self.mix"),
}


def write_model(directory, statement="pass", expression="x", methods=""):
    source = EXAMPLE_MODEL_FILE.read_text().replace(
        "import torch\n", "import random\n\nimport numpy as np\nimport torch\n"
    )
    source = source.replace("        self.head =", f"        {statement}\n        self.head =")
    pooled = "(self.gate(summaries).sigmoid() * summaries).sum(0)"
    source = source.replace(
        f"outputs = self.head({pooled})", f"x = {pooled}\n        outputs = self.head({expression})"
    )
    (directory / "model.py").write_text(source + methods)
    return directory / "model.py"


@pytest.fixture
def train_expecting_error(encoder, dataset, tmp_path):
    def run_model(*code_snippets, **settings):
        model_file = write_model(tmp_path, *code_snippets)
        return run_expecting_error(
            "train", *build_flags(model_file, encoder, dataset, tmp_path / "run", num_train_epochs=1, **settings)
        )

    return run_model


@pytest.mark.parametrize(
    ("statement", "expression", "attribute"), UNSAVED_STATE_CASES.values(), ids=UNSAVED_STATE_CASES
)
def test_unsaved_attribute_is_reported_before_training(
    statement, expression, attribute, train_expecting_error, tmp_path
):
    assert f"does not store {attribute}. " in train_expecting_error(statement, expression)
    assert not list(tmp_path.glob("run/checkpoint-*"))


@pytest.mark.parametrize(
    ("expression", "message"), [("nn.functional.dropout(x)", "deterministic"), ("x - 9 * x.mean(0)", "in a batch")]
)
def test_nondeterministic_score_is_rejected_before_training(expression, message, train_expecting_error, tmp_path):
    assert message in train_expecting_error("pass", expression)
    assert not list(tmp_path.glob("run/checkpoint-*"))


@pytest.mark.parametrize("bf16", [False, True])
def test_late_state_change_fails_run_and_keeps_checkpoints(bf16, train_expecting_error, tmp_path):
    expression = "x + 50 * (setattr(self, 'steps', self.steps + self.training) or self.steps > 1)"
    for _ in range(2):  # the second run resumes
        assert "does not reproduce its validation score" in train_expecting_error(
            "self.steps = 0", expression, bf16=bf16
        )
        assert list(tmp_path.glob("run/checkpoint-*/model.safetensors"))
        assert not (tmp_path / "run/results.json").exists()


def test_unsaved_statistics_fail_run(train_expecting_error):
    methods = "\n    def fit_statistics(self, batches):\n        self.offset = 5\n"
    assert "does not store self.offset. " in train_expecting_error("self.offset = 0", "x + self.offset", methods)


def test_reload_check_does_not_change_trained_weights(encoder, dataset, tmp_path, monkeypatch):
    # The unregistered tensor `noise` is used only in training, and `fit_statistics` changes the predictions.
    statement = "self.noise, self.offset = torch.rand(size), nn.Buffer(torch.tensor(np.random.rand()).float())"
    expression = "x + self.offset + (self.noise * random.random() if self.training else 0)"
    model_file = write_model(
        tmp_path, statement, expression, "\n    def fit_statistics(self, _):\n        self.offset += 5\n"
    )
    train_model(model_file, encoder, dataset, tmp_path / "checked", num_train_epochs=1)
    monkeypatch.setattr(run, "check_custom_model", lambda *_: None)
    train_model(model_file, encoder, dataset, tmp_path / "unchecked", num_train_epochs=1)
    torch.testing.assert_close(load_weights(tmp_path / "checked"), load_weights(tmp_path / "unchecked"), atol=0, rtol=0)
