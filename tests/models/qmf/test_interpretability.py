"""Tests for QMF's interpretation methods against a dense reference implementation."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from dense_qmf import DenseQMF
from factories import build_model, load_pipeline

from hf_msa.common.errors import InputError
from hf_msa.data.sample import make_sample
from hf_msa.testing import make_varied_clips


@pytest.fixture(scope="module", params=[{}, {"real_valued": True, "global_mixture": True}], ids=str)
def reference_setup(encoder, request):
    model, processor = build_model("qmf", encoder, probability_scale=3, **request.param)
    inputs = processor.collate(make_varied_clips(aligned=True))
    model.double().requires_grad_(False)
    clips = [DenseQMF(model, {name: values[index] for name, values in inputs.items()}) for index in range(6)]
    return model, inputs, clips


def test_subset_scores_match_partial_traces(reference_setup):
    model, inputs, clips = reference_setup
    scores = model.subset_scores(**inputs)
    traced_scores = model.subset_scores(rescale=False, **inputs)
    assert list(scores) == ["text", "audio", "vision", "text+audio", "text+vision", "audio+vision", "text+audio+vision"]
    for name in scores:
        modalities = name.split("+")
        torch.testing.assert_close(scores[name], torch.stack([clip.compute_score(modalities) for clip in clips]))
        torch.testing.assert_close(
            traced_scores[name], torch.stack([clip.compute_score(modalities, dimension=64) for clip in clips])
        )
    torch.testing.assert_close(scores["text+audio+vision"], model(**inputs).logits[:, 0])


def test_fitted_subset_scores_use_mean_states_of_excluded_modalities(reference_setup):
    model, inputs, clips = reference_setup
    fitted = deepcopy(model)
    fitted.fit_statistics([inputs])
    words = [states for clip in clips for states in clip.states]
    means = {m: sum(torch.outer(w[m], w[m].conj()) for w in words) / len(words) for m in model.config.modalities}
    for name, scores in fitted.subset_scores(**inputs).items():
        expected = torch.stack([clip.compute_score_with_mean_states(name.split("+"), means) for clip in clips])
        torch.testing.assert_close(scores, expected, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(
        fitted.subset_scores(rescale=False, **inputs), model.subset_scores(rescale=False, **inputs)
    )


def test_trained_subset_scores_outperform_constant_baseline(runs):
    clips = make_sample().splits["test"]
    labels = np.array(clips["label"])
    results = load_pipeline(str(runs["qmf"]))(clips, subsets=True)
    for subset in ("text", "text+audio", "text+vision", "audio+vision"):
        errors = np.abs([result["subsets"][subset] for result in results] - labels)
        assert errors.mean() < np.abs(labels - np.median(labels)).mean() - 0.05, subset


@pytest.mark.parametrize("modalities", [None, ["text"], ["audio", "vision"]])
def test_phrase_scores_match_span_density_matrices(reference_setup, modalities):
    model, inputs, clips = reference_setup
    spans = [(0, 1), (1, 4), (3, 4), (0, 50)]
    expected = [
        [clip.compute_score(modalities, [span]) if span[0] < clip.word_count else math.nan for span in spans]
        for clip in clips
    ]
    expected = torch.tensor(expected, dtype=torch.float64)
    torch.testing.assert_close(model.phrase_scores(spans, modalities, **inputs), expected, equal_nan=True)


def test_word_weights_betas_and_windows_match_reference(reference_setup):
    model, inputs, clips = reference_setup
    modalities = model.config.modalities
    for clip, weights, windows in zip(
        clips, model.word_importances(**inputs), model.winning_windows(**inputs), strict=True
    ):
        torch.testing.assert_close(weights[: clip.word_count], clip.compute_word_weights(modalities))
        assert not weights[clip.word_count :].any()
        best_windows = clip.compute_probabilities(clip.spans(), modalities).argmax(0)
        assert windows.tolist() == [list(clip.spans()[window]) for window in best_windows]
    logits = model.word_weights.beta_logits
    assert model.betas() == pytest.approx(
        dict(zip(modalities, (logits.exp() / logits.exp().sum()).tolist(), strict=True))
    )


def test_entropies_match_reduced_density_matrices(reference_setup):
    model, _, clips = reference_setup
    for modality, entropies in model.entanglement_entropies().items():
        values = torch.linalg.eigvalsh(torch.stack(clips[0].build_projectors([modality])))
        torch.testing.assert_close(entropies, -(values * values.log()).sum(1))


def test_product_and_bell_states_have_analytic_entropies(encoder):
    model, _ = build_model("qmf", encoder)
    parts = model.measurement.parts.detach().zero_()
    parts[:, 0, 0, 0, 0] = parts[1, 1, 1, 0, 1] = 1  # Eigenstate 0 is a product state; 1 is a text-audio Bell pair.
    entropies = {modality: values[:2].tolist() for modality, values in model.entanglement_entropies().items()}
    bell_entropies = pytest.approx([0, math.log(2)], abs=1e-6)
    assert entropies == {"text": bell_entropies, "audio": bell_entropies, "vision": pytest.approx([0, 0], abs=1e-6)}


def test_phrase_scores_reject_invalid_arguments(reference_setup):
    model, inputs, _ = reference_setup
    with pytest.raises(InputError, match="start < end"):
        model.phrase_scores([(2, 2)], **inputs)
    with pytest.raises(InputError, match="smell"):
        model.phrase_scores([(0, 1)], ["smell"], **inputs)
