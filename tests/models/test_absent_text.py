"""Tests that a model without the text modality is independent of the words and the word count."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import build_model, load_weights, read_csv, train_model
from transformers import AutoModel

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.data.loading import load_corpus
from hf_msa.evaluation.modality_masking import mask_modalities
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.testing import make_varied_clips

ALIGNED_CLIP = make_varied_clips(aligned=True)[0]  # This clip has 4 feature frames.
REPLACEMENT_TEXTS = ("it was really wonderful", "it was really terrible", "bad", None, "unbelievably " * 600)


def assert_text_is_ignored(model, processor, clip=ALIGNED_CLIP):
    pipeline = MSAPipeline(model, processor=processor)
    first, *other_results = (pipeline(clip | {"text": text}) for text in REPLACEMENT_TEXTS)
    assert first["score"] is not None and not first["truncated"]
    assert other_results == [first] * len(other_results)


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats-2")
    with tarfile.open(Path(__file__).parents[1] / "fixtures/formats-2.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def test_released_checkpoint_loads_all_weights_and_ignores_text(release_directory, tmp_path):
    checkpoint = release_directory / "qmf-without-text"
    with pytest.warns(UserWarning, match="calibration are invalid"):
        model, processor = load_checkpoint(str(checkpoint))
    torch.testing.assert_close(model.state_dict(), load_weights(checkpoint), atol=0, rtol=0)
    assert set(model.config.calibration) == {"audio", "vision", "audio+vision"}
    assert_text_is_ignored(model, processor)
    MSAPipeline(model, processor=processor).save_pretrained(tmp_path)
    assert '"reads_text": false' in (tmp_path / "processor_config.json").read_text()


@pytest.mark.filterwarnings("ignore:.*has no text modality")
def test_released_checkpoint_differs_from_release_only_by_word_phases(release_directory):
    """With word ids, the scores match the release. Without word ids, they match the scores for ablated text."""
    checkpoint = str(release_directory / "qmf-without-text")
    clips = load_corpus(str(release_directory / "regression-dataset")).splits["train"].to_list()
    model, processor = load_checkpoint(checkpoint)
    actual = model(**processor.collate(clips)).logits
    processor.reads_text = True
    torch.testing.assert_close(AutoModel.from_pretrained(checkpoint)(**processor.collate(clips)).logits, actual)
    model.reads_text = True
    ablated_clips = [mask_modalities(clip, ["text"], align="words") for clip in clips]
    torch.testing.assert_close(actual, model(**processor.collate(ablated_clips)).logits)
    released = [float(row["prediction"]) for row in read_csv(release_directory / "expected/qmf-without-text.csv")]
    assert model(**processor.collate(clips)).logits[:, 0].tolist() == pytest.approx(released[: len(clips)], abs=1e-5)


def test_uniform_alignment_ignores_word_count(encoder):
    model, processor = build_model("ef-lstm", encoder, modalities="audio vision")
    processor.align = "uniform"
    assert_text_is_ignored(
        model, processor, ALIGNED_CLIP | {"audio_features": np.tile(ALIGNED_CLIP["audio_features"], (9, 1))}
    )


def test_ablated_text_selects_no_word_phases_in_model_with_text(encoder):
    model, processor = build_model("qmf", encoder, probability_scale=3)
    inputs = processor.collate([mask_modalities(ALIGNED_CLIP, ["text"], align="words")])
    expected = model(**inputs).logits
    for phases in model.phases.values():
        torch.nn.init.normal_(phases.weight[1:])
    torch.testing.assert_close(model(**inputs).logits, expected)


def test_init_from_model_with_text_ignores_text_and_skips_phase_pretraining(encoder, dataset, tmp_path, capsys):
    train_model("qmf", encoder, dataset, tmp_path / "first", max_steps=1, phase_init="random")
    settings = {"init_from": tmp_path / "first", "modalities": ["audio", "vision"], "phase_pretraining_epochs": 1}
    train_model("qmf", encoder, dataset, tmp_path / "second", max_steps=1, **settings)
    assert "Pre-training" not in capsys.readouterr().out
    assert_text_is_ignored(*load_checkpoint(str(tmp_path / "second")))


def test_phase_pretraining_model_reads_word_ids(encoder):
    model, processor = build_model("qmf", encoder, phase_pretraining_epochs=1)
    inputs = processor.collate([ALIGNED_CLIP])
    trained_word_ids = []

    def record_trained_word_ids(unimodal_model, epochs):
        unimodal_model.eval()(**inputs).logits.sum().backward()
        [phases] = unimodal_model.phases.values()
        trained_word_ids.append(phases.weight.grad.any(1).nonzero()[:, 0].tolist())

    model.pretrain(record_trained_word_ids)
    assert trained_word_ids == [sorted(inputs["word_ids"][0].tolist())] * 2


def test_ablated_text_is_invariant_to_word_count_under_uniform_alignment(encoder):
    model, processor = build_model("qmf", encoder)
    processor.align = "uniform"
    frames = np.random.default_rng(0).normal(100, 50, (36, 6))
    clips = [{"text": "good " * word_count, "audio_features": frames} for word_count in (1, 5, 30)]
    logits = model(**processor.collate([mask_modalities(clip, ["text"], processor.align) for clip in clips])).logits
    torch.testing.assert_close(logits, logits[:1].expand_as(logits))
