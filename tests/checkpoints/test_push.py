"""Tests Hub uploads and the generated model card."""

import shutil

import pytest
import torch
from factories import (
    MODELS,
    build_flags,
    build_model,
    parametrize_representative_models,
    read_csv,
    read_results,
    run_expecting_error,
    train_model,
)
from huggingface_hub import ModelCard
from transformers import AutoModel

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.checkpoints.model_card import build_model_card
from hf_msa.cli import main
from hf_msa.common.errors import InputError

EXPECTED_UPLOAD_FILES = {
    "README.md",
    "requirements.txt",
    "results.json",
    "config.json",
    "model.safetensors",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    ".hf_msa_merge_base.json",
}


@parametrize_representative_models
def test_all_push_methods_upload_identical_files_without_private_data(name, encoder, dataset, hub, tmp_path):
    checkpoint = tmp_path / f"trained-{name}"
    train_model(name, encoder, dataset, checkpoint, push_to_hub=True, hub_token=hub.WRITE_TOKEN)
    (checkpoint / "notes.txt").write_text("not for the Hub")
    main(["push", str(checkpoint), f"command-{name}", "--public"])
    AutoModel.from_pretrained(checkpoint).push_to_hub(f"method-{name}")

    repos = {
        entry_point: hub.repos["models", f"tester/{entry_point}-{name}"]
        for entry_point in ("trained", "command", "method")
    }
    assert [repo.private for repo in repos.values()] == [True, False, True]
    assert repos["trained"].write_checks and repos["command"].write_checks
    for entry_point, repo in repos.items():
        assert {file for file in repo.files if not file.endswith(".py")} == EXPECTED_UPLOAD_FILES
        card = repo.files["README.md"].decode()
        assert card == (checkpoint / "README.md").read_text().replace(
            "folder-or-repo-id", f"tester/{entry_point}-{name}"
        )
        normalized_files = {
            file: content.replace(f"/{entry_point}-".encode(), b"/trained-") for file, content in repo.files.items()
        }
        assert normalized_files == repos["trained"].files
        for secret in (str(tmp_path.parent), hub.WRITE_TOKEN, "the film was", "synthetic-test-"):
            assert [file for file, content in repo.files.items() if secret.encode() in content] == []
    assert all(hub.WRITE_TOKEN.encode() not in path.read_bytes() for path in checkpoint.iterdir())


@pytest.mark.parametrize(("token", "message"), [("", "requires a Hub token"), ("hf_reads", "has no write access")])
def test_token_without_write_access_is_rejected_before_training(
    runs, encoder, hub, monkeypatch, tmp_path, token, message
):
    main(["push", str(runs["qmf"]), "tester/existing"])
    monkeypatch.setenv("HF_TOKEN", token)
    for repo_id in ("tester/existing", "tester/new"):
        argv = build_flags("tmrn", encoder, output_dir=tmp_path / "run", push_to_hub=True, hub_model_id=repo_id)
        assert message in run_expecting_error("train", *argv)
    assert not (tmp_path / "run").exists()


def test_push_omits_stale_results_after_weights_change(runs, hub):
    model, _ = load_checkpoint(str(runs["tmrn"]))
    with torch.no_grad():
        model.head[0].bias += 1
    model.push_to_hub("tester/tuned")
    files = hub.repos["models", "tester/tuned"].files
    assert b"model-index" not in files["README.md"] and b"mae" not in files["results.json"]


def test_push_of_untrained_model_requires_processor(encoder, hub):
    model, processor = build_model("qmf", encoder)
    with pytest.raises(InputError, match="processor="):
        model.push_to_hub("tester/untrained")
    model.push_to_hub("tester/untrained", processor=processor)
    assert load_checkpoint("tester/untrained")[1].words == processor.words


def test_training_from_hub_ids_matches_local_paths(runs, encoder, dataset, hub, tmp_path):
    shutil.copytree(dataset, tmp_path / "prepared")
    (tmp_path / "prepared/notes.txt").write_text("not for the Hub")
    main(["push", str(tmp_path / "prepared"), "tester/clips"])
    main(["push", str(runs["tmrn"]), "tester/start"])
    repo = hub.repos["datasets", "tester/clips"]
    assert repo.private and "notes.txt" not in repo.files

    train_model("tmrn", encoder, "tester/clips", tmp_path / "hub", init_from="tester/start")
    train_model("tmrn", encoder, dataset, tmp_path / "local", init_from=runs["tmrn"])
    hub_rows, local_rows = (read_csv(tmp_path / name / "predictions.csv") for name in ("hub", "local"))
    assert [row["prediction"] for row in hub_rows] == [row["prediction"] for row in local_rows]
    metadata = ModelCard.load(tmp_path / "hub/README.md").data
    assert (metadata.base_model, metadata.datasets) == ("tester/start", ["tester/clips"])


@parametrize_representative_models
def test_model_card_reports_run_metrics_and_metadata(runs, name):
    card = ModelCard.load(runs[name] / "README.md")
    results = read_results(runs[name])
    actual = {(result.dataset_split, result.metric_type): result.metric_value for result in card.data.eval_results}
    expected = {(split, key): value for split in ("validation", "test") for key, value in results[split].items()}
    assert actual == pytest.approx(expected, abs=1e-4)
    for fragment in ("data is synthetic", "synthetic, 6 dimensions", "Seed 42", torch.__version__, "## Limitations"):
        assert fragment in card.text
    assert MODELS[name].citation in card.text
    assert "@article" in card.text or name not in ("tmrn", "qmf")


def test_model_card_escapes_dataset_name(runs):
    results = read_results(runs["tmrn"])
    results["data"]["name"] = "<img src=x> [a](b)\n# {{ 7 * 7 }}"
    text = ModelCard(build_model_card(results, load_checkpoint(str(runs["tmrn"]))[0])).text
    assert r"TMRN on \<img src=x\> \[a\](b) \# {{ 7 \* 7 }}" in text
