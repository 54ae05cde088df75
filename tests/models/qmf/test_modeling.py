"""Tests for QMF's forward pass against a dense reference implementation, and for its initialization."""

import math

import pytest
import torch
from dense_qmf import DenseQMF
from factories import assert_matches_oracle, build_flags, build_model, train_model
from transformers import AutoModel

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.data.sample import make_sample
from hf_msa.testing import TEST_SPLIT_SIZES, make_varied_clips
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.factory import build_model_and_processor


@pytest.mark.parametrize(
    "settings",
    [
        {"freeze_word_vectors": False, "window_sizes": [2, 3]},
        {"window_sizes": [1, 2]},
        {"window_sizes": [3, 20], "state_size": 3},
        {"modalities": ["text", "audio"]},
        {"modalities": ["audio", "vision"], "window_sizes": 2},
        {"modalities": "text"},
        {"real_valued": True},
        {"global_mixture": True},
        {"average_pooling": True},
        {"contextual": True},
        {"contextual": True, "context_utterances": 1},
    ],
    ids=str,
)
def test_forward_matches_dense_reference(encoder, settings):
    model, processor = build_model("qmf", encoder, probability_scale=3, **settings)
    assert_matches_oracle(
        model, processor.collate(make_varied_clips(aligned=True)), lambda *args: DenseQMF(*args).compute_score()
    )


def test_initialization_uses_lexicon_and_encoder_embeddings(encoder):
    model, processor, _ = build_model_and_processor(
        parse_settings(build_flags("qmf", encoder, phase_init="lexicon")), make_sample(TEST_SPLIT_SIZES)
    )
    phases = model.phases["text"].weight[processor("Superb, dreadful film qwxz")["word_ids"]][0]
    expected = torch.tensor([0, math.pi, math.pi / 2, math.pi / 2])
    torch.testing.assert_close(phases, expected[:, None].expand_as(phases))

    embeddings = AutoModel.from_pretrained(encoder).get_input_embeddings().weight
    torch.testing.assert_close(
        model.text_encoder.weight * 2 * (embeddings - embeddings.mean(0)).std() + embeddings.mean(0), embeddings
    )


def test_training_preserves_unit_eigenstates_and_frozen_word_vectors(encoder, dataset, tmp_path):
    train_model("qmf", encoder, dataset, tmp_path, learning_rate=0.05)
    model, _ = load_checkpoint(str(tmp_path))
    torch.testing.assert_close(model.measurement.eigenstates.flatten(1).norm(dim=1), torch.ones(12))
    assert model.text_encoder.weight.mean(0).abs().max() < 1e-6
    assert not model.text_encoder.weight.requires_grad


def test_out_of_vocabulary_words_have_distinct_outputs(encoder):
    model, processor = build_model("qmf", encoder, probability_scale=3)
    scores = model(**processor(["zany", "quixotic"])).logits
    assert (scores[0] - scores[1]).abs() > 1e-6


def test_lexicon_affects_output_only_with_relative_phase_init(encoder):
    def measure_phase_effect(phase_init):
        torch.manual_seed(0)
        model, processor, _ = build_model_and_processor(
            parse_settings(build_flags("qmf", encoder, phase_init=phase_init)), make_sample(TEST_SPLIT_SIZES)
        )
        inputs = processor(["awful", "the film"])
        initial_logits = model.eval()(**inputs).logits
        phases = {modality: embedding.weight.clone() for modality, embedding in model.phases.items()}
        torch.nn.init.zeros_(model.phases["text"].weight)
        return (model(**inputs).logits - initial_logits).abs().max(), phases

    assert measure_phase_effect("lexicon")[0] < 1e-6 < 1e-4 < measure_phase_effect("relative")[0]
    for phases in measure_phase_effect("random")[1].values():
        assert phases.abs().max() <= math.pi and phases.std().item() == pytest.approx(math.pi / 3**0.5, rel=0.05)
