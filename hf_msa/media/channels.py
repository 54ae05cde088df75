"""Separation of audio channels into speech streams, without the speech that one channel copies from another."""

from collections.abc import Iterable
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hf_msa.media.vad import FRAME_SAMPLES, SPEECH_THRESHOLD, compute_speech_probabilities, get_speech_ranges

MAX_DELAY_FRAMES = 20  # About 0.6 s, which covers the echo of a telephone line.
SIMILARITY_WINDOW_FRAMES = 25
MIN_CROSSTALK_SIMILARITY = 0.5
# A copy with at least this fraction of the original's amplitude is part of a stereo mix, and a weaker one is an echo.
MIN_MIX_AMPLITUDE_RATIO = 0.4
MIN_MIX_FRACTION = 0.25  # The channels form one stream if this fraction of the speech is mixed into several of them.
# They stay separate regardless, as in a call after a recorded greeting, if two have this much exclusive speech.
MIN_EXCLUSIVE_FRAMES = 45
MIN_EXCLUSIVE_FRACTION = 0.05
MAX_EXCLUSIVE_SIMILARITY = 0.2
EQUAL_AMPLITUDE_RATIO = 0.7  # Speech at a more equal level on two channels belongs to the first of them.
MIN_MEAN_RMS_RATIO = 0.2  # Below this ratio to the loudest channel, the mean of the channels has phase cancellation.
MIX_BLOCK_SAMPLES = 16 * FRAME_SAMPLES
_SPEECH_BAND_BINS = slice(12, 224)  # 190 to 3,500 Hz.
_ENVELOPE_BINS = 17


class SpeechStream(NamedTuple):
    """Audio that is transcribed separately.

    Attributes:
        channel: The index of the channel, or None for the mix of all channels.
        probabilities: The probability of speech in each VAD frame.
    """

    channel: int | None
    probabilities: np.ndarray


def separate_streams(blocks: Iterable[np.ndarray]) -> list[SpeechStream]:
    """Detects speech, and determines whether the channels carry different speech.

    Args:
        blocks: Consecutive waveforms of shape (num_channels, num_samples). All but the last must have a multiple of
            `FRAME_SAMPLES`. Only one block is held in memory.

    Returns:
        One stream per channel with speech of its own, or one stream for mono audio and for a stereo mix.
    """
    probabilities, is_crosstalk, is_exclusive, is_mixed = (
        np.concatenate(arrays, -1) for arrays in zip(*map(_analyze_block, blocks), strict=True)
    )
    mix_probabilities = probabilities.max(0)
    speech_frame_count = (mix_probabilities >= SPEECH_THRESHOLD).sum()
    min_exclusive_count = max(MIN_EXCLUSIVE_FRAMES, MIN_EXCLUSIVE_FRACTION * speech_frame_count)
    has_two_parties = (is_exclusive.sum(1) >= min_exclusive_count).sum() > 1
    is_stereo_mix = is_mixed.sum() >= MIN_MIX_FRACTION * speech_frame_count and not has_two_parties
    if len(probabilities) == 1 or is_stereo_mix:
        return [SpeechStream(None, mix_probabilities)]
    streams = [SpeechStream(channel, values) for channel, values in enumerate(np.where(is_crosstalk, 0, probabilities))]
    streams = [stream for stream in streams if get_speech_ranges(stream.probabilities)]
    # A single stream that other channels copy is an unbalanced stereo mix.
    if not streams or (len(streams) == 1 and is_crosstalk.sum() >= MIN_MIX_FRACTION * speech_frame_count):
        return [SpeechStream(None, mix_probabilities)]
    return streams


def select_waveform(channels: np.ndarray, channel: int | None) -> np.ndarray:
    """Returns the waveform of a stream.

    Args:
        channels: Waveform of shape (num_channels, num_samples).
        channel: The index of a channel, or None for the mix.

    Returns:
        The mono waveform. The mix uses the loudest channel wherever the mean would cancel or attenuate it.
    """
    if channel is not None or len(channels) == 1:
        return channels[channel or 0]
    mix = channels.mean(0)
    for start in range(0, len(mix), MIX_BLOCK_SAMPLES):
        block = slice(start, start + MIX_BLOCK_SAMPLES)
        levels = channels[:, block].std(1)
        if mix[block].std() < MIN_MEAN_RMS_RATIO * levels.max():
            # The tolerance selects the same channel in every block if the levels are nearly equal.
            mix[block] = channels[np.argmax(levels >= 0.9 * levels.max()), block]
    return mix


def _analyze_block(channels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns each channel's speech probabilities, crosstalk mask and exclusive speech mask, and the mix mask."""
    probabilities = np.stack([compute_speech_probabilities(samples) for samples in channels])
    is_speech = probabilities >= SPEECH_THRESHOLD
    is_crosstalk = np.zeros_like(is_speech)
    is_exclusive = is_speech.copy()
    is_mixed = np.zeros_like(is_speech[0])
    active_channels = np.flatnonzero(is_speech.any(1))
    if len(active_channels) < 2:
        return probabilities, is_crosstalk, is_exclusive, is_mixed
    spectrograms = {channel: _compute_harmonic_spectrogram(channels[channel]) for channel in active_channels}
    for channel, source in permutations(active_channels, 2):
        similarity, amplitude_ratio = _compare_spectrograms(
            spectrograms[channel], spectrograms[source], is_speech[channel]
        )
        is_weaker = (
            amplitude_ratio <= 1 / EQUAL_AMPLITUDE_RATIO
            if channel > source
            else amplitude_ratio < EQUAL_AMPLITUDE_RATIO
        )
        is_match = is_weaker & (similarity >= MIN_CROSSTALK_SIMILARITY)
        is_crosstalk[channel] |= is_match
        is_related = similarity >= MAX_EXCLUSIVE_SIMILARITY
        is_exclusive[channel] &= ~(is_related & (amplitude_ratio <= 1 / MIN_MIX_AMPLITUDE_RATIO))
        is_exclusive[source] &= ~(is_related & (amplitude_ratio >= MIN_MIX_AMPLITUDE_RATIO) & is_weaker)
        is_mixed |= is_match & is_speech[channel] & (amplitude_ratio >= MIN_MIX_AMPLITUDE_RATIO)
    return probabilities, is_crosstalk, is_exclusive, is_mixed


def _compute_harmonic_spectrogram(samples: np.ndarray) -> np.ndarray:
    """Returns square-root magnitudes without the spectral envelope, which is similar for all speech."""
    padded = np.pad(samples, (FRAME_SAMPLES // 2, FRAME_SAMPLES // 2 + -len(samples) % FRAME_SAMPLES))
    frames = sliding_window_view(padded, 2 * FRAME_SAMPLES)[::FRAME_SAMPLES]
    spectra = np.fft.rfft(frames * np.hanning(2 * FRAME_SAMPLES).astype(np.float32))
    magnitudes = np.sqrt(np.abs(spectra[:, _SPEECH_BAND_BINS]))
    return magnitudes - _compute_moving_average(magnitudes, _ENVELOPE_BINS)


def _compare_spectrograms(
    target: np.ndarray, source: np.ndarray, is_speech: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the local cosine similarity and amplitude ratio, at the delay that best explains the target's speech."""
    target_energy = _compute_local_product(target, target)
    padded_source = np.pad(source, ((MAX_DELAY_FRAMES, MAX_DELAY_FRAMES), (0, 0)))
    padded_energy = _compute_local_product(padded_source, padded_source)
    candidates = []
    for offset in range(2 * MAX_DELAY_FRAMES + 1):
        frames = slice(offset, offset + len(target))
        source_energy = padded_energy[frames]
        similarity = _compute_local_product(target, padded_source[frames]) / np.sqrt(target_energy * source_energy)
        amplitude_ratio = target_energy / source_energy  # The energy of square-root magnitudes is an amplitude.
        score = np.square(similarity[is_speech & (amplitude_ratio <= 1 / EQUAL_AMPLITUDE_RATIO)].clip(0)).sum()
        candidates.append((score, similarity, amplitude_ratio))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _compute_local_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    products = np.einsum("fb,fb->f", first, second).astype(np.float64)
    # Squared norms must be positive. Adding the constant to a cross product would make silence match silence.
    return _compute_moving_average(products, SIMILARITY_WINDOW_FRAMES) + (1e-6 if first is second else 0)


def _compute_moving_average(values: np.ndarray, window_size: int) -> np.ndarray:
    """Averages over a centered window of odd size along the last axis."""
    padding = [(0, 0)] * (values.ndim - 1) + [(window_size // 2 + 1, window_size // 2)]
    sums = np.pad(values, padding, "edge").cumsum(-1)
    return (sums[..., window_size:] - sums[..., :-window_size]) / window_size
