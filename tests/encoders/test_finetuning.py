"""Tests training, resuming, inference and export of models that read waveforms or face crops."""

import numpy as np
import onnxruntime
import pytest
import torch
from backbone_factories import make_noisy_tone
from factories import (
    build_flags,
    build_model,
    load_pipeline,
    load_weights,
    read_csv,
    read_results,
    run_expecting_error,
    train_model,
)
from media_factories import PORTRAIT_IMAGE, write_media
from transformers import AutoModel, AutoProcessor

from hf_msa.cli import main
from hf_msa.core.serialization import save_checkpoint
from hf_msa.data.storage.prepared import load_prepared_dataset
from hf_msa.encoders.wav2vec2 import Wav2Vec2WaveformEncoder
from hf_msa.training.trainer.dataset import ClipDataset
from hf_msa.training.trainer.trainer import MSATrainer

CONVOLUTION_NAME = "audio_encoder.model.conv1.weight"


def train_on_flags(encoder, flags, directory, name="tmrn", **overrides):
    train_model(name, encoder, output_directory=directory, **flags | overrides)
    return load_weights(directory)


def assert_resumes_exactly(encoder, flags, directory, monkeypatch, interrupted_step):
    original_step = MSATrainer.training_step

    def interrupt_training_step(trainer, *args):
        if trainer.state.global_step == interrupted_step:
            raise KeyboardInterrupt
        return original_step(trainer, *args)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(MSATrainer, "training_step", interrupt_training_step)
        train_on_flags(encoder, flags, directory / "resumed")
    resumed, uninterrupted = (train_on_flags(encoder, flags, directory / run) for run in ("resumed", "uninterrupted"))
    torch.testing.assert_close(resumed, uninterrupted, atol=0, rtol=0)
    resumed_results, results = (read_results(directory / run) for run in ("resumed", "uninterrupted"))
    assert "training_seconds" not in resumed_results  # Only a run that starts from step 0 records it.
    assert resumed_results["validation_mae_by_step"] == results["validation_mae_by_step"]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, encoder, waveform_flags):
    directory = tmp_path_factory.mktemp("classifier")
    flags = {"recipe": "crema-d", "label_column": "pitch", "frozen_audio_layers": 0, "learning_rate": 5e-3}
    flags |= {"audio_pooling_layer": 1, "average_decay": 0}
    train_on_flags(encoder, waveform_flags | flags, directory, "text-first", num_train_epochs=3)
    return directory


def test_finetuning_learns_pitch_and_updates_the_pretrained_encoder(classifier, backbones):
    results = read_results(classifier)
    assert results["test"]["unweighted_accuracy"] == 1 and results["modalities"] == ["audio"]
    assert AutoModel.from_pretrained(classifier).config.format_version == 3
    change = load_weights(classifier)[CONVOLUTION_NAME] - load_weights(backbones["whisper"])["encoder.conv1.weight"]
    assert 0 < change.abs().max() < 12 * 5e-5  # 12 steps at the recipe's encoder_learning_rate
    assert "audio=[waveform], sampling_rate=16000" in (classifier / "README.md").read_text()


def test_waveform_and_file_have_the_same_score_in_any_batch(classifier, waveform_flags):
    model = AutoModel.from_pretrained(classifier)
    processor = AutoProcessor.from_pretrained(classifier)
    waveforms = [make_noisy_tone("low", 20), make_noisy_tone("high", 99), make_noisy_tone("high", 0)]
    batched, unbatched = (
        model(**processor(audio=audio, sampling_rate=16_000)).logits[0] for audio in (waveforms, waveforms[0])
    )
    torch.testing.assert_close(batched, unbatched, atol=1e-5, rtol=0)

    pipeline = load_pipeline(classifier)
    pipeline.model.config.calibration = None
    result = pipeline({"media": waveform_flags["data"].replace("label.csv", "20.wav"), "text": "good"})
    assert list(result["probabilities"].values()) == pytest.approx(unbatched.softmax(0).tolist(), abs=1e-5)
    silence = {"array": np.zeros(8000, np.float32), "sampling_rate": 16_000}
    assert pipeline({"media": silence, "text": "good"})["score"] is None


def test_resume_within_an_epoch_is_exact_with_augmentation(encoder, waveform_flags, backbones, tmp_path, monkeypatch):
    flags = {"audio_encoder": backbones["wav2vec2"], "augment": "all", "eval_strategy": "steps", "eval_steps": 5}
    assert_resumes_exactly(encoder, waveform_flags | flags, tmp_path, monkeypatch, interrupted_step=6)


def test_frozen_layers_run_once_and_give_the_uncached_result(encoder, waveform_flags, backbones, tmp_path, monkeypatch):
    flags = waveform_flags | {
        "audio_encoder": backbones["wav2vec2"],
        "frozen_audio_layers": 1,
        "optim": "sgd",
        "learning_rate": 0.1,
    }
    clip_counts = []
    original_front_end = Wav2Vec2WaveformEncoder.run_front_end

    def count_clips(self, frames, mask):
        clip_counts[-1] += len(frames)
        return original_front_end(self, frames, mask)

    monkeypatch.setattr(Wav2Vec2WaveformEncoder, "run_front_end", count_clips)
    clip_counts.append(0)
    cached = train_on_flags(encoder, flags, tmp_path / "cached")
    clip_counts.append(0)
    monkeypatch.setattr(ClipDataset, "cache_frozen_states", lambda *_: None)
    uncached = train_on_flags(encoder, flags, tmp_path / "uncached")
    assert clip_counts[1] - clip_counts[0] == 20  # The second epoch has 16 training and 4 validation clips.
    torch.testing.assert_close(cached, uncached, atol=1e-4, rtol=0)


def test_prepared_waveforms_stay_memory_mapped(classifier, waveform_flags, tmp_path):
    model_flags = [f"--{name}={waveform_flags[name]}" for name in ("transcriber", "aligner")]
    main(["prepare", waveform_flags["data"], str(tmp_path / "data"), "--audio_encoder", "waveform", *model_flags])
    split = load_prepared_dataset(tmp_path / "data").splits["train"]
    clips = ClipDataset(split, AutoProcessor.from_pretrained(classifier))
    assert not clips.cached_inputs and not any(clip.clip["audio_features"].flags.owndata for clip in clips.clips)
    assert split.cache_files
    assert clips.lengths == [-(-len(make_noisy_tone("low", index)) // 320) for index in range(16)]
    waveform = make_noisy_tone("high", 3)
    np.testing.assert_array_equal(
        clips.get_inputs(np.array([3]))["audio_features"].flatten()[: len(waveform)], waveform
    )

    message = run_expecting_error("train", *build_flags("tmrn", "unused", tmp_path / "data", tmp_path / "run"))
    assert "has raw audio (waveform (16 kHz)); pass --finetune_audio_encoder" in message


def test_init_from_keeps_the_finetuned_encoder(classifier, encoder, waveform_flags, tmp_path):
    flags = {name: waveform_flags[name] for name in ("data", "transcriber", "aligner")}
    flags |= {"init_from": classifier, "recipe": "crema-d", "freeze_audio_encoder": True}
    weights = train_on_flags(encoder, flags, tmp_path / "run", "text-first", num_train_epochs=1)
    assert read_results(tmp_path / "run")["fresh_layers"] == []
    for name, tensor in load_weights(classifier).items():
        assert not name.startswith("audio_encoder") or torch.equal(weights[name], tensor), name
    argv = build_flags("text-first", encoder, output_dir=tmp_path / "other", audio_depth=0.5, **flags)
    assert "loads the audio encoder from the checkpoint; remove --audio_depth" in run_expecting_error("train", *argv)


def test_pretraining_stage_receives_the_pretrained_encoder(encoder, waveform_flags, backbones, tmp_path, monkeypatch):
    initial_weights = []
    original_train = MSATrainer.train

    def record_weights(trainer, **kwargs):
        initial_weights.append(trainer.model.state_dict()[CONVOLUTION_NAME].clone())
        return original_train(trainer, **kwargs)

    monkeypatch.setattr(MSATrainer, "train", record_weights)
    train_on_flags(
        encoder, waveform_flags, tmp_path, "qmf", align="uniform", phase_pretraining_epochs=1, num_train_epochs=1
    )
    torch.testing.assert_close(initial_weights, [load_weights(backbones["whisper"])["encoder.conv1.weight"]] * 2)


def test_depth_and_rate_flags_configure_the_frozen_extractor(encoder, waveform_flags, backbones, tmp_path):
    flags = [f"--{name}={backbones['wav2vec2']}" for name in ("audio_encoder", "transcriber", "aligner")]
    main(["prepare", waveform_flags["data"], str(tmp_path), "--audio_depth", "1", "--audio_rate", "20", *flags])
    corpus = load_prepared_dataset(tmp_path)
    assert "(depth 1, 20 Hz" in corpus.info.features["audio"].kind
    assert len(corpus.splits["train"][0]["audio_features"]) == 5  # 0.25 seconds


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"finetune_audio_encoder": False, "augment": "gain"}, "requires --finetune_audio_encoder"),
        ({"augment": "echo"}, "augment must be all, or any of reverb"),
        ({"augment_probability": 2}, "augment_probability must be in [0, 1], got 2.0"),
        ({"audio_depth": 0}, "audio_depth must be in (0, 1], got 0.0"),
        ({"audio_rate": 100}, "audio_rate must be between 1 and 50, got 100"),
        ({"audio_encoder": "none"}, "requires a model as --audio_encoder, got 'none'"),
        ({"max_seconds": 31}, "max_seconds must be at most 30 for this audio encoder, got 31"),
        ({"max_seconds": 0}, "max_seconds must be positive"),
        ({"feature_rows": "words"}, "does not use word timestamps"),
        ({"finetune_vision_encoder": True}, "has no vision"),
        ({"data": "sample", "transcriber": None, "aligner": None}, "has precomputed audio features"),
    ],
)
def test_invalid_flags_are_rejected(overrides, expected_message, encoder, waveform_flags, tmp_path):
    flags = {name: value for name, value in (waveform_flags | overrides).items() if value is not None}
    assert expected_message in run_expecting_error("train", *build_flags("tmrn", encoder, output_dir=tmp_path, **flags))


def test_vision_encoder_is_finetuned_on_video_and_resumes(encoder, waveform_flags, backbones, tmp_path, monkeypatch):
    lines = ["id,media,text,label,split"]
    for index, split in enumerate(["train"] * 4 + ["validation"] * 2 + ["test"] * 2):
        portrait = PORTRAIT_IMAGE[index : index + 200] // (1 + index % 2)
        write_media(tmp_path / f"{index}.mp4", images=[portrait] * 3)
        lines.append(f"{index},{index}.mp4,the film was long,{2 if index % 2 else -2},{split}")
    (tmp_path / "label.csv").write_text("\n".join(lines))
    flags = {name: waveform_flags[name] for name in ("transcriber", "aligner")}
    flags |= {"data": tmp_path / "label.csv", "finetune_vision_encoder": True, "vision_encoder": backbones["vit"]}
    assert_resumes_exactly(encoder, flags, tmp_path, monkeypatch, interrupted_step=1)

    pipeline = load_pipeline(tmp_path / "resumed")
    pretrained = AutoModel.from_pretrained(backbones["vit"])
    change = pipeline.model.vision_encoder.model.layernorm.weight - pretrained.layernorm.weight
    assert 0 < change.abs().max() < 1e-3
    result = pipeline({"media": tmp_path / "7.mp4", "text": "the film was long"})
    assert result["score"] == pytest.approx(
        float(read_csv(tmp_path / "resumed/predictions.csv")[-1]["prediction"]), abs=1e-5
    )
    assert result["score"] != pytest.approx(pipeline("the film was long")["score"], abs=1e-3)


@pytest.mark.parametrize(("name", "architecture"), [("mag-bert", "whisper"), ("text-first", "wav2vec2")])
def test_onnx_logits_match_pytorch(name, architecture, encoder, backbones, tmp_path):
    flags = {"modalities": "audio", "finetune_audio_encoder": True, "align": "uniform"}
    model, processor = build_model(name, encoder, audio_encoder=backbones[architecture], **flags)
    save_checkpoint(model, processor, tmp_path)
    main(["export", str(tmp_path), "--output", str(tmp_path / "model.onnx")])
    inputs = processor(audio=[make_noisy_tone("low", 90), make_noisy_tone("high", 1)], sampling_rate=16_000)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [logits] = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    np.testing.assert_allclose(logits, model(**inputs).logits.detach(), atol=1e-4)
