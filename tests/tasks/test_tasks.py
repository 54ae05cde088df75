"""End-to-end tests for classification, multi-label classification and the CH-SIMS metrics."""

import json
from itertools import product

import numpy as np
import pytest
import torch
from factories import (
    MODELS,
    build_flags,
    build_model,
    load_pipeline,
    parametrize_representative_models,
    read_csv,
    read_results,
    run_expecting_error,
    train_model,
)
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score, recall_score
from transformers import pipeline

import hf_msa
from hf_msa.cli import main
from hf_msa.data.sample import ADJECTIVE_POLARITIES, SENTENCE_SUBJECTS
from hf_msa.metrics.functional import compute_classification_metrics, compute_multi_label_metrics, compute_sims_metrics
from hf_msa.testing import make_labels, make_varied_clips

FAST_TRAINING_SETTINGS = {
    "num_train_epochs": 8,
    "learning_rate": 1e-2,
    "encoder_learning_rate": 1e-2,
    "per_device_train_batch_size": 16,
}


@pytest.fixture(scope="module")
def csv_file(tmp_path_factory):
    lines = ["video_id,text,mood,liked,on film,score,split"]
    examples = list(product(SENTENCE_SUBJECTS, ADJECTIVE_POLARITIES.items()))
    class_names = {1: "=<b>up, way", -1: "Down", 0: "flat"}
    for split, repeat_count, prefix in (("train", 3, ""), ("dev", 1, "dev"), ("test", 1, "tes")):
        for index, (subject, (adjective, score)) in enumerate(examples * repeat_count):
            mood = class_names[np.sign(score)]
            text = f"{prefix} {subject} was {adjective}"
            lines.append(f'{split}{index // 6},{text},"{mood}",{max(score, 0)},{"film" in subject},{score},{split}')
    path = tmp_path_factory.mktemp("moods") / "moods.csv"
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="module")
def classification_run(csv_file, encoder, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("classification")
    train_model("tmrn", encoder, csv_file, output_directory, label_column="Mood", **FAST_TRAINING_SETTINGS)
    return output_directory


@pytest.fixture(scope="module")
def multi_label_run(csv_file, encoder, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("multi_label")
    settings = FAST_TRAINING_SETTINGS | {"num_train_epochs": 20, "dropout": 0}
    train_model("qmf", encoder, csv_file, output_directory, label_column=["liked", "on film"], **settings)
    return output_directory


@pytest.mark.parametrize("seed", range(3))
def test_classification_metrics_match_sklearn(seed):
    rng = np.random.default_rng(seed)
    y_true, scores = rng.choice([0, 1, 2, 5], 200), rng.normal(size=(200, 7))
    y_pred = scores.argmax(1)
    expected = {f"f1_{average}": f1_score(y_true, y_pred, average=average) for average in ("weighted", "macro")}
    expected["unweighted_accuracy"] = recall_score(y_true, y_pred, labels=[0, 1, 2, 5], average="macro")
    assert compute_classification_metrics(scores, y_true) == pytest.approx(
        expected | {"accuracy": accuracy_score(y_true, y_pred)}
    )

    is_positive, probabilities = rng.random((200, 3)) < [0.1, 0.5, 0.8], rng.random((200, 3))
    columns = list(zip(is_positive.T, probabilities.T > 0.5, strict=True))
    assert compute_multi_label_metrics(probabilities, is_positive * 0.33) == pytest.approx(
        {
            "weighted_accuracy": np.mean([balanced_accuracy_score(*pair) for pair in columns]),
            "f1_weighted": np.mean([f1_score(*pair, average="weighted") for pair in columns]),
            "f1_positive": f1_score(is_positive, probabilities > 0.5, average="macro"),
        }
    )


def test_sims_metrics_clip_scores_and_use_right_closed_bins():
    metrics = compute_sims_metrics([5, 0, 0.1, 0.7, -0.1, -0.7], [1, -0.2, 0, 0.6, -0.2, -0.8])
    assert metrics["mae"] == pytest.approx(0.1)
    assert [metrics[name] for name in ("acc2", "acc3", "acc5")] == pytest.approx([5 / 6, 5 / 6, 5 / 6])


def test_classification_losses_match_torch(encoder):
    for task in ("classes", "multi-label"):
        model, processor = build_model("lmf", encoder, task=task)
        labels = make_labels(task, 6)
        output = model(**processor.collate(make_varied_clips(aligned=False)), labels=labels)
        if task == "classes":
            loss_function = torch.nn.CrossEntropyLoss()
        else:
            positive_counts = make_labels(task, 44).sum(0)
            loss_function = torch.nn.BCEWithLogitsLoss(pos_weight=(44 - positive_counts) / positive_counts)
        torch.testing.assert_close(output.loss, loss_function(output.logits, labels))


@parametrize_representative_models
def test_num_labels_selects_classification_task(name):
    config = MODELS[name].config_class(num_labels=3, modalities=["audio"])
    assert (config.problem_type, config.format_version) == ("single_label_classification", 2)
    inputs = {"input_ids": torch.ones(2, 1).long(), "word_mask": torch.ones(2, 1), "word_ids": torch.zeros(2, 1).long()}
    assert MODELS[name](config)(**inputs).logits.shape == (2, 3)


def test_class_names_appear_in_predictions_and_remote_code_pipeline(classification_run):
    results = read_results(classification_run)
    rows = [row for row in read_csv(classification_run / "predictions.csv") if row["split"] == "test"]
    y_true, y_pred = ([row[name] for row in rows] for name in ("label", "prediction"))
    assert results["test"]["f1_weighted"] == pytest.approx(f1_score(y_true, y_pred, average="weighted"))
    assert results["test"]["accuracy"] > 0.9 and set(y_true) == {"'=<b>up, way", "Down", "flat"}
    card = (classification_run / "README.md").read_text().partition("\n---\n")[2]
    assert "f1_macro" in card and "<b>" not in card and "(negative)" not in card

    classifier = pipeline("multimodal-sentiment", model=str(classification_run), trust_remote_code=True)
    result, abstained = classifier(["the film was awful", " "])
    assert result["label"] == "Down" and result["score"] == result["probabilities"]["Down"]
    assert sum(result["probabilities"].values()) == pytest.approx(1)
    assert (abstained["label"], abstained["score"], abstained["probabilities"]) == (None, None, None)
    assert abstained["reason"]


def test_evaluate_reuses_label_column_and_matches_classes_by_name(classification_run, csv_file, tmp_path, capsys):
    main(["evaluate", str(classification_run), "--data", str(csv_file), "--json"])
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["f1_macro"] == pytest.approx(read_results(classification_run)["test"]["f1_macro"])
    assert "accuracy" in metrics["intervals"]
    (tmp_path / "two.csv").write_text("text,label\nso the plot was awful,DOWN\nso the plot was average,flat\n")
    main(["evaluate", str(classification_run), "--data", str(tmp_path / "two.csv"), "--json"])
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    (tmp_path / "other.csv").write_text("text,label\ngood,joy\nawful,flat\n")
    assert "are flat, joy" in run_expecting_error("evaluate", classification_run, "--data", tmp_path / "other.csv")
    assert "are scores" in run_expecting_error("evaluate", classification_run, "--data", "sample")
    for source in (tmp_path / "other.csv", "sample"):  # Prediction does not require matching labels.
        main(["predict", str(classification_run), str(source), "--output", str(tmp_path / "scores.jsonl")])
        first_row = json.loads((tmp_path / "scores.jsonl").read_text().splitlines()[0])
        assert first_row["label"] is None and first_row["probability"] == first_row[f"p_{first_row['prediction']}"]


def test_multi_label_model_trains_evaluates_and_predicts(multi_label_run, csv_file, tmp_path, capsys):
    results = read_results(multi_label_run)["test"]
    assert min(results["weighted_accuracy_liked"], results["weighted_accuracy_on_film"]) > 0.85
    assert load_pipeline(multi_label_run)("the film was wonderful")["label"] == ["liked", "on_film"]
    main(["evaluate", str(multi_label_run), "--data", str(csv_file), "--json"])
    assert json.loads(capsys.readouterr().out)["weighted_accuracy"] == pytest.approx(results["weighted_accuracy"])
    main(["predict", str(multi_label_run), str(csv_file), "--output", str(tmp_path / "scores.csv")])
    assert {row["label"] for row in read_csv(tmp_path / "scores.csv")} == {"none", "liked", "on_film", "liked;on_film"}


def test_explanation_targets_most_probable_label(classification_run, multi_label_run, tmp_path):
    for run, name in ((classification_run, "=&lt;b&gt;up, way"), (multi_label_run, "liked")):
        main(["explain", str(run), "--text", "the plot was wonderful", "--output", str(tmp_path / "page.html")])
        page = (tmp_path / "page.html").read_text()
        assert f"the probability of {name}." in page and "(negative)" not in page and "<b>up" not in page


def test_classification_run_supports_fine_tuning_and_comparison(classification_run, csv_file, encoder, tmp_path):
    fine_tuned = train_model(
        "tmrn", encoder, csv_file, tmp_path / "fine_tuned", init_from=classification_run, max_steps=1
    )
    assert fine_tuned["task"] == "classes" and fine_tuned["fresh_layers"] == []
    regression_results = train_model(
        "tmrn", encoder, csv_file, tmp_path / "scores", init_from=classification_run, max_steps=1, label_column="score"
    )
    assert regression_results["task"] == "regression" and regression_results["fresh_layers"] == ["head"]
    main(["compare", str(classification_run), str(tmp_path / "fine_tuned"), "--output_dir", str(tmp_path / "table")])
    assert "F1 weighted difference vs." in (tmp_path / "table/comparison.md").read_text()
    assert "different" in run_expecting_error("compare", classification_run, tmp_path / "scores")


def test_sims_metrics_setting_persists_in_checkpoint(csv_file, encoder, tmp_path, capsys):
    results = train_model("lf-lstm", encoder, csv_file, tmp_path, recipe="sims", max_steps=1)
    assert list(results["test"]) == ["mae", "corr", "acc2", "acc3", "acc5", "f1"]
    capsys.readouterr()
    main(["evaluate", str(tmp_path), "--data", str(csv_file), "--json"])
    assert json.loads(capsys.readouterr().out)["acc3"] == results["test"]["acc3"]
    assert "label range [-1, 1]" in run_expecting_error(
        "train", *build_flags("tmrn", encoder, recipe="sims", output_dir=tmp_path / "other")
    )


def test_fine_tuning_infers_task_from_new_labels(classification_run, encoder, dataset, tmp_path):
    rows = [f"so {'a' * n},{n % 3 + 1},{('train', 'dev')[n > 8]}" for n in range(12)]
    (tmp_path / "stars.csv").write_text("text,label,split\n" + "\n".join(rows))
    settings = {"max_steps": 1, "init_from": classification_run}
    results = train_model("tmrn", encoder, tmp_path / "stars.csv", tmp_path / "a", label_range=[1, 3], **settings)
    assert results["task"] == "regression"
    train_model("tmrn", encoder, tmp_path / "stars.csv", tmp_path / "b", task="classes", max_steps=1)
    results = train_model(
        "tmrn", encoder, tmp_path / "stars.csv", tmp_path / "c", max_steps=1, init_from=tmp_path / "b"
    )
    assert (results["task"], results["fresh_layers"]) == ("classes", [])


def test_evaluate_requires_flag_for_different_label_column(csv_file, encoder, tmp_path):
    train_model("lmf", encoder, csv_file, tmp_path / "run", label_column="liked", max_steps=1)
    (tmp_path / "other.csv").write_text("text,label\nso good,1\nso awful,0\n")
    assert "the model predicts liked" in run_expecting_error(
        "evaluate", tmp_path / "run", "--data", tmp_path / "other.csv"
    )
    main(["evaluate", str(tmp_path / "run"), "--data", str(tmp_path / "other.csv"), "--label_column", "label"])


def test_load_data_uses_class_indices_of_model(classification_run, tmp_path):
    (tmp_path / "two.csv").write_text("text,mood\na,flat\nb,Down\n")
    model = load_pipeline(classification_run).model
    labels = hf_msa.load_data(tmp_path / "two.csv", model=model, single_split="test")["test"]["label"]
    assert [model.config.id2label[label] for label in labels] == ["flat", "Down"]
