"""Tests for layer-wise learning rate decay, EMA, phase pre-training and context utterances."""

import pytest
import torch
from factories import build_flags, build_model, load_weights, read_csv, run_expecting_error, train_model
from transformers import BertConfig, BertModel

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.common.errors import InputError
from hf_msa.data.sample import make_sample
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.testing import TEST_SPLIT_SIZES
from hf_msa.training import run
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.trainer.callbacks import ValidationProgressCallback
from hf_msa.training.trainer.param_groups import build_parameter_groups


def test_layer_decay_scales_learning_rate_by_depth():
    model = torch.nn.ModuleDict({"head": torch.nn.Linear(1, 1)})
    config = BertConfig(vocab_size=4, hidden_size=2, num_hidden_layers=2, num_attention_heads=1, intermediate_size=2)
    model["text_encoder"] = bert = BertModel(config)
    model.undecayed = ()
    model.pretrained_encoders = {"text_encoder": model["text_encoder"]}
    args = parse_settings(["--learning_rate=7", "--encoder_learning_rate=1", "--layer_decay=0.5"]).training
    groups = build_parameter_groups(model, args, set())
    learning_rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    modules = (bert.embeddings, *bert.encoder.layer, bert.pooler, model["head"])
    actual = [{learning_rates[parameter] for parameter in module.parameters()} for module in modules]
    assert actual == [{0.25}, {0.5}, {1}, {1}, {7}]


def test_saved_weights_equal_bias_corrected_ema(encoder, dataset, tmp_path, monkeypatch):
    weight_history = []

    def record_weights(self, args, state, control, model, **_):
        weight_history.append(model.head[0].weight.detach().clone())

    monkeypatch.setattr(ValidationProgressCallback, "on_optimizer_step", record_weights)
    train_model(
        "tmrn", encoder, dataset, tmp_path, num_train_epochs=1, per_device_train_batch_size=11, average_decay=0.5
    )
    expected = (
        sum(coefficient * weights for coefficient, weights in zip([1, 2, 4, 8], weight_history, strict=True)) / 15
    )
    torch.testing.assert_close(load_weights(tmp_path)["head.0.weight"], expected)
    assert not torch.allclose(expected, weight_history[-1])


def test_pretraining_initializes_phases_from_unimodal_runs(encoder, dataset, tmp_path, monkeypatch):
    pretrained_phases = {}

    class RecordingTrainer(run.MSATrainer):
        def train(self, **kwargs):
            if kwargs:  # only the main run passes resume_from_checkpoint
                return super().train(**kwargs)
            [modality] = self.model.config.modalities
            initial_phases = self.model.phases[modality].weight.clone()
            super().train()
            pretrained_phases[modality] = self.model.phases[modality].weight.detach()
            assert self.model.config.global_mixture and self.state.epoch == 2
            assert not torch.equal(pretrained_phases[modality], initial_phases)

    monkeypatch.setattr(run, "MSATrainer", RecordingTrainer)
    # Warmup starts at learning rate 0, so the single step of the main run does not change the phases.
    train_model("qmf", encoder, dataset, tmp_path, phase_pretraining_epochs=2, max_steps=1)
    assert list(pretrained_phases) == ["audio", "vision"]
    for modality, phases in pretrained_phases.items():
        assert torch.equal(load_weights(tmp_path)[f"phases.{modality}.weight"], phases)


@pytest.mark.parametrize(("name", "overrides"), [("tmrn", {}), ("qmf", {"contextual": True})])
def test_context_contains_preceding_transcripts_of_same_video(name, overrides, encoder):
    model, processor = build_model(name, encoder, context_utterances=2, **overrides)
    pipeline = MSAPipeline(model, processor=processor)
    utterances = [
        ("a", "10", "awful"),
        ("b", "1", "nice"),
        ("a", "2", "good"),
        ("a", "1", "i think"),
        ("a", "11", "weak"),
    ]
    clips = [
        {"video_id": video_id, "clip_id": clip_id, "text": text, "label": 1.0} for video_id, clip_id, text in utterances
    ]
    contexts = [["i think", "good"], [], ["i think"], [], ["good", "awful"]]
    texts = [clip["text"] for clip in clips]
    expected = model(**processor(texts, context=contexts)).logits[:, 0]

    assert [result["score"] for result in pipeline(clips)] == pytest.approx(expected.tolist(), abs=1e-5)
    assert pipeline([clip | {"label": -3.0} for clip in clips]) == pipeline(clips)
    changed = (model(**processor(texts)).logits[:, 0] - expected).abs() > 1e-5
    assert changed.tolist() == [bool(context) for context in contexts]
    with pytest.raises(InputError, match="uses context utterances"):
        list(pipeline(clip for clip in clips))


@pytest.mark.parametrize(("name", "overrides"), [("tmrn", {}), ("qmf", {"contextual": True})])
def test_training_and_inference_use_same_context(name, overrides, encoder, dataset, tmp_path):
    results = train_model(
        name, encoder, dataset, tmp_path, context_utterances=1, select_fusion_weight=False, **overrides
    )
    assert results["validation"]["mae"] == pytest.approx(min(results["validation_mae_by_step"].values()), abs=1e-5)
    model, processor = load_checkpoint(str(tmp_path))
    first, second = make_sample(TEST_SPLIT_SIZES).splits["test"].to_list()[:2]
    expected_score = MSAPipeline(model, processor=processor)(second | {"context": first["text"]})["score"]
    assert float(read_csv(tmp_path / "predictions.csv")[14]["prediction"]) == pytest.approx(expected_score, abs=1e-5)


def test_static_word_vectors_reject_context_utterances(encoder, tmp_path):
    assert "requires a contextual encoder" in run_expecting_error(
        "train", *build_flags("qmf", encoder, output_dir=tmp_path, context_utterances=1)
    )


def test_activation_checkpointing_preserves_metrics(encoder, dataset, tmp_path):
    expected = train_model("tmrn", encoder, dataset, tmp_path / "disabled", activation_checkpointing=False)
    actual = train_model("tmrn", encoder, dataset, tmp_path / "enabled", activation_checkpointing=True)
    assert actual["test"] == pytest.approx(expected["test"], abs=1e-5)


def test_init_from_inherits_context_and_text_encoder(encoder, dataset, tmp_path):
    train_model("tmrn", encoder, dataset, tmp_path / "first", context_utterances=2)
    results = train_model("tmrn", encoder, dataset, tmp_path / "second", init_from=tmp_path / "first")
    assert results["context_utterances"] == 2 and "text_encoder" not in results["recipe"]
    assert "remove --text_encoder" in run_expecting_error(
        "train", "--init_from", tmp_path / "first", "--text_encoder", encoder
    )
