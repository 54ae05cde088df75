"""Checkpoints and prepared datasets of format 2 load, and reproduce the predictions of the release that wrote them."""

import shutil

import pytest
from datasets import load_dataset
from factories import load_weights, read_csv, read_results, train_model
from released import extract_release, upload_media_models
from transformers import pipeline

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.cli import main
from hf_msa.core import MSAModel
from hf_msa.inference.pipeline import MSAPipeline

DATASET_BY_CHECKPOINT = {
    "custom": "regression-dataset",
    "calibrated": "regression-dataset",
    "classes": "classes-dataset",
    "multi-label": "multi-label-dataset",
    "media": "raw/label.csv",
}


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    return extract_release(tmp_path_factory.mktemp("formats-2"))


@pytest.fixture
def pinned_media_models(release_directory, hub, monkeypatch):
    monkeypatch.setattr(hub, "repos", {})
    upload_media_models(release_directory)


def parse_cell(cell):
    try:
        return float(cell)
    except ValueError:
        return cell


@pytest.mark.parametrize("name", DATASET_BY_CHECKPOINT)
def test_predict_reproduces_released_output(name, release_directory, pinned_media_models, tmp_path, monkeypatch):
    monkeypatch.chdir(release_directory)
    main(
        ["predict", name, DATASET_BY_CHECKPOINT[name], "--output", str(tmp_path / "scores.csv"), "--trust_remote_code"]
    )
    expected_rows = read_csv(release_directory / f"expected/{name}.csv")
    for row, expected in zip(read_csv(tmp_path / "scores.csv"), expected_rows, strict=True):
        expected_values = {column: parse_cell(cell) for column, cell in expected.items()}
        assert {column: parse_cell(row[column]) for column in expected} == pytest.approx(expected_values, abs=1e-4)


def test_custom_model_checkpoint_supports_fine_tuning(release_directory, tmp_path):
    checkpoint = release_directory / "custom"
    data = release_directory / "regression-dataset"
    flags = ["--init_from", checkpoint, "--data", data, "--output_dir", tmp_path, "--num_train_epochs", 4]
    main(["train", *map(str, flags), "--trust_remote_code"])
    assert read_results(tmp_path)["fresh_layers"] == []
    initial, trained = load_weights(checkpoint), load_weights(tmp_path)
    assert initial.keys() == trained.keys()
    assert 0 < max((trained[name] - initial[name]).abs().max() for name in initial) < 0.05


def test_model_file_from_released_guide_trains(release_directory, tmp_path):
    model_file = str(release_directory / "own_model.py")
    data = release_directory / "regression-dataset"
    results = train_model(
        model_file, release_directory / "encoder", data, tmp_path, hidden_size=8, select_fusion_weight=False
    )
    assert results["validation"] == pytest.approx(read_results(release_directory / "custom")["validation"], abs=1e-3)


@pytest.mark.parametrize("task", ["multimodal-sentiment", None])
def test_registered_model_uses_installed_pipeline(task, release_directory):
    scorer = pipeline(task, model=str(release_directory / "calibrated"), trust_remote_code=True)
    assert type(scorer) is MSAPipeline
    results = scorer(load_dataset(str(release_directory / "regression-dataset"))["test"])
    rows = [row for row in read_csv(release_directory / "expected/calibrated.csv") if row["split"] == "test"]
    expected = [float(row["prediction"]) for row in rows]
    assert [result["score"] for result in results] == pytest.approx(expected, abs=1e-5)


def test_custom_model_that_imports_removed_module_loads_and_saves(release_directory, tmp_path):
    checkpoint = shutil.copytree(release_directory / "custom", tmp_path / "custom")
    with (checkpoint / "own_model.py").open("a") as file:
        file.write("from .msa_core_summaries import MeanSummary\nfrom .msa_tasks_base import shortest\n")
    scorer = CheckpointReference(str(checkpoint), trust_remote_code=True).load_pipeline()
    assert isinstance(scorer.model, MSAModel)
    scorer.save_pretrained(tmp_path / "copy")
    reloaded = CheckpointReference(str(tmp_path / "copy"), trust_remote_code=True).load_pipeline()
    assert reloaded("the film was good")["score"] == scorer("the film was good")["score"]
