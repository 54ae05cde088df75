"""Tests `hf-msa start` with a tiny, randomly initialized classifier of each supported architecture."""

import json

import pytest
import torch
from factories import load_pipeline, load_weights, run_expecting_error, train_model
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from hf_msa.checkpoints import neutral_head
from hf_msa.checkpoints.from_classifier import find_neutral_index
from hf_msa.cli import main
from hf_msa.core import configuration
from hf_msa.core.capabilities import NeutralHead

INPUT_TEXTS = ["the film was good", "awful, to be fair"]


def write_classifier(directory, encoder, model_type, class_names):
    """Saves a classifier to `directory` and returns its logits for INPUT_TEXTS."""
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    options = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
    id2label = dict(enumerate(class_names))
    config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), id2label=id2label, **options)
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return torch.cat([model(torch.tensor([tokenizer.encode(text)])).logits for text in INPUT_TEXTS]).detach()


def read_config(checkpoint):
    return json.loads((checkpoint / "config.json").read_text())


@pytest.mark.parametrize(
    ("model_type", "class_names", "polarities", "neutral_index"),
    [
        ("distilbert", ["NEGATIVE", "POSITIVE"], [-1, 1], None),
        ("roberta", ["positive", "neutral", "negative"], [1, 0, -1], 1),
        ("electra", ["neg", "pos"], [-1, 1], None),
        ("bert", ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"], [-1, -0.5, 0, 0.5, 1], 2),
    ],
)
def test_score_is_polarity_weighted_sum_of_classifier_logits(
    model_type, class_names, polarities, neutral_index, encoder, tmp_path
):
    checkpoint = tmp_path / "start"
    logits = write_classifier(tmp_path / "published", encoder, model_type, class_names)
    main(["start", str(tmp_path / "published"), "--output_dir", str(checkpoint)])
    scores = [result["score"] for result in load_pipeline(checkpoint)(INPUT_TEXTS)]
    expected = logits @ torch.tensor(polarities).float() / 4
    if neutral_index is not None:
        expected *= 1 - logits.softmax(-1)[:, neutral_index]
    assert scores == pytest.approx(expected.tolist(), abs=1e-4)

    config = read_config(checkpoint)
    card = (checkpoint / "README.md").read_text()
    assert (config["format_version"], config["neutral_threshold"]) == ((1, 0) if neutral_index is None else (3, 0.3))
    assert "uses only the text" in card and "DynaSent" not in card
    assert ("every label is negative or positive" in card) == (neutral_index is None)
    assert str(tmp_path) not in "".join(file.read_text() for file in checkpoint.glob("*.[jm][sd]*"))


@pytest.mark.parametrize(
    ("class_names", "expected"),
    [
        (["NEU", "NEG", "POS"], 0),
        (["1 star", "2 stars", "3 stars", "4 stars"], None),
        (["neutral", "positive"], None),
        (["very_negative", "negative", "neutral"], None),
    ],
)
def test_neutral_class_must_be_at_center_of_polarities(class_names, expected):
    assert find_neutral_index(class_names) == expected


def test_packaged_head_applies_only_to_weights_it_was_fitted_on(encoder, tmp_path, monkeypatch):
    source, checkpoint = tmp_path / "published", tmp_path / "start"
    logits = write_classifier(source, encoder, "distilbert", ["negative", "positive"])
    classifier = AutoModelForSequenceClassification.from_pretrained(source).requires_grad_(False)
    inputs = AutoTokenizer.from_pretrained(source)(INPUT_TEXTS, padding=True, return_tensors="pt")
    states = classifier.distilbert(inputs["input_ids"], inputs["attention_mask"]).last_hidden_state[:, 0]
    # Solve for a head whose log-odds of neutral are 4 for the first text and -4 for the second.
    weight = torch.stack([states.pinverse() @ torch.tensor([3.0, -5.0]), torch.zeros(16)])
    expected_scores = (logits[:, 1] - logits[:, 0]) / 4 * torch.tensor([0.017986, 0.982014])
    head = NeutralHead(weight, torch.tensor([1.0, 0.0]), "token", expected_scores.abs().mean().item())
    monkeypatch.setattr(neutral_head, "NEUTRAL_HEAD_PATH", tmp_path / "head.safetensors")
    neutral_head.save_neutral_head(head, classifier, tmp_path / "head.safetensors")

    main(["start", str(source), "--output_dir", str(checkpoint)])
    results = load_pipeline(checkpoint)(INPUT_TEXTS)
    assert [result["score"] for result in results] == pytest.approx(expected_scores.tolist(), abs=1e-4)
    assert [result["label"] for result in results] == ["neutral", "positive" if expected_scores[1] > 0 else "negative"]
    assert "DynaSent" in (checkpoint / "README.md").read_text()

    classifier.distilbert.embeddings.LayerNorm.bias[0] += 1e-3
    assert neutral_head.load_neutral_head(classifier) is None

    monkeypatch.setattr(configuration, "FORMAT_VERSION", 2)  # The limit of releases without the neutral head.
    assert "upgrade hf_msa" in run_expecting_error("evaluate", checkpoint, "--data", "sample")


def test_packaged_head_has_distilbert_shape_and_credit():
    with safe_open(neutral_head.NEUTRAL_HEAD_PATH, framework="pt") as file:
        assert file.get_tensor("weight").shape == (2, 768)
        assert file.metadata()["license"] == "CC-BY-4.0" and "DynaSent" in file.metadata()["credit"]


def test_fine_tuning_keeps_text_weights_adds_nonverbal_layers_and_removes_neutral_head(
    encoder, dataset, tmp_path, capsys
):
    checkpoint = tmp_path / "start"
    write_classifier(tmp_path / "published", encoder, "distilbert", ["negative", "neutral", "positive"])
    main(["start", str(tmp_path / "published"), "--output_dir", str(checkpoint)])
    capsys.readouterr()
    main(["evaluate", str(checkpoint), "--data", str(dataset), "--json"])
    assert json.loads(capsys.readouterr().out)["clips"] == 11

    zero_learning_rates = {"learning_rate": 0, "encoder_learning_rate": 0}
    results = train_model("text-first", encoder, dataset, tmp_path / "run", init_from=checkpoint, **zero_learning_rates)
    assert results["fresh_layers"] == ["encoders.audio", "encoders.vision", "head"]
    trained_weights = load_weights(tmp_path / "run")
    initial_weights = load_weights(checkpoint)
    assert initial_weights.keys() - trained_weights.keys() == {"neutral_head.weight", "neutral_head.bias"}
    assert all(trained_weights[name].equal(initial_weights[name]) for name in initial_weights.keys() & trained_weights)
    config = read_config(tmp_path / "run")
    assert (config["format_version"], config["neutral_threshold"], config["neutral_head_size"]) == (1, 0, 0)
    assert "not an empty directory" in run_expecting_error("start", tmp_path / "published", "--output_dir", checkpoint)


def test_start_rejects_non_sentiment_models(encoder, tmp_path):
    output_directory = tmp_path / "out"
    write_classifier(tmp_path / "topics", encoder, "bert", ["LABEL_0", "LABEL_1"])
    message = run_expecting_error("start", tmp_path / "topics", "--output_dir", output_directory)
    assert "star ratings, got LABEL_0" in message
    assert "not a trained classifier" in run_expecting_error("start", encoder, "--output_dir", output_directory)
    assert not output_directory.exists()
