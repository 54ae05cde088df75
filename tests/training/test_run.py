"""End-to-end tests of `hf-msa train`."""

import json
import os
import sys

import numpy as np
import pytest
import torch
import yaml
from factories import (
    build_flags,
    load_weights,
    parametrize_representative_models,
    read_csv,
    read_results,
    run_expecting_error,
    train_model,
    write_dataset,
)

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.cli import main
from hf_msa.common.features import FeatureSpec
from hf_msa.data.sample import make_sample
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.testing import TEST_SPLIT_SIZES
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.factory import build_model_and_processor
from hf_msa.training.trainer.trainer import MSATrainer


@parametrize_representative_models
def test_reported_metrics_match_saved_predictions(runs, name):
    results = read_results(runs[name])
    rows = read_csv(runs[name] / "predictions.csv")
    assert list(rows[0]) == ["id", "split", "label", "prediction", "low", "high", "confidence"]
    for split in ("validation", "test"):
        split_rows = [row for row in rows if row["split"] == split]
        assert [row["id"] for row in split_rows] == list(make_sample().splits[split]["id"])
        errors = [abs(float(row["label"]) - float(row["prediction"])) for row in split_rows]
        assert results[split]["mae"] == pytest.approx(np.mean(errors))
    assert results["validation"]["mae"] == pytest.approx(min(results["validation_mae_by_step"].values()), abs=1e-5)
    assert (runs[name] / "plots.png").read_bytes().startswith(b"\x89PNG")
    assert not list(runs[name].glob("checkpoint-*")) and not list(runs[name].glob("*.bin"))


@parametrize_representative_models
def test_each_modality_reduces_mae_and_is_optional(runs, name):
    model, processor = load_checkpoint(str(runs[name]))
    clips = make_sample().splits["test"]
    labels = np.array(clips["label"])

    def compute_mae(*dropped_columns):
        inputs = []
        for clip in clips.to_list():
            placeholder_text = ". " * len(clip["text"].split())  # preserves the word count, for alignment
            remaining_columns = {key: value for key, value in clip.items() if key not in dropped_columns}
            inputs.append({"text": placeholder_text} | remaining_columns)
        results = MSAPipeline(model, processor=processor)(inputs)
        return np.abs([result["score"] for result in results] - labels).mean()

    for column in ("text", "audio_features", "vision_features"):
        assert compute_mae() < compute_mae(column) - 0.05
    assert compute_mae("audio_features", "vision_features") < np.abs(labels - np.median(labels)).mean()


@parametrize_representative_models
def test_saved_recipe_reproduces_run_only_with_same_seed(name, encoder, dataset, tmp_path):
    train_model(name, encoder, dataset, tmp_path / "first", seed=3, lr_scheduler_type="cosine", modalities="text,audio")
    recipe_flags = ["--recipe", str(tmp_path / "first/recipe.yaml")]
    main(["train", *recipe_flags, "--output_dir", str(tmp_path / "same_seed")])
    main(["train", *recipe_flags, "--output_dir", str(tmp_path / "other_seed"), "--seed", "4"])
    torch.testing.assert_close(load_weights(tmp_path / "same_seed"), load_weights(tmp_path / "first"), atol=0, rtol=0)
    assert read_results(tmp_path / "other_seed")["test"] != read_results(tmp_path / "first")["test"]


def test_dataloader_worker_does_not_change_weights(encoder, dataset, tmp_path):
    for worker_count in (0, 1):
        train_model("qmf", encoder, dataset, tmp_path / str(worker_count), dataloader_num_workers=worker_count)
    torch.testing.assert_close(load_weights(tmp_path / "1"), load_weights(tmp_path / "0"), atol=0, rtol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="data loader workers are forked only on Linux")
def test_dataloader_worker_is_forked(encoder):
    settings = parse_settings(build_flags("qmf", encoder, dataloader_num_workers=1))
    corpus = make_sample(TEST_SPLIT_SIZES)
    model, processor, _ = build_model_and_processor(settings, corpus)
    trainer = MSATrainer(model, settings.training, processor, corpus.splits["train"], corpus.splits["validation"])
    # A lambda cannot be pickled, so this collate function works only with the fork start method.
    trainer.train_dataset.collate = lambda _: {"parent": torch.tensor(os.getppid())}
    assert next(iter(trainer.get_train_dataloader()))["parent"] == os.getpid()


def test_early_stopping_selects_best_checkpoint(encoder, dataset, tmp_path):
    results = train_model(
        "tmrn",
        encoder,
        dataset,
        tmp_path,
        num_train_epochs=40,
        learning_rate=0.03,
        early_stopping_patience=2,
        select_fusion_weight=False,
    )
    history = list(results["validation_mae_by_step"].values())
    assert len(history) == np.argmin(history) + 3 < 40
    assert results["validation"]["mae"] == pytest.approx(min(history), abs=1e-5)


def test_text_encoder_uses_encoder_learning_rate(encoder):
    settings = parse_settings(
        build_flags("tmrn", encoder, learning_rate=0.5, encoder_learning_rate=0.25, weight_decay=0.1)
    )
    corpus = make_sample(TEST_SPLIT_SIZES)
    model, processor, _ = build_model_and_processor(settings, corpus)
    trainer = MSATrainer(model, settings.training, processor, corpus.splits["train"], corpus.splits["validation"])
    groups = {parameter: group for group in trainer.create_optimizer().param_groups for parameter in group["params"]}
    for name, parameter in model.named_parameters():
        assert groups[parameter]["lr"] == (0.25 if name.startswith("text_encoder") else 0.5)
        assert groups[parameter]["weight_decay"] == (0.1 if parameter.ndim > 1 else 0)
        assert groups[parameter]["fused"]


@parametrize_representative_models
def test_text_only_training_supports_batch_size_one(name, encoder, tmp_path):
    data = write_dataset(tmp_path / "text", features={}, aligned=False)
    results = train_model(name, encoder, data, tmp_path / "run", per_device_train_batch_size=1, max_steps=4)
    assert results["modalities"] == ["text"] and "text-only" in (tmp_path / "run/README.md").read_text()


@parametrize_representative_models
def test_bf16_run_reports_fp32_metrics(name, encoder, dataset, tmp_path, capsys):
    results = train_model(name, encoder, dataset, tmp_path, bf16=True)
    assert results["precision"] == "bf16"
    capsys.readouterr()
    main(["evaluate", str(tmp_path), "--data", str(dataset), "--json"])
    assert json.loads(capsys.readouterr().out).items() >= results["test"].items()


def test_qmf_requires_aligned_data_or_align_flag(encoder, tmp_path):
    data = write_dataset(tmp_path / "frames", aligned=False)
    message = run_expecting_error("train", *build_flags("qmf", encoder, data, tmp_path / "run"))
    assert "--align uniform" in message and "supports unaligned features" in message
    assert train_model("qmf", encoder, data, tmp_path / "run", align="uniform")["align"] == "uniform"


def test_non_finite_loss_error_reports_step_and_clips(encoder, dataset, tmp_path):
    message = run_expecting_error(
        "train", *build_flags("tmrn", encoder, dataset, tmp_path, learning_rate=1e30, warmup_steps=0)
    )
    assert "nan at step 2" in message and "synthetic-train-" in message
    assert not (tmp_path / "results.json").exists()


def test_truncated_clips_are_counted(encoder, dataset, tmp_path, capsys):
    results = train_model("tmrn", encoder, dataset, tmp_path, max_tokens=8)
    splits = make_sample(TEST_SPLIT_SIZES).splits
    expected = {split: sum(len(text.split()) > 6 for text in clips["text"]) for split, clips in splits.items()}
    assert results["truncated"] == expected
    assert f"{expected['train']} of 44 clips were truncated" in capsys.readouterr().out


def test_existing_output_directory_is_not_overwritten(encoder, dataset, tmp_path, capsys):
    run_directory = tmp_path / "run"
    train_model("tmrn", encoder, dataset, run_directory)
    original_mtime = (run_directory / "model.safetensors").stat().st_mtime_ns
    train_model("tmrn", encoder, dataset, run_directory, dataloader_num_workers=1)
    assert "run is already complete" in capsys.readouterr().out
    assert "seed was 42, now 1" in run_expecting_error(
        "train", *build_flags("tmrn", encoder, dataset, run_directory, num_train_epochs=2, seed=1)
    )
    assert (run_directory / "model.safetensors").stat().st_mtime_ns == original_mtime
    assert yaml.safe_load((run_directory / "recipe.yaml").read_text())["seed"] == 42
    assert "directory is not empty" in run_expecting_error("train", *build_flags("tmrn", encoder, dataset, tmp_path))


@parametrize_representative_models
@pytest.mark.parametrize("change", ["unchanged", "feature type", "no vision"])
def test_init_from_reinitializes_only_incompatible_layers(runs, name, change, encoder, tmp_path, capsys):
    features = {"audio": FeatureSpec(6, "mel" if change == "feature type" else "synthetic"), "vision": FeatureSpec(8)}
    if change == "no vision":
        del features["vision"]
    data = write_dataset(tmp_path / "data", features=features)
    zero_rate_flags = ["--learning_rate", "0", "--encoder_learning_rate", "0", "--max_steps", "1"]
    main(
        [
            "train",
            "--init_from",
            str(runs[name]),
            "--data",
            str(data),
            "--output_dir",
            str(tmp_path / "run"),
            *zero_rate_flags,
        ]
    )

    reinitialized = read_results(tmp_path / "run")["fresh_layers"]
    resized_layers = ["head", "measurement", "word_weights"] if name == "qmf" else ["head"]
    assert reinitialized == {"unchanged": [], "feature type": ["encoders.audio"], "no vision": resized_layers}[change]
    assert (
        "**Additional training data:** initialized from a checkpoint trained on built-in sample"
        in (tmp_path / "run/README.md").read_text()
    )
    assert f"Reinitialized layers: {', '.join(reinitialized) or 'none'}" in capsys.readouterr().out
    initial_weights = load_weights(runs[name])
    for key, value in load_weights(tmp_path / "run").items():
        if not key.startswith("mean_states"):  # these statistics are refitted on the new data
            assert torch.equal(value, initial_weights[key]) != key.startswith(tuple(reinitialized)), key


def test_init_from_allows_max_tokens_and_context_but_rejects_phase_init(runs, encoder, dataset, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train_model("tmrn", encoder, dataset, first, max_steps=1, max_tokens=5, context_utterances=1)
    (first / "results.json").write_text(json.dumps(read_results(first) | {"base_model": "tester/encoder"}))
    train_model("tmrn", encoder, dataset, second, max_steps=1, max_tokens=9, context_utterances=0, init_from=first)
    assert load_checkpoint(str(second))[1].max_tokens == 9
    assert "base_model: tester/encoder" in (second / "README.md").read_text()
    assert parse_settings(["--recipe", str(second / "recipe.yaml")]).run.context_utterances == 0
    assert parse_settings(["--recipe", "mosi-best-second", "--init_from", str(second)]).run.context_utterances == 1
    flags = build_flags("qmf", encoder, dataset, tmp_path / "third", init_from=runs["qmf"], phase_init="random")
    assert "--phase_init cannot differ" in run_expecting_error("train", *flags)


@pytest.mark.parametrize("name", ["tmrn", "qmf"])
@pytest.mark.parametrize("recipe", ["paper", "paper-mosei"])
def test_paper_recipes_train_successfully(name, recipe, encoder, dataset, tmp_path):
    results = train_model(name, encoder, dataset, tmp_path, recipe=recipe)
    assert len(set(results["validation_mae_by_step"].values())) == 2


def test_undefined_correlation_does_not_fail_checkpoint_selection(encoder, tmp_path):
    rows = [f"v{index},the film was good,{index % 7 - 3},{'train' if index < 20 else 'valid'}" for index in range(28)]
    (table := tmp_path / "table.csv").write_text("\n".join(["video_id,text,label,mode", *rows]))
    settings = {"metric_for_best_model": "corr", "per_device_eval_batch_size": 1}
    results = train_model("lmf", encoder, table, tmp_path / "run", **settings)
    assert results["best_epoch"] == 1
