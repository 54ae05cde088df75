"""Tests that the contract, learning rates, LoRA, freezing and dtypes apply alike to every pretrained encoder."""

import shutil

import pytest
import torch
from backbone_factories import make_noisy_tone
from factories import (
    MODELS,
    SMALL_MODEL_SETTINGS,
    build_flags,
    build_model,
    load_weights,
    run_expecting_error,
    train_model,
)

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.common.errors import InputError
from hf_msa.core.processor import TruncationWarning
from hf_msa.testing import (
    CONTRACT_CHECKS,
    ModelUnderTest,
    check_batch_invariance,
    check_masked_modalities_are_ignored,
    check_optimized_kernels_and_bf16,
    make_varied_clips,
    run_training_step,
)
from hf_msa.training.config.arguments import MSATrainingArguments
from hf_msa.training.trainer.lora import add_adapters, get_merged_weights
from hf_msa.training.trainer.param_groups import build_parameter_groups

CUSTOM_MODEL_SOURCE = """
from torch import nn
from transformers import AutoModel
from hf_msa.core import MSAConfig, MSAModel, masked_mean

class TwoEncoderConfig(MSAConfig):
    model_type = "two-encoders"

class TwoEncoderModel(MSAModel):
    config: TwoEncoderConfig

    def build(self, config):
        {statement}
        self.head = nn.Linear(self.second.config.hidden_size, self.task.width)

    def score(self, batch):
        states = self.second(batch.input_ids, batch.token_mask).last_hidden_state.to(self.dtype)
        return self.head(masked_mean(states + self.encode_text(batch), batch.token_mask))
"""


def get_raw_flags(backbones, audio="wav2vec2", **overrides):
    flags = {"audio_encoder": backbones[audio], "audio_depth": 1, "vision_encoder": backbones["vit"]}
    return flags | {"finetune_audio_encoder": True, "finetune_vision_encoder": True, "align": "uniform"} | overrides


def collate_clips(model, processor):
    return processor.collate(make_varied_clips(model.word_level, processor.raw_modalities))


def list_trainable_names(model):
    return [name for name, parameter in model.named_parameters() if parameter.requires_grad]


@pytest.mark.parametrize("check", CONTRACT_CHECKS, ids=lambda check: check.__name__)
def test_frame_level_model_with_wav2vec2_passes_contract(check, encoder, backbones):
    flags = {"finetune_audio_encoder": True, "audio_encoder": backbones["wav2vec2"]}
    flags |= {"audio_depth": 1, "audio_pooling_layer": 1}
    check(ModelUnderTest("mmml", encoder, SMALL_MODEL_SETTINGS["mmml"] | flags))


def test_pooling_layer_above_the_encoder_is_rejected(encoder, backbones):
    with pytest.raises(InputError, match="audio_pooling_layer must be at most 2"):
        build_model("tmrn", encoder, **get_raw_flags(backbones, audio_pooling_layer=3))


@pytest.mark.parametrize(
    "check", [check_batch_invariance, check_masked_modalities_are_ignored, check_optimized_kernels_and_bf16]
)
def test_word_level_model_with_whisper_and_vit_passes_contract(check, encoder, backbones):
    check(ModelUnderTest("ef-lstm", encoder, get_raw_flags(backbones, "whisper")))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_trains_the_audio_encoder(name, encoder, backbones):
    flags = get_raw_flags(backbones, "whisper", modalities=["text", "audio"], modality_dropout=0)
    model, processor = build_model(name, encoder, task="multi-label", **flags)
    run_training_step(model, collate_clips(model, processor))
    assert model.audio_encoder.model.conv1.weight.grad.any()


def test_layer_decay_applies_to_each_encoder(encoder, backbones):
    model, _ = build_model("tmrn", encoder, **get_raw_flags(backbones))
    args = MSATrainingArguments(learning_rate=7, encoder_learning_rate=1, layer_decay=0.5)
    rates = {
        parameter: group["lr"] for group in build_parameter_groups(model, args, set()) for parameter in group["params"]
    }
    speech_model = model.audio_encoder.model
    image_model = model.vision_encoder.model
    for module, expected_rate in (
        (model.head, 7),
        (model.text_encoder.encoder, 1),
        (model.text_encoder.embeddings, 0.5),
        (speech_model.encoder.layers[1], 1),
        (speech_model.encoder.layers[0], 0.5),
        (speech_model.encoder.pos_conv_embed, 0.25),
        (speech_model.feature_projection, 0.25),
        (speech_model.feature_extractor, None),
        (image_model.layernorm, 1),
        (image_model.embeddings, 0.25),
    ):
        assert {rates.get(parameter) for parameter in module.parameters()} == {expected_rate}


def test_frozen_layers_are_the_embeddings_and_the_lowest_layers(encoder, backbones):
    counts = {f"frozen_{modality}_layers": 1 for modality in ("text", "audio", "vision")}
    model, _ = build_model("tmrn", encoder, **get_raw_flags(backbones, **counts))
    names = [name for name in list_trainable_names(model.train()) if "_encoder." in name]
    assert {name.partition(".")[0] for name in names} == {"audio_encoder", "vision_encoder"}
    assert all(".1." in name or ".layernorm." in name for name in names)
    assert [layer.training for layer in model.audio_encoder.model.encoder.layers] == [False, True]
    with pytest.raises(InputError, match="cannot freeze 3 layers of audio_encoder, which has 2"):
        build_model("tmrn", encoder, **get_raw_flags(backbones, frozen_audio_layers=3))


def test_lora_adapts_each_trainable_encoder_and_merges(encoder, backbones):
    flags = get_raw_flags(backbones, "whisper", freeze_text_encoder=True, frozen_audio_layers=1)
    model, processor = build_model("tmrn", encoder, **flags)
    add_adapters(model, rank=2)
    names = [name for name in list_trainable_names(model) if "_encoder." in name]
    assert {name.partition(".")[0] for name in names} == {"audio_encoder", "vision_encoder"}
    assert all(".lora_" in name and not name.startswith("audio_encoder.model.layers.0") for name in names)
    for name in names:
        torch.nn.init.normal_(model.get_parameter(name), std=0.2)
    merged_model, _ = build_model("tmrn", encoder, **flags)
    inputs = collate_clips(model, processor)
    assert not torch.allclose(merged_model(**inputs).logits, model(**inputs).logits, atol=1e-3)
    merged_model.load_state_dict(get_merged_weights(model))
    torch.testing.assert_close(merged_model(**inputs).logits, model(**inputs).logits, atol=1e-4, rtol=0)


def test_activation_checkpointing_recomputes_each_encoder_with_equal_gradients(encoder, backbones):
    gradients = []
    call_counts = []
    for is_enabled in (False, True):
        model, processor = build_model("tmrn", encoder, **get_raw_flags(backbones))
        if is_enabled:
            model.activation_checkpointing_enable()
        calls = []
        for name, backbone in model.pretrained_encoders.items():
            *_, layer = (module for module in backbone.modules() if isinstance(module, torch.nn.Linear))
            layer.register_forward_pre_hook(lambda *_, name=name, calls=calls: calls.append(name))
        run_training_step(model, collate_clips(model, processor))
        gradients.append({name: model.get_parameter(name).grad for name in list_trainable_names(model)})
        call_counts.append([calls.count(name) for name in model.pretrained_encoders])
    assert call_counts == [[1, 1, 1], [2, 2, 2]]
    torch.testing.assert_close(*gradients)


def test_bf16_casts_each_backbone_and_nothing_else(encoder, backbones):
    model, _ = build_model("tmrn", encoder, **get_raw_flags(backbones))
    model.encode_in_bf16()
    for name, tensor in model.state_dict().items():
        is_backbone = name.startswith(("text_encoder.", "audio_encoder.model.", "vision_encoder.model."))
        assert tensor.dtype == (torch.bfloat16 if is_backbone else torch.float32), name


def test_processor_splits_waveforms_into_masked_frames(encoder, backbones):
    _, processor = build_model("tmrn", encoder, **get_raw_flags(backbones, max_seconds=0.5))
    waveform = make_noisy_tone("low", 0)[:1000]
    waveform[320:640] = 0
    inputs = processor(text=["good"] * 4, audio=[waveform, waveform[:5], None, 0 * waveform], sampling_rate=16_000)
    assert inputs["audio_mask"].tolist() == [[True] * 4, [True, False, False, False], [False] * 4, [False] * 4]
    assert inputs["audio_features"][0].flatten().tolist() == [*waveform, *[0] * 280]
    for audio in (waveform, waveform.tolist(), torch.from_numpy(waveform), [waveform]):
        for text in ("good", None):
            single_inputs = processor(text=text, audio=audio, sampling_rate=16_000)
            assert torch.equal(single_inputs["audio_features"], inputs["audio_features"][:1])
    with pytest.warns(TruncationWarning, match="0.5 seconds of audio"):
        assert processor(audio=make_noisy_tone("low", 99), sampling_rate=16_000)["audio_mask"].shape == (1, 25)

    for arguments, message in (
        ({"audio": waveform}, "sampling_rate must be 16000, got None"),
        ({"audio": waveform, "sampling_rate": 8000}, "sampling_rate must be 16000, got 8000"),
        ({"audio": waveform.astype("int16"), "sampling_rate": 16_000}, "got dtype int16"),
        ({"audio": "clip.wav", "sampling_rate": 16_000}, "a waveform must be mono"),
        ({"audio": waveform.reshape(2, -1), "sampling_rate": 16_000}, "got 2 waveforms or channels"),
        ({"audio_features": [[1.0] * 74]}, r"expects audio features \(waveform"),
    ):
        with pytest.raises(InputError, match=message):
            processor(text="good", **arguments)
    with pytest.raises(InputError, match="audio requires a model that was trained with --finetune_audio_encoder"):
        build_model("tmrn", encoder)[1](text="good", audio=waveform, sampling_rate=16_000)


def test_custom_model_trains_and_saves_a_pretrained_submodule(encoder, dataset, tmp_path):
    source = shutil.copytree(encoder, tmp_path / "second")
    model_file = tmp_path / "two_encoders.py"
    model_file.write_text(CUSTOM_MODEL_SOURCE.format(statement=f"self.add_encoder('second', {str(source)!r})"))
    rates = {"learning_rate": 0.1, "encoder_learning_rate": 1e-4, "num_train_epochs": 1, "warmup_steps": 0}
    train_model(str(model_file), encoder, dataset, tmp_path / "run", **rates)
    name = "encoder.layer.0.output.dense.weight"
    change = (load_weights(tmp_path / "run")[f"second.{name}"] - load_weights(source)[name]).abs().max()
    assert 0 < change < 3e-4  # Each of the two Adam steps changes a weight by at most about the learning rate.

    shutil.rmtree(source)
    assert str(source) not in (tmp_path / "run/config.json").read_text()
    pipeline = CheckpointReference(str(tmp_path / "run"), bf16=True, trust_remote_code=True).load_pipeline()
    assert pipeline.model.second.dtype == torch.bfloat16 and pipeline("good film")["score"] is not None


def test_custom_model_that_calls_from_pretrained_is_rejected_before_training(encoder, dataset, tmp_path):
    model_file = tmp_path / "two_encoders.py"
    statement = f"self.second = AutoModel.from_pretrained({str(encoder)!r})"
    model_file.write_text(CUSTOM_MODEL_SOURCE.format(statement=statement))
    message = run_expecting_error("train", *build_flags(str(model_file), encoder, dataset, tmp_path / "run"))
    assert "loads self.second with from_pretrained" in message and "add_encoder" in message
    assert not list(tmp_path.glob("run/checkpoint-*"))
