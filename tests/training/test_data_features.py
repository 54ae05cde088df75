"""Tests for other modalities, several targets, metadata, several corpora and dialogue speakers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from emotion_tables import make_rows, write_rows
from factories import (
    MODELS,
    build_flags,
    load_pipeline,
    read_csv,
    run_expecting_error,
    train_model,
)
from scipy.stats import pearsonr

import hf_msa
from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.data.loading import load_corpus
from hf_msa.data.shuffling import shuffle_features
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.data import load_training_corpus

MULTI_TASK_MODEL_FILE = Path(__file__).parents[2] / "examples/multi_task_model.py"
THREE_MODALITY_MODELS = {"lf-lstm", "lmf", "marn", "mfn", "misa", "mult", "qmf", "self-mm", "tfn"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("table") / "t.jsonl", make_rows(96))


def test_several_targets_are_learned_from_text_and_a_fourth_modality(encoder, table, tmp_path):
    flags = {"label_column": ["valence", "arousal"], "task": "regression", "per_device_train_batch_size": 8}
    results = train_model("tmrn", encoder, table, tmp_path / "run", num_train_epochs=6, learning_rate=1e-2, **flags)
    assert results["modalities"] == ["text", "gaze"]
    assert min(results["test"]["corr_valence"], results["test"]["corr_arousal"]) > 0.8
    assert json.loads((tmp_path / "run/config.json").read_text())["format_version"] == 3

    rows = [row for row in make_rows(96) if row["split"] == "test"]
    pipeline = load_pipeline(tmp_path / "run")
    outputs = pipeline.answer({"inputs": [{key: row[key] for key in ("text", "gaze_features")} for row in rows]})
    predicted = np.array([output["scores"]["arousal"] for output in outputs])
    actual = np.array([row["arousal"] for row in rows])
    covariance = pearsonr(predicted, actual)[0] * predicted.std() * actual.std()
    concordance = 2 * covariance / (predicted.var() + actual.var() + (predicted.mean() - actual.mean()) ** 2)
    metrics = hf_msa.evaluate(tmp_path / "run", table, worst=1, missing_rates=[0, 0.5])
    assert [metrics["mae_arousal"], metrics["ccc_arousal"]] == pytest.approx(
        [np.abs(predicted - actual).mean(), concordance], abs=1e-5
    )
    assert metrics["mae"] == pytest.approx(results["test"]["mae"], abs=1e-5)

    main(
        [
            "explain",
            str(tmp_path / "run"),
            "--data",
            str(table),
            "--id",
            "v0-7$_$1",
            "--output",
            str(tmp_path / "a.html"),
        ]
    )
    assert "Gaze" in (tmp_path / "a.html").read_text()
    main(
        [
            "prepare",
            str(table),
            str(tmp_path / "prepared"),
            "--label_column",
            "arousal",
            "valence",
            "--task",
            "regression",
        ]
    )
    assert hf_msa.evaluate(tmp_path / "run", tmp_path / "prepared")["mae_arousal"] == pytest.approx(
        metrics["mae_arousal"]
    )


@pytest.mark.parametrize("name", MODELS)
def test_model_reads_a_fourth_modality_or_rejects_it(name, encoder, table):
    flags = {"model": name, "text_encoder": encoder, "data": table, "label_column": "arousal", "align": "uniform"}
    if name in THREE_MODALITY_MODELS:
        with pytest.raises(InputError, match="defined only for text, audio and vision, but the data also has gaze"):
            hf_msa.new_model(**flags)
        return
    model, processor = hf_msa.new_model(**flags | ({"hidden_size": 12, "num_layers": 1} if name == "mmml" else {}))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))  # Some models start with a closed gate.
        logits = model.eval()(**processor(["good film"] * 2, gaze_features=[[[3, 1, 2]] * 2, [[-3, 1, -2]] * 2])).logits
    assert abs(logits[0] - logits[1]) > 1e-6


def test_text_column_named_like_features_is_not_a_modality(tmp_path):
    (tmp_path / "t.csv").write_text("text,label,product_features\ngood,2,small and light\nbad,-2,heavy\n")
    assert load_corpus(str(tmp_path / "t.csv")).info.features == {}


def test_clips_that_differ_only_in_a_fourth_modality_are_not_duplicates(tmp_path):
    rows = [{"gaze_features": row["gaze_features"], "label": row["arousal"]} for row in make_rows()]
    corpus = load_corpus(str(write_rows(tmp_path / "t.jsonl", rows)))
    assert not corpus.info.split_error and set(corpus.splits) == {"train", "validation", "test"}


def test_multi_task_example_learns_unimodal_labels_and_predicts_without_them(encoder, tmp_path):
    rows = [
        {key: row[key] for key in ("video_id", "text", "split")}
        | {"audio_features": row["gaze_features"], "label": row["valence"] / 3}
        | {"label_T": row["valence"] / 3, "label_A": row["arousal"] / 3}
        for row in make_rows(96)
    ]
    table = write_rows(tmp_path / "t.jsonl", rows)
    flags = {"metadata_columns": ["label_T", "label_A"], "learning_rate": 1e-2, "per_device_train_batch_size": 8}
    results = train_model(str(MULTI_TASK_MODEL_FILE), encoder, table, tmp_path / "run", num_train_epochs=4, **flags)
    constant_loss = 0.5 * np.abs([row["label_A"] for row in rows]).mean()
    assert results["own_losses"]["loss_audio"] < constant_loss / 2
    metrics = hf_msa.evaluate(tmp_path / "run", table, trust_remote_code=True)
    assert metrics["mae"] == pytest.approx(results["test"]["mae"], abs=1e-5)
    argv = build_flags(str(MULTI_TASK_MODEL_FILE), encoder, table, tmp_path / "other")
    assert "pass it in --metadata_columns" in run_expecting_error("train", *argv)


def test_model_whose_output_reads_metadata_is_rejected_before_training(encoder, table, tmp_path):
    source = MULTI_TASK_MODEL_FILE.read_text().replace("multi-task", "leaking")
    source = source.replace("        losses = {}\n", '        return outputs + batch.metadata["valence"][:, None]\n')
    (tmp_path / "leaking.py").write_text(source)
    flags = {"label_column": "arousal", "metadata_columns": "valence"}
    argv = build_flags(str(tmp_path / "leaking.py"), encoder, table, tmp_path / "run", **flags)
    assert "depend on batch.labels or batch.metadata" in run_expecting_error("train", *argv)


def test_metadata_has_numbers_and_training_categories_only_with_labels(encoder, table):
    options = {"label_column": "emotion", "metadata_columns": ["speaker", "Arousal"]}
    model, processor = hf_msa.new_model(data=table, text_encoder=encoder, **options)
    assert model.config.metadata_sizes == {"speaker": 6, "Arousal": 0}
    dataset = hf_msa.load_data(table, **options)
    inputs = processor.collate([dataset["train"][2], dataset["test"][0]])
    metadata = model.unpack(**inputs).metadata
    assert metadata["speaker"].tolist() == [2, -100]
    assert metadata["Arousal"].tolist() == pytest.approx([make_rows()[index]["arousal"] for index in (2, 7)])
    assert not model.unpack(**{**inputs, "labels": None}).metadata


def test_several_corpora_share_the_first_scale_and_have_their_own_metrics(encoder, tmp_path):
    first_rows = [row | {"label": row["arousal"]} for row in make_rows()]
    second_rows = [
        {key: row[key] for key in ("text", "split", "video_id")} | {"label": row["valence"] + 3}
        for row in make_rows(seed=1)
    ]
    second_rows[0]["label"] = 4.5
    sources = [write_rows(tmp_path / "a.jsonl", first_rows), write_rows(tmp_path / "b.jsonl", second_rows)]
    results = train_model("tmrn", encoder, sources, tmp_path / "run", max_steps=1)
    assert results["data"]["label_range"] == [-3, 3] and results["data"]["clips"]["train"] == 72
    assert results["recipe"]["data"] == ["a.jsonl", "b.jsonl"]
    rows = [
        row
        for row in read_csv(tmp_path / "run/predictions.csv")
        if row["split"] == "test" and row["id"].startswith("b.jsonl/")
    ]
    assert sorted({float(row["label"]) for row in rows}) == [-3, -1.5, 3]  # From 1, 2 and 5 on a scale of 1 to 5.
    expected = np.mean([abs(float(row["label"]) - float(row["prediction"])) for row in rows])
    assert results["test_by_dataset"]["b.jsonl"]["mae"] == pytest.approx(expected)

    write_rows(sources[1], [row | {"gaze_features": [[1, 2]]} for row in second_rows])
    argv = build_flags("tmrn", encoder, sources, tmp_path / "other")
    assert "exclude gaze with --modalities" in run_expecting_error("train", *argv)


def test_several_corpora_unite_their_classes(encoder, table, tmp_path):
    renamed = {"anger": "ANGRY", "happy": "joy", "sad": "calm"}
    other = write_rows(tmp_path / "b.jsonl", [row | {"emotion": renamed[row["emotion"]]} for row in make_rows(seed=1)])
    model, _ = hf_msa.new_model(data=[table, other], text_encoder=encoder, label_column="emotion")
    assert model.task.names == ["anger", "happy", "sad", "calm"]


def test_test_data_excludes_training_clips(encoder, table, tmp_path):
    copy = write_rows(
        tmp_path / "copy.jsonl", [row | {"split": "test"} for row in make_rows(96) if row["split"] == "train"]
    )
    argv = build_flags("tmrn", encoder, table, tmp_path / "run", label_column="emotion", test_data=copy)
    assert "no labeled test clips outside the training data" in run_expecting_error("train", *argv)


def test_context_names_the_speakers_of_earlier_turns_and_of_the_clip(encoder, table):
    flags = {"label_column": "emotion", "context_utterances": 2, "context_speakers": True}
    model, processor = hf_msa.new_model(data=table, text_encoder=encoder, **flags)
    turns = [("a", "awful"), ("b", "weak"), ("c", "nice"), ("a", "good")]
    clips = [
        {"video_id": "v", "clip_id": str(index), "speaker": name, "text": text}
        for index, (name, text) in enumerate(turns)
    ]
    *_, clip = MSAPipeline(model, processor=processor).to_clips(clips)
    expected = processor.tokenizer("good", "b: weak c: nice a:")["input_ids"]
    assert processor.collate([clip])["input_ids"][0].tolist() == expected


@pytest.mark.parametrize("source", ["aligned", "unaligned"])
def test_shuffling_moves_features_between_clips_of_a_split(source, dataset, table):
    corpus = load_corpus(str(dataset if source == "aligned" else table))
    for name, split in shuffle_features(corpus).splits.items():
        columns = [f"{modality}_features" for modality in corpus.info.features]
        original = corpus.splits[name]
        assert split.remove_columns(columns).to_list() == original.remove_columns(columns).to_list()
        before, after = (list(map(str, clips.select_columns(columns).to_list())) for clips in (original, split))
        assert sorted(before) == sorted(after)
        assert np.mean(np.array(before) == np.array(after)) <= (0.5 if source == "aligned" else 0)
        if source == "aligned":
            assert all(len(clip["audio_features"]) in (0, len(clip["text"].split())) for clip in split)


@pytest.mark.parametrize("flags", [{"shuffle_features": True}, {}])
def test_training_clips_are_detected_after_shuffling_and_in_a_table_with_fewer_modalities(flags, encoder, tmp_path):
    rows = [
        row | {"audio_features": row["gaze_features"], "pulse_features": [[index]]}
        for index, row in enumerate(make_rows())
    ]
    train_model(
        "tmrn",
        encoder,
        write_rows(tmp_path / "t.jsonl", rows),
        tmp_path / "run",
        label_column="emotion",
        max_steps=1,
        **flags,
    )
    test_rows = [row | {"split": "test"} for row in (make_rows() if not flags else rows)]
    results = hf_msa.evaluate(tmp_path / "run", write_rows(tmp_path / "new.jsonl", test_rows))
    assert (results["clips"], results["trained_on"]) == (6, 42)


def test_folds_keep_the_context_of_a_divided_dialogue_and_reject_one_dominant_group(encoder, tmp_path):
    rows = [row | {"video_id": f"v{index // 12}", "text": f"turn {index}"} for index, row in enumerate(make_rows())]
    rows = [{key: value for key, value in row.items() if key != "split"} for row in rows]
    flags = {"label_column": "emotion", "folds": 4, "fold": 1, "context_utterances": 2}
    argv = build_flags("tmrn", encoder, write_rows(tmp_path / "t.jsonl", rows), tmp_path / "run", **flags)
    assert "connect 48 of 48 clips" in run_expecting_error("train", *argv)
    corpus = load_training_corpus(parse_settings([*argv, "--group_column", "speaker"]))
    contexts = {clip["text"]: clip["context"] for split in corpus.splits.values() for clip in split}
    assert (contexts["turn 5"], contexts["turn 13"]) == (["turn 3", "turn 4"], ["turn 12"])


def test_numeric_metadata_accepts_missing_values_and_rejects_a_typo(tmp_path):
    table = tmp_path / "t.csv"
    content = "text;label;age;split\ngood;2;31,5;train\nbad;-2;N/A;train\nfine;1;40;train\n"
    table.write_text(content)
    ages = hf_msa.load_data(table, metadata_columns="age")["train"]["encoded_metadata"][:]
    np.testing.assert_array_equal(ages, [[31.5], [np.nan], [40]])
    table.write_text(content.replace("N/A", "4O"))
    with pytest.raises(InputError, match="mostly numeric, but has the cell '4O'"):
        hf_msa.load_data(table, metadata_columns="age")
