"""Tests for late fusion with the text-only output, and for the selection of its weight."""

import numpy as np
import pytest
import torch
from emotion_tables import make_rows, write_rows
from factories import build_model, load_pipeline, parametrize_all_models, train_model
from transformers import BertModel

from hf_msa.core import MSAConfig
from hf_msa.tasks import build_task
from hf_msa.testing import make_varied_clips, run_training_step
from hf_msa.training.late_fusion import compute_errors, select_candidate


@parametrize_all_models
def test_output_interpolates_between_text_only_and_full_outputs(name, encoder):
    model, processor = build_model(name, encoder)
    clips = make_varied_clips(model.word_level)
    inputs = processor.collate(clips)
    full = model(**inputs).logits
    text_only = model(**processor.collate([{"text": clip["text"]} for clip in clips])).logits
    model.config.late_fusion = {"weight": 0.25, "non_word_token_ids": processor.tokenizer.all_special_ids}
    expected = torch.cat([(0.75 * text_only + 0.25 * full)[:-1], full[-1:]])  # The last clip has no words.
    with torch.inference_mode():
        torch.testing.assert_close(model(**inputs).logits, expected, atol=2e-5, rtol=2e-5)


def test_text_encoder_runs_once_and_training_clears_the_weight(encoder):
    model, processor = build_model("tmrn", encoder)
    model.config.late_fusion = {"weight": 0.5, "non_word_token_ids": [0]}
    assert model.config.to_dict()["format_version"] == 3
    inputs = processor.collate(make_varied_clips(False))
    calls = []
    assert isinstance(model.text_encoder, BertModel)
    model.text_encoder.register_forward_hook(lambda *_: calls.append(1))
    with torch.inference_mode():
        model(**inputs)
    assert len(calls) == 1
    run_training_step(model, inputs)
    assert model.config.late_fusion is None


def test_selection_prefers_the_first_candidate_unless_another_is_better_across_groups():
    groups = np.repeat(list("abcd"), 50)
    gain_in_all_groups = np.full(200, 0.1)
    gain_in_one_group = np.repeat([1.3, -0.3, -0.3, -0.3], 50)  # The mean gain is also 0.1.
    assert select_candidate(np.stack([np.full(200, 2), 2 - gain_in_all_groups]), groups) == 1
    assert select_candidate(np.stack([np.full(200, 2), 2 - gain_in_one_group]), groups) == 0


@pytest.mark.parametrize(
    ("problem_type", "metric"),
    [("multi_label_classification", "weighted_accuracy"), ("single_label_classification", "unweighted_accuracy")],
)
def test_errors_are_balanced_like_the_selection_metric(problem_type, metric):
    task = build_task(MSAConfig(num_labels=2, problem_type=problem_type))
    rng = np.random.default_rng(0)
    labels = (rng.random((100, *task.label_shape)) < 0.1).astype(int)
    values = rng.random((100, 2)) ** 3
    expected = 1 - task.compute_metrics(values, labels)[metric]
    assert compute_errors(task, values, labels, metric).mean() / 2 == pytest.approx(expected)


@pytest.mark.parametrize(("validation_sign", "expected_weight"), [(1, 1), (-1, 0)])
def test_run_keeps_features_that_generalize_and_ignores_misleading_ones(
    validation_sign, expected_weight, encoder, tmp_path
):
    rows = [
        row | {"label": row["arousal"] * (1 if row["split"] == "train" else validation_sign)} for row in make_rows(96)
    ]
    flags = {"learning_rate": 1e-2, "per_device_train_batch_size": 2, "num_train_epochs": 1}
    results = train_model("tmrn", encoder, write_rows(tmp_path / "t.jsonl", rows), tmp_path / "run", **flags)
    assert results["fusion_weight"] == expected_weight
    first, second = load_pipeline(tmp_path / "run")([{"text": "good", "gaze_features": [[x] * 3]} for x in (2, -2)])
    assert (first["score"] == pytest.approx(second["score"], abs=1e-6)) == (expected_weight == 0)
    if not expected_weight:  # Without words, the features are the only evidence.
        first, second = load_pipeline(tmp_path / "run")([{"text": "!", "gaze_features": [[x] * 3]} for x in (2, -2)])
        assert first["score"] > second["score"]
