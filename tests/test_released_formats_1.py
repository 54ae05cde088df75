"""Checkpoints and prepared datasets of format 1 load, and reproduce the predictions of the release that wrote them."""

import json
import tarfile
from pathlib import Path

import pytest
from datasets import load_dataset
from factories import load_pipeline, read_csv, read_results
from transformers import AutoModel, AutoProcessor, pipeline

from hf_msa.cli import main

parametrize_released_models = pytest.mark.parametrize("name", ["tmrn", "qmf"])


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats-1")
    with tarfile.open(Path(__file__).parent / "fixtures/formats-1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def read_test_predictions(path):
    return [float(row["prediction"]) for row in read_csv(path) if row["split"] == "test"]


@parametrize_released_models
def test_evaluate_and_predict_reproduce_released_results(release_directory, name, tmp_path, capsys):
    checkpoint = release_directory / name
    data = str(release_directory / "dataset")
    main(["evaluate", str(checkpoint), "--data", data, "--json"])
    assert json.loads(capsys.readouterr().out)["mae"] == pytest.approx(read_results(checkpoint)["test"]["mae"])
    main(["predict", str(checkpoint), data, "--output", str(tmp_path / "scores.csv")])
    expected = read_test_predictions(checkpoint / "predictions.csv")
    assert read_test_predictions(tmp_path / "scores.csv") == pytest.approx(expected, abs=1e-5)


@parametrize_released_models
def test_auto_classes_and_pipeline_reproduce_released_predictions(release_directory, name):
    checkpoint = str(release_directory / name)
    clips = load_dataset(str(release_directory / "dataset"))["test"]
    expected = pytest.approx(read_test_predictions(release_directory / name / "predictions.csv"), abs=1e-5)
    inputs = AutoProcessor.from_pretrained(checkpoint, trust_remote_code=True).collate(clips.to_list())
    assert AutoModel.from_pretrained(checkpoint)(**inputs).logits[:, 0].tolist() == expected
    scorer = pipeline("multimodal-sentiment", model=checkpoint, trust_remote_code=True)
    assert [result["score"] for result in scorer(clips)] == expected


def test_qmf_reproduces_released_subset_scores(release_directory):
    clips = load_dataset(str(release_directory / "dataset"))["test"]
    results = load_pipeline(str(release_directory / "qmf"))(clips, subsets=True)
    expected_subsets = json.loads((release_directory / "qmf-subsets.json").read_text())
    for result, expected in zip(results, expected_subsets, strict=True):
        assert result["subsets"] == pytest.approx(expected, abs=1e-5)


@parametrize_released_models
def test_push_preserves_released_results(release_directory, name, hub):
    repo_id = f"tester/released-{name}"
    main(["push", str(release_directory / name), repo_id])
    uploaded_results = json.loads(hub.repos["models", repo_id].files["results.json"])
    assert uploaded_results == read_results(release_directory / name)
