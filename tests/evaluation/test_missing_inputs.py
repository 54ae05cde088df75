"""Tests the missing-input protocols against the proportions that their papers state."""

from types import SimpleNamespace

import pytest
import torch

from hf_msa.evaluation.missing_inputs import InputMasker

CLIP_COUNT = 1500
MODALITIES = ["text", "audio", "vision"]
TOKENIZER = SimpleNamespace(unk_token_id=1, all_special_ids=[0, 1, 2, 3])


def make_inputs(clip_count=CLIP_COUNT, padding=2):
    mask = (torch.arange(10 + padding) < 10).expand(clip_count, -1)
    input_ids = torch.tensor([2, *range(10, 18), 3, *[0] * padding]).expand(clip_count, -1)
    inputs = {"input_ids": input_ids, "attention_mask": mask.long(), "word_ids": input_ids[:, 1:9]}
    inputs["piece_words"] = torch.tensor([-1, *range(8), -1, *[-1] * padding]).expand(clip_count, -1)
    for modality in MODALITIES[1:]:
        inputs |= {f"{modality}_features": mask[..., None].float(), f"{modality}_mask": mask}
    return inputs


def apply_protocol(protocol, rate, split="test", seed=0, epoch=0, indices=range(CLIP_COUNT), padding=2):
    masker = InputMasker(protocol, rate, MODALITIES, TOKENIZER, seed, split)
    masker.set_epoch(epoch)
    return masker.mask_batch(make_inputs(len(indices), padding), indices)


def test_erasure_replaces_independent_positions_and_keeps_masks_and_special_tokens():
    inputs, _ = apply_protocol("erasure", 0.3)
    is_unknown = inputs["input_ids"][:, 1:9] == 1
    is_audio_zero, is_vision_zero = (inputs[f"{name}_features"][:, :10, 0] == 0 for name in MODALITIES[1:])
    fractions = [mask.float().mean() for mask in (is_unknown, is_audio_zero, is_audio_zero & is_vision_zero)]
    assert fractions == pytest.approx([0.3, 0.3, 0.09], abs=0.015)
    assert torch.equal(inputs["word_ids"] == 0, is_unknown)
    assert (inputs["input_ids"][:, [0, 9, 10]] == torch.tensor([2, 3, 0])).all()
    assert all(torch.equal(inputs[name], make_inputs()[name]) for name in inputs if name.endswith("mask"))


def test_training_erasure_leaves_half_complete_and_is_uniform_otherwise():
    _, rates = apply_protocol("erasure", 0.5, "train")
    assert (rates == 0).float().mean() == pytest.approx(0.5, abs=0.03)
    assert rates[rates > 0].quantile(torch.tensor([0.25, 0.75])).tolist() == pytest.approx([0.25, 0.75], abs=0.03)


@pytest.mark.parametrize(
    ("rate", "one_missing", "two_missing"), [(0, 0, 0), (0.2, 0.2, 0.2), (0.4, 0.2, 0.5), (0.5, 0.1, 0.7), (0.7, 0, 1)]
)
def test_missing_modalities_match_the_published_proportions(rate, one_missing, two_missing):
    inputs, _ = apply_protocol("modalities", rate)
    is_missing = torch.stack(
        [~inputs[name].bool().any(1) for name in ("attention_mask", "audio_mask", "vision_mask")], 1
    )
    fractions = is_missing.sum(1).bincount(minlength=4) / CLIP_COUNT
    assert fractions[1:].tolist() == pytest.approx([one_missing, two_missing, 0], abs=0.035) and not fractions[3]
    assert is_missing.float().mean(0).tolist() == pytest.approx([min(rate, 2 / 3)] * 3, abs=0.04)


def test_mask_of_a_clip_depends_on_seed_epoch_and_split_but_not_on_its_batch():
    def get_mask(**options):
        return apply_protocol("erasure", 0.5, **{"indices": [5]} | options)[0]["audio_features"][-1, :10].tolist()

    assert get_mask(indices=[9, 2, 5], padding=7) == get_mask()
    assert all(get_mask(**options) != get_mask() for options in ({"seed": 1}, {"epoch": 1}, {"split": "validation"}))
