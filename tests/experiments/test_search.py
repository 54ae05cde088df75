"""Tests for `hf-msa search`."""

import re

import pytest
import yaml
from factories import build_flags, read_results, run_expecting_error

from hf_msa.cli import main
from hf_msa.experiments import search

SEARCH_SPACE_YAML = (
    "learning_rate: {low: 1e-4, high: 1e-2, log: true}\nnum_layers: [1, 3]\nper_device_train_batch_size: [8]\n"
)


def test_search_excludes_test_split_and_best_recipe_reproduces_best_trial(
    encoder, dataset, tmp_path, capsys, monkeypatch
):
    recorded_corpora = []
    original_build = search.build_model_and_processor

    def record_corpus_and_build(settings, corpus):
        recorded_corpora.append(corpus)
        return original_build(settings, corpus)

    monkeypatch.setattr(search, "build_model_and_processor", record_corpus_and_build)
    (tmp_path / "space.yaml").write_text(SEARCH_SPACE_YAML)
    command = [
        "search",
        *build_flags("tmrn", encoder, dataset, tmp_path / "search", num_train_epochs=2, select_fusion_weight=False),
    ]
    command += ["--space", str(tmp_path / "space.yaml"), "--trials"]
    main([*command, "2"])
    main([*command, "3"])
    assert len(recorded_corpora) == 2 + 3  # The model is built once per command and once per trial.
    assert all(list(corpus.splits) == ["train", "validation"] for corpus in recorded_corpora)

    best_mae = float(re.findall(r"Best validation mae: ([\d.]+)", capsys.readouterr().out)[-1])
    recipe = tmp_path / "search/best-recipe.yaml"
    assert yaml.safe_load(recipe.read_text())["num_layers"] in (1, 3)
    main(["train", "--recipe", str(recipe), "--output_dir", str(tmp_path / "best")])
    assert read_results(tmp_path / "best")["validation"]["mae"] == pytest.approx(best_mae, abs=1e-4)
    assert "different settings" in run_expecting_error(*command, "3", "--seed", "5")


@pytest.mark.parametrize(
    ("space", "expected_message"),
    [
        ("dropuot: [0.1]", "did you mean 'dropout'"),
        ("dropout: {low: 0.5, high: 0.1}", "low < high"),
        ("dropout: [2]", "between 0 and 0.99"),
        ("dropout: 0.1", "a list of choices"),
    ],
)
def test_invalid_search_space_reports_single_line_error(encoder, tmp_path, space, expected_message):
    (tmp_path / "space.yaml").write_text(space)
    assert expected_message in run_expecting_error(
        "search", *build_flags("tmrn", encoder), "--space", tmp_path / "space.yaml"
    )
