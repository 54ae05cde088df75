"""Tests Hub revisions of models and datasets, commit messages, licenses and `--device`."""

import pytest
import torch
from factories import build_flags, read_csv, read_results, run_expecting_error, train_model, write_dataset
from huggingface_hub import ModelCard

from hf_msa import load_data
from hf_msa.cli import main


def run_cli(*argv):
    main([str(argument) for argument in argv])


def test_revision_selects_model_branch_for_push_predict_and_train(runs, hub, encoder, dataset, tmp_path):
    repo_id = "tester/branches"
    run_cli("push", runs["tmrn"], repo_id)
    run_cli("push", runs["qmf"], repo_id, "--revision", "v2", "--commit_message", "Try QMF", "--license", "mit")
    repo = hub.repos["models", repo_id]
    assert repo.branches["v2"].message == "Try QMF"
    cards = [ModelCard(branch.files["README.md"].decode()).data for branch in (repo, repo.branches["v2"])]
    assert [card.license for card in cards] == [None, "mit"] and cards[1].eval_results

    for name, flags in (("tmrn", []), ("qmf", ["--revision", "v2"])):
        run_cli("predict", repo_id, "sample", "--split", "test", "--output", tmp_path / "s.csv", *flags)
        expected_rows = [row for row in read_csv(runs[name] / "predictions.csv") if row["split"] == "test"]
        for column in ("prediction", "low", "confidence"):
            actual = [float(row[column]) for row in read_csv(tmp_path / "s.csv")]
            assert actual == pytest.approx([float(row[column]) for row in expected_rows], abs=1e-5)

    results = train_model("qmf", encoder, dataset, tmp_path / "fine-tuned", init_from=repo_id, revision="v2")
    assert results["earlier_data"] == [read_results(runs["qmf"])["data"]["name"]]
    assert "'v3'" in run_expecting_error("evaluate", repo_id, "--revision", "v3", "--data", "sample")
    assert "is a local path" in run_expecting_error("evaluate", runs["qmf"], "--revision", "v2", "--data", "sample")


def test_dataset_revision_selects_dataset_branch(hub, dataset, tmp_path):
    run_cli("push", dataset, "tester/clips")
    small_dataset = write_dataset(tmp_path / "small", {"train": 5, "validation": 4, "test": 3})
    run_cli("push", small_dataset, "tester/clips", "--revision", "small", "--commit_message", "Add subset")
    assert hub.repos["datasets", "tester/clips"].branches["small"].message == "Add subset"
    for source in ("tester/clips", "hf://datasets/tester/clips"):
        test_sizes = [len(load_data(source, dataset_revision=revision)["test"]) for revision in (None, "small")]
        assert test_sizes == [11, 3]
    message = run_expecting_error("prepare", dataset, tmp_path / "new", "--dataset_revision", "small")
    assert "requires a Hub dataset id" in message


def test_model_card_contains_hub_metadata_and_requirements(encoder, dataset, tmp_path):
    train_model("lf-lstm", encoder, dataset, tmp_path, license="cc-by-nc-4.0", language="en", device="cpu")
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.license, card.data.language) == ("cc-by-nc-4.0", ["en"])
    assert card.data.pipeline_tag == "text-classification"
    requirements = (tmp_path / "requirements.txt").read_text().split()
    assert requirements and all(f"`{requirement}`" in card.text for requirement in requirements)


@pytest.mark.skipif(torch.accelerator.is_available(), reason="requires a machine without a GPU")
def test_unavailable_device_is_rejected(runs, encoder):
    assert "available devices: cpu" in run_expecting_error(
        "evaluate", runs["qmf"], "--data", "sample", "--device", "cuda"
    )
    assert "available devices: cpu" in run_expecting_error("train", *build_flags("qmf", encoder, device="gpu"))
