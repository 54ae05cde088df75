"""Tests for the public Python API."""

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from factories import SMALL_MODEL_SETTINGS, get_fast_settings, read_results
from sklearn.metrics import f1_score
from transformers import AutoModel, Trainer, TrainingArguments
from transformers.utils import logging

import hf_msa
from hf_msa.common.errors import InputError
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.trainer.trainer import MSATrainer


def test_repeated_train_calls_match_and_preserve_logging_state(encoder, dataset, tmp_path):
    verbosity = logging.get_verbosity()
    flags = {"text_encoder": encoder, "num_train_epochs": 1, "window_sizes": (2, 4)}
    first, second = (hf_msa.train(model="qmf", data=dataset, output_dir=tmp_path / name, **flags) for name in "ab")
    assert first == read_results(tmp_path / "a") and first["recipe"]["window_sizes"] == [2, 4]
    assert first["test"] == second["test"] and logging.get_verbosity() == verbosity
    assert datasets.is_progress_bar_enabled()
    in_memory_results = hf_msa.train(
        model="qmf", data=hf_msa.load_data(dataset), label_range=(-3, 3), output_dir=tmp_path / "c", **flags
    )
    assert in_memory_results["test"] == first["test"]
    with pytest.raises(InputError, match="did you mean '--learning_rate'"):
        hf_msa.train(learning_rte=1)


def test_dataframe_with_string_labels_trains_classifier(encoder, tmp_path):
    table = pd.DataFrame(
        {"text": [f"{word} {'a' * n}" for n in range(40) for word in ("good", "awful")], "mood": ["up", "down"] * 40}
    )
    assert hf_msa.load_data(table, label_column="mood")["train"].features["label"].names == ["down", "up"]
    results = hf_msa.train(data=table, label_column="mood", text_encoder=encoder, output_dir=tmp_path, max_steps=1)
    assert results["data"]["labels"] == ["down", "up"]


def test_mixed_type_dataframe_preserves_explicit_label_range(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.ones((2, 3)))
    table = pd.DataFrame(
        {"text": ["good", 7], "label": [0.5, -1], "notes": [1, "x"], "vision_features": ["a.npy", None]}
    )
    table["audio_features"] = [np.ones((3, 2)), np.ones((1, 2))]
    table["split"] = ["train", "dev"]
    data = hf_msa.load_data(table, label_range=(-3, 3))
    assert (data["validation"]["text"][0], np.shape(data["train"]["audio_features"][0])) == ("7", (3, 2))
    config = hf_msa.new_model(data=data, text_encoder=encoder)[0].config
    assert (config.label_range, config.vision_width) == ([-3, 3], 3)


def test_load_data_accepts_source_options(dataset):
    assert hf_msa.load_data(dataset).num_rows == {"train": 44, "validation": 13, "test": 11}
    clips = hf_msa.load_data("sample", context_utterances=2, audio_kind="custom")["test"]
    assert clips[3]["context"] == clips["text"][1:3] and clips[0]["audio_kind"] == "custom"
    with pytest.raises(InputError, match="did you mean 'label_column'"):
        hf_msa.load_data("sample", label_colum="x")


def test_load_metric_is_independent_of_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert hf_msa.load_metric().compute(predictions=[0.5, -1.0], references=[1.0, -2.0])["mae"] == 0.75
    class_metrics = hf_msa.load_metric("classes").compute(predictions=[0, 1, 1, 2], references=[0, 1, 2, 2])
    assert class_metrics["f1_macro"] == pytest.approx(f1_score([0, 1, 2, 2], [0, 1, 1, 2], average="macro"))
    assert hf_msa.load_metric("sims").compute(predictions=[3.0, 0.0], references=[1.0, -0.2])["acc2"] == 1
    multi_label_metrics = hf_msa.load_metric("multi-label").compute(
        predictions=[[0.9, 0.9], [0.1, 0.9]], references=[[1, 0], [0, 1]]
    )
    assert multi_label_metrics["weighted_accuracy"] == 0.75


@pytest.mark.parametrize("name", ["tmrn", "qmf", "misa"])
def test_transformers_trainer_trains_with_default_arguments(name, encoder, tmp_path):
    model, processor = hf_msa.new_model(model=name, text_encoder=encoder, **SMALL_MODEL_SETTINGS[name])
    data = hf_msa.load_data("sample")
    args = TrainingArguments(tmp_path, **get_fast_settings(name), per_device_train_batch_size=32)
    trainer = Trainer(model, args, data_collator=processor.collate, train_dataset=data["train"])
    trainer.train()
    output = trainer.predict(data["test"])
    assert abs(output.predictions[:, 0] - output.label_ids).mean() < 0.75  # the constant baseline has MAE 0.86
    scores = [result["score"] for result in MSAPipeline(model.eval(), processor=processor)(data["test"])]
    assert output.predictions[:, 0].tolist() == pytest.approx(scores, abs=1e-5)
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path / "checkpoint-80").state_dict(), model.state_dict())


def test_transformers_trainer_requires_context_column(encoder, tmp_path):
    model, processor = hf_msa.new_model(text_encoder=encoder, context_utterances=1)
    trainer = Trainer(model, TrainingArguments(tmp_path), data_collator=processor.collate)
    with pytest.raises(InputError, match="context_utterances"):
        trainer.predict(hf_msa.load_data("sample")["test"])
    pipeline = MSAPipeline(model.eval(), processor=processor)
    scores = [result["score"] for result in pipeline(hf_msa.load_data("sample")["test"])]
    predictions = trainer.predict(hf_msa.load_data("sample", context_utterances=1)["test"]).predictions[:, 0]
    assert predictions.tolist() == pytest.approx(scores, abs=1e-5)


@pytest.mark.parametrize("name", ["tmrn", "qmf", "lf-lstm"])
def test_msa_trainer_preserves_dataset_order(name, encoder, tmp_path):
    model, processor = hf_msa.new_model(model=name, text_encoder=encoder)
    data = hf_msa.load_data("sample")["test"]
    long_clip = {"text": "good " * 300, "audio_features": [[1.0] * 6] * 300, "vision_features": [[1.0] * 8] * 300}
    data = data.map(lambda _, index: long_clip if index == 7 else {}, with_indices=True, features=data.features)
    args = parse_settings(["--output_dir", str(tmp_path), "--bf16", "false"]).training
    trainer = MSATrainer(model, args, processor, data, data.select([0, 1]))
    scores = torch.tensor([result["score"] for result in MSAPipeline(model.eval(), processor=processor)(data)])
    for clips in (data, data.remove_columns("label")):
        assert trainer.predict(clips).predictions[:, 0].tolist() == pytest.approx(scores.tolist(), abs=1e-5)
    assert trainer.evaluate(data)["eval_mae"] == pytest.approx((scores - torch.tensor(data["label"][:])).abs().mean())
