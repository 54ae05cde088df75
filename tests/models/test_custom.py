"""Tests for custom models that are defined in files outside the package."""

import importlib
import json
import shutil

import pytest
from factories import EXAMPLE_MODEL_FILE, build_flags, read_csv, read_results, run_expecting_error, train_model
from remote_code import assert_reproduces_without_package
from transformers import AutoModel

import hf_msa
from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.models.custom import compute_code_checksum, find_model
from hf_msa.testing import check_model


@pytest.fixture
def model_file_factory(tmp_path):
    def write_model_file(*replacements, name="my fusion.py"):
        source = EXAMPLE_MODEL_FILE.read_text()
        for old, new in replacements:
            assert old in source
            source = source.replace(old, new)
        (tmp_path / name).write_text(source)
        return tmp_path / name

    return write_model_file


@pytest.fixture(scope="module")
def custom_run(tmp_path_factory, encoder):
    """The run directory of a two-file custom model. The source files are deleted after training."""
    source_directory = tmp_path_factory.mktemp("code")
    output_directory = tmp_path_factory.mktemp("custom") / "run"
    (source_directory / "gating.py").write_text("def apply_gate(x):\n    return x.sigmoid()\n")
    source = EXAMPLE_MODEL_FILE.read_text().replace(
        "self.gate(summaries).sigmoid()", "apply_gate(self.gate(summaries))"
    )
    source = source.replace("import torch\n", "import torch\nfrom gating import apply_gate\n")
    (source_directory / "my-fusion.py").write_text(source + '\nif __name__ == "__main__":\n    import hf_msa\n')
    train_model(
        source_directory / "my-fusion.py", encoder, "sample", output_directory, learning_rate=5e-3, num_train_epochs=5
    )
    shutil.rmtree(source_directory)
    return output_directory


def test_example_model_passes_contract_and_matches_docs():
    check_model(EXAMPLE_MODEL_FILE)
    assert len(EXAMPLE_MODEL_FILE.read_text().splitlines()) < 60
    guide = (EXAMPLE_MODEL_FILE.parents[1] / "docs/adding-a-model.md").read_text()
    assert EXAMPLE_MODEL_FILE.read_text().partition("\n\n")[2] in guide


def test_check_model_detects_padding_dependence(model_file_factory):
    with pytest.raises(AssertionError, match="depends on padding"):
        check_model(
            model_file_factory(("masked_mean(self.encoders[m](values), mask)", "self.encoders[m](values).mean(1)"))
        )


def test_custom_model_trains_and_logs_auxiliary_loss(custom_run):
    results = read_results(custom_run)
    assert results["test"]["corr"] > 0.6 and results["own_losses"]["loss_agreement"] > 0
    assert results["model"] == "gated-sum" and str(custom_run.parents[1]) not in (custom_run / "README.md").read_text()
    assert not list(custom_run.glob("msa_models*"))  # No built-in model code is bundled.


def test_custom_checkpoint_loads_without_source_file_or_package(custom_run, hub, tmp_path):
    main(["push", str(custom_run), "tester/custom-model", "--trust_remote_code"])
    assert_reproduces_without_package({str(custom_run): custom_run, "tester/custom-model": custom_run}, tmp_path)


def test_commands_require_trust_remote_code(custom_run, tmp_path, capsys):
    checkpoint = custom_run.copy(tmp_path / "copy")
    marker = tmp_path / "ran"
    with (checkpoint / "my_fusion.py").open("a") as file:
        file.write(f"open({str(marker)!r}, 'w').close()\n")
    commands = [
        ["evaluate", checkpoint, "--data", "sample", "--json"],
        ["predict", checkpoint, "sample", "--output", tmp_path / "scores.csv"],
        ["explain", checkpoint, "--text", "good", "--output", tmp_path / "page.html"],
        ["train", "--init_from", checkpoint, "--max_steps", "1", "--output_dir", tmp_path / "fine_tuned"],
    ]
    for command in [*commands, ["push", checkpoint, "tester/x"], ["demo", checkpoint]]:
        assert "--trust_remote_code" in run_expecting_error(*command)
    main(["compare", str(checkpoint), str(custom_run), "--output_dir", str(tmp_path / "table")])
    assert not marker.exists()
    capsys.readouterr()
    for command in commands:
        main([*map(str, command), "--trust_remote_code"])
    assert json.loads(capsys.readouterr().out.splitlines()[0])["mae"] == pytest.approx(
        read_results(custom_run)["test"]["mae"]
    )
    assert marker.exists() and read_results(tmp_path / "fine_tuned")["fresh_layers"] == []


@pytest.mark.parametrize("line", ["trust_remote_code: true", f"model: {EXAMPLE_MODEL_FILE}"])
def test_recipe_cannot_enable_code_execution(line, tmp_path):
    (tmp_path / "recipe.yaml").write_text(line)
    assert "a recipe cannot" in run_expecting_error("train", "--recipe", tmp_path / "recipe.yaml")


def test_modified_model_file_invalidates_completed_run(model_file_factory, encoder, dataset, tmp_path):
    train_model(model_file_factory(), encoder, dataset, tmp_path / "run", max_steps=1)
    modified_file = model_file_factory((".sigmoid()", ".tanh()"))
    assert "the model's code" in run_expecting_error(
        "train", *build_flags(modified_file, encoder, dataset, tmp_path / "run", num_train_epochs=2, max_steps=1)
    )


def test_compare_and_search_accept_custom_model_and_flags(encoder, dataset, tmp_path):
    flags = build_flags("tmrn", encoder, dataset, tmp_path / "table", max_steps=1, agreement=0.5)[2:]
    main(["compare", "--model", "tmrn", str(EXAMPLE_MODEL_FILE), "--seeds", "1", *flags])
    assert [row["run"] for row in read_csv(tmp_path / "table/comparison.csv") if row["metric"] == "mae"] == [
        "tmrn",
        "gated-sum",
    ]
    assert read_results(tmp_path / "table/gated-sum/seed-1")["recipe"]["agreement"] == 0.5
    main(
        [
            "search",
            "--trials",
            "1",
            *build_flags(EXAMPLE_MODEL_FILE, encoder, dataset, tmp_path / "search", max_steps=1),
        ]
    )
    assert str(EXAMPLE_MODEL_FILE) in (tmp_path / "search/best-recipe.yaml").read_text()


@pytest.mark.parametrize(
    "replacements",
    [
        [("    config: GatedSumConfig\n", "    config: GatedSumConfig\n    word_level = True\n")],
        [('"gated-sum"\n', '"gated-sum"\n    static_text = True\n')],
    ],
    ids=["word_level", "static_text"],
)
def test_custom_model_supports_word_level_and_static_text(replacements, model_file_factory, encoder, dataset, tmp_path):
    file = model_file_factory(*replacements)
    check_model(file)
    assert train_model(file, encoder, dataset, tmp_path / "run", max_steps=1)["test"]["mae"] > 0


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (('"gated-sum"', '"tmrn"'), "is already registered"),
        (('"gated-sum"', '"bert"'), "is already registered"),
        (("    config: GatedSumConfig\n", ""), "must declare `config: YourConfig`"),
        (("(MSAModel)", ""), "must define one subclass"),
        (("import torch\n", "import torch\nimport hf_msa\n"), "line 4: cannot bundle `import hf_msa`"),
        (("import torch\n", "import torch\nfrom hf_msa.data.schema import SPLITS\n"), "import from hf_msa.core"),
        (("import torch\n", "import torch\nfrom hf_msa.core import layers\n"), "not the module itself"),
        (("import torch\n", "import torch\n__import__('hf_msa').train(model=__file__)\n"), "when it is imported"),
        (("agreement: float", "seed: float"), "name of a training flag"),
        ((".square().mean()", ".square()"), "must be a scalar"),
        (("int = setting(32,", "tuple = setting((1, 2),"), "a list"),
        (("self.task.width", "2"), "must return shape (8, 1), got (8, 2)"),
    ],
)
def test_invalid_model_file_reports_single_line_error(replacement, message, model_file_factory, encoder, tmp_path):
    assert message in run_expecting_error(
        "train", *build_flags(model_file_factory(replacement), encoder, output_dir=tmp_path / "run")
    )


def test_model_class_without_source_file_raises_input_error():
    namespace = {"__name__": "builtins"}
    exec(EXAMPLE_MODEL_FILE.read_text(), namespace)
    with pytest.raises(InputError, match="writefile"):
        hf_msa.train(model=namespace["GatedSumModel"])


def test_values_set_in_build_persist_after_training_and_loading(model_file_factory, encoder, dataset, tmp_path):
    initialization_code = """        nn.init.constant_(self.gate.bias, 5)
        self.register_buffer("gain", torch.full((1,), 3.0), persistent=False)
        self.head ="""
    file = model_file_factory(
        ("        self.head =", initialization_code),
        ("self.head((", "self.head(self.gain * ("),
        ("import torch\n", "from __future__ import annotations\n\nimport torch\n"),
        (
            "class GatedSumModel",
            'if __name__ == "__main__":\n    import hf_msa\nelse:\n    Base = MSAModel\n\nclass GatedSumModel',
        ),
        ("(MSAModel)", "(Base)"),
    )
    results = train_model(file, encoder, dataset, tmp_path / "run", max_steps=1, hidden_size=4)
    assert results["validation"]["mae"] == pytest.approx(results["validation_mae_by_step"]["1"], abs=1e-5)
    model = AutoModel.from_pretrained(tmp_path / "run", trust_remote_code=True)
    assert model.gate.bias.tolist() == pytest.approx([5] * 4, abs=0.01) and model.gain == 3


def test_model_class_is_reloaded_from_current_source_files(model_file_factory, encoder, tmp_path, monkeypatch):
    file = model_file_factory(
        ("import torch\n", "import torch\nfrom msa_sizes import SIZE\n"),
        ("setting(32", "setting(SIZE"),
        name="msa_custom.py",
    )
    (tmp_path / "msa_sizes.py").write_text("SIZE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("msa_custom")
    original_checksum = compute_code_checksum(find_model(str(file)))
    (tmp_path / "msa_sizes.py").write_text("SIZE = 22")
    model, _ = hf_msa.new_model(model=module.GatedSumModel, text_encoder=encoder)
    assert model.config.hidden_size == 22 and compute_code_checksum(type(model)) != original_checksum
    file.write_text(file.read_text() + "class Ablated(GatedSumModel):\n    pass\n")
    with pytest.raises(InputError, match="resolves to the model class Ablated"):
        hf_msa.new_model(model=module.GatedSumModel, text_encoder=encoder)
