"""Tests each waveform augmentation by its effect on the level or the spectrum."""

import sys

import numpy as np
import pytest
import torch
from scipy.signal import welch

from hf_msa.common.errors import InputError
from hf_msa.training import augmentation
from hf_msa.training.augmentation import AUGMENTATIONS, WaveformAugmenter

NOISE = np.random.default_rng(0).normal(0, 0.03, 16_000).astype(np.float32)
TONE = (0.1 * np.sin(2 * np.pi * 440 * np.arange(16_000) / 16_000)).astype(np.float32)


def augment_samples(name, samples, seed=0):
    return AUGMENTATIONS[name](torch.from_numpy(samples), np.random.default_rng(seed)).numpy()


def compute_level_db(samples):
    return 10 * np.log10(np.mean(samples**2) + 1e-20)


def compute_spectrum_change_db(output):
    """Returns the gain relative to `NOISE` in bins of 100 Hz."""
    return 10 * np.log10(welch(output, nperseg=160)[1] / welch(NOISE, nperseg=160)[1])


def test_gain_scales_by_up_to_12_db():
    outputs = [augment_samples("gain", TONE, seed) for seed in range(20)]
    gains = [compute_level_db(output) - compute_level_db(TONE) for output in outputs]
    assert -12 <= min(gains) < -6 and 6 < max(gains) <= 12
    np.testing.assert_allclose(outputs[0], TONE * 10 ** (gains[0] / 20), atol=1e-6)


def test_noise_has_snr_between_5_and_30_db():
    ratios = [
        compute_level_db(TONE) - compute_level_db(augment_samples("noise", TONE, seed) - TONE) for seed in range(20)
    ]
    assert 5 <= min(ratios) < 12 and 23 < max(ratios) <= 30


def test_reverberation_adds_a_decaying_tail_and_preserves_the_level():
    impulse = np.zeros(16_000, np.float32)
    impulse[1000] = 1
    output = augment_samples("reverb", impulse)
    assert np.abs(output).argmax() == 1000 and np.abs(output[:1000]).max() < 1e-6
    assert compute_level_db(output[1001:1800]) > compute_level_db(output[3000:3800]) + 10 > -100
    assert compute_level_db(output) == pytest.approx(compute_level_db(impulse), abs=0.01)


def test_telephone_keeps_only_its_band():
    change = compute_spectrum_change_db(augment_samples("telephone", NOISE))
    assert np.abs(change[6:28]).max() < 1.5 and change[1] < -12 and change[50:].max() < -30


@pytest.mark.parametrize("codec", augmentation.CODECS, ids=lambda codec: codec[0])
def test_codec_is_lossy_and_preserves_pitch_and_level(codec, monkeypatch):
    monkeypatch.setattr(augmentation, "CODECS", [codec])
    output = augment_samples("codec", TONE)
    assert np.abs(np.fft.rfft(output)).argmax() == 440 and np.abs(output - TONE).max() > 1e-3
    assert compute_level_db(output) == pytest.approx(compute_level_db(TONE), abs=2)
    assert augment_samples("codec", TONE[:320]).shape == (320,)


def test_spec_augment_removes_frequency_bands_and_time_spans():
    output = augment_samples("spec_augment", NOISE, seed=1)
    change = compute_spectrum_change_db(output)
    assert change.min() < -15 and np.median(change) > -1.5
    assert 0 < (np.abs(output) < 1e-7).mean() <= 0.2


def test_result_depends_only_on_seed_epoch_and_clip_index():
    def augment_batch(indices, seed=0, epoch=0, probability=1):
        mask = torch.arange(10) < torch.tensor([[{3: 10, 4: 1, 5: 0}[index]] for index in indices])
        frames = torch.from_numpy(NOISE[:3200]).view(10, 320) * mask[..., None]
        augmenter = WaveformAugmenter(["all"], probability, seed)
        augmenter.set_epoch(epoch)
        augmenter.augment_batch(frames, mask, indices)
        assert frames.isfinite().all() and not frames[~mask].any()
        return frames

    generator_state = torch.get_rng_state()
    expected = augment_batch([3])[0]
    assert torch.equal(augment_batch([4, 5, 3])[2], expected) and torch.equal(torch.get_rng_state(), generator_state)
    assert not torch.equal(augment_batch([3], seed=1)[0], expected)
    assert not torch.equal(augment_batch([3], epoch=1)[0], expected)
    np.testing.assert_array_equal(augment_batch([3], probability=0).flatten(), NOISE[:3200])


def test_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchaudio.functional", None)
    with pytest.raises(InputError, match=r"\[augment\]"):
        WaveformAugmenter(["gain"], 1, 0)
