"""Tests for parsing training flags and recipes."""

import os
import subprocess
import sys

import pytest
from factories import MODELS, run_expecting_error

from hf_msa.core import MSAConfig
from hf_msa.tasks import build_task
from hf_msa.training.config import arguments
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.config.recipe_files import list_recipe_names


@pytest.mark.parametrize("name", MODELS)
def test_model_has_corpus_recipes_and_all_recipes_parse(name):
    recipes = list_recipe_names(MODELS[name])
    assert {"mosi", "mosei", "sample", "ravdess", "sims", "meld", "mosei-emotions"} <= set(recipes)
    for recipe in recipes:
        assert parse_settings(["--model", name, "--recipe", recipe]).recipe["model"] == name


def test_flags_override_recipe_with_bom_and_crlf(tmp_path):
    recipe = tmp_path / "my.yaml"
    text = "model: qmf\r\nlearning-rate: 2e-4\r\ndropout: 0\r\nwindow_sizes: [2, 5]\r\nseed: 1\r\n"
    recipe.write_bytes(text.encode("utf-8-sig"))
    settings = parse_settings(["--recipe", str(recipe), "--seed", "7", "--hub_token", "secret"])
    assert (settings.model_name, settings.training.learning_rate, settings.training.seed) == ("qmf", 2e-4, 7)
    assert (settings.config["dropout"], settings.config["window_sizes"]) == (0, [2, 5])
    assert "secret" not in str(settings.recipe)


@pytest.mark.parametrize("has_native_support", [True, False])
def test_bf16_defaults_to_native_support_unless_set(monkeypatch, has_native_support):
    monkeypatch.setattr(arguments, "has_native_bf16", lambda use_cpu: has_native_support)
    assert parse_settings([]).training.bf16 is has_native_support
    assert parse_settings(["--bf16", str(not has_native_support)]).training.bf16 is not has_native_support


def test_model_recipe_partially_overrides_corpus_recipe():
    recipe = parse_settings(["--model", "qmf", "--recipe", "sims"]).recipe
    assert (recipe["text_encoder"], recipe["metrics"]) == ("google-bert/bert-base-chinese", "sims")
    assert (recipe["learning_rate"], parse_settings(["--recipe", "sims"]).recipe["learning_rate"]) == (3e-3, 2e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": "mlut"}, "mult, qmf"),
        ({"num_layer": 2}, "did you mean '--num_layers'"),
        ({"num_layers": 0}, "must be at least 1"),
        ({"num_heads": 5}, "must divide"),
        ({"learning_rate": "fast"}, "--learning_rate"),
        ({"recipe": "imdb"}, "mosei-emotions, mosi, "),
        ({"recipe": "absent.yaml"}, "absent.yaml"),
        ({"finetune_audio_encoder": True, "freeze_audio_encoder": True}, "mutually exclusive"),
        ({"text_encoder": "no/encoder"}, "cannot load the text encoder"),
        ({"data": "absent.pkl"}, "no such file"),
        ({"init_from": "no/checkpoint"}, "neither a directory nor an accessible Hub model"),
        ({"eval_strategy": "no"}, "best checkpoint"),
        ({"metric_for_best_model": "accuracy"}, "metric_for_best_model"),
    ],
    ids=str,
)
def test_invalid_flag_reports_single_line_error(encoder, tmp_path, overrides, message):
    values = {"model": "tmrn", "text_encoder": encoder, "output_dir": tmp_path, "bf16": False} | overrides
    flags = [f"--{name}={value}" for name, value in values.items()]
    assert message in run_expecting_error("train", *flags)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat: 1", "did you mean 'learning_rate'"),
        ("- a", "flag: value"),
        ("seed: 1\nseed: 2", "duplicate key 'seed'"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_invalid_recipe_reports_single_line_error(tmp_path, text, message):
    (tmp_path / "my.yaml").write_text(text)
    assert message in run_expecting_error("train", "--recipe", tmp_path / "my.yaml")


@pytest.mark.parametrize(("user_environment", "expected"), [({}, "None"), ({"OMP_NUM_THREADS": "1"}, "1")])
def test_use_all_cores_unsets_only_launcher_thread_limit(user_environment, expected):
    child_script = (
        "import os; from hf_msa.cli.process_setup import use_all_cores; "
        "use_all_cores(); print(os.environ.get('OMP_NUM_THREADS'))"
    )
    launcher_script = (
        "import os, subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]],"
        "env=os.environ | {'OMP_NUM_THREADS': '1', 'ACCELERATE_MIXED_PRECISION': 'no'})"
    )
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | user_environment
    output = subprocess.check_output([sys.executable, "-c", launcher_script, child_script], env=environment, text=True)
    assert output.strip() == expected


def test_metric_name_containing_auto_is_preserved():
    config = MSAConfig(problem_type="multi_label_classification", id2label={0: "autonomy", 1: "joy"})
    args = parse_settings(["--metric_for_best_model", "weighted_accuracy_autonomy"]).training
    args.resolve_best_metric(build_task(config))
    assert args.metric_for_best_model == "weighted_accuracy_autonomy"
