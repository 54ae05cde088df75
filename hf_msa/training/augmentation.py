"""Random waveform augmentation with torchaudio, SciPy's filters and FFmpeg's codecs."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from io import BytesIO
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import pad

from hf_msa.common.errors import InputError
from hf_msa.common.raw_inputs import WAVEFORM_SAMPLE_RATE

MAX_GAIN_DB = 12
SNR_RANGE_DB = (5, 30)
NOISE_SLOPE_RANGE = (0, 2)  # The noise power is proportional to frequency ** -slope: 0 is white, and 2 is brown.
RT60_RANGE_SECONDS = (0.1, 0.7)
DIRECT_TO_REVERBERANT_RANGE_DB = (0, 12)
TELEPHONE_BAND_HZ = (300, 3400)
TELEPHONE_SAMPLE_RATE = 8000
# The FFmpeg encoder, the container format and the bit rates of each codec.
CODECS = (
    ("libopus", "ogg", (6000, 12_000, 24_000)),
    ("libmp3lame", "mp3", (16_000, 32_000)),
    ("g722", "wav", (64_000,)),
)
FFT_SIZE = 400
HOP_SAMPLES = 160
MASK_COUNT = 2
MAX_MASKED_FREQUENCY_BINS = 20  # 800 Hz
MAX_MASKED_TIME_FRACTION = 0.1


def import_torchaudio() -> Any:
    """Imports the optional augmentation libraries.

    Returns:
        The module `torchaudio.functional`.

    Raises:
        InputError: If torchaudio or PyAV is not installed.
    """
    try:
        importlib.import_module("av")
        return importlib.import_module("torchaudio.functional")
    except ImportError as error:
        raise InputError(
            '--augment requires torchaudio and av; run pip install -e ".[augment]" in the repository'
        ) from error


def add_reverberation(samples: Tensor, rng: Generator) -> Tensor:
    """Convolves with a synthetic room response: an impulse and exponentially decaying noise. Preserves the energy."""
    tail_length = round(rng.uniform(*RT60_RANGE_SECONDS) * WAVEFORM_SAMPLE_RATE)
    tail = rng.standard_normal(tail_length) * np.geomspace(1, 1e-3, tail_length)
    tail *= 10 ** (-rng.uniform(*DIRECT_TO_REVERBERANT_RANGE_DB) / 20) / np.linalg.norm(tail)
    response = torch.from_numpy(np.concatenate([[1], tail])).float()
    output = import_torchaudio().fftconvolve(samples, response)[: len(samples)]
    return output * samples.norm() / output.norm().clamp(min=1e-12)


def add_noise(samples: Tensor, rng: Generator) -> Tensor:
    """Adds colored Gaussian noise at a signal-to-noise ratio in `SNR_RANGE_DB`."""
    spectrum = np.fft.rfft(rng.standard_normal(len(samples)))
    # The spectrum is flat below 100 Hz. Otherwise inaudible frequencies would have most of the power of brown noise.
    frequencies = np.fft.rfftfreq(len(samples), 1 / WAVEFORM_SAMPLE_RATE).clip(min=100)
    noise = np.fft.irfft(spectrum * frequencies ** (-rng.uniform(*NOISE_SLOPE_RANGE) / 2), len(samples))
    snr = torch.tensor(rng.uniform(*SNR_RANGE_DB), dtype=torch.float32)
    return import_torchaudio().add_noise(samples, torch.from_numpy(noise).float(), snr)


def apply_gain(samples: Tensor, rng: Generator) -> Tensor:
    """Changes the level by up to `MAX_GAIN_DB` in either direction, and clips to [-1, 1]."""
    return import_torchaudio().gain(samples, rng.uniform(-MAX_GAIN_DB, MAX_GAIN_DB)).clamp(-1, 1)


def apply_telephone_channel(samples: Tensor, rng: Generator) -> Tensor:
    """Applies a band-pass filter for `TELEPHONE_BAND_HZ`, and 8-bit mu-law quantization at 8 kHz."""
    from scipy.signal import butter, sosfilt  # Imported lazily to reduce startup time.

    functional = import_torchaudio()
    band_pass = butter(4, TELEPHONE_BAND_HZ, "bandpass", fs=WAVEFORM_SAMPLE_RATE, output="sos")
    filtered = torch.from_numpy(sosfilt(band_pass, samples.numpy())).float()
    narrowband = functional.resample(filtered, WAVEFORM_SAMPLE_RATE, TELEPHONE_SAMPLE_RATE).clamp(-1, 1)
    quantized = functional.mu_law_decoding(functional.mu_law_encoding(narrowband, 256), 256)
    return functional.resample(quantized, TELEPHONE_SAMPLE_RATE, WAVEFORM_SAMPLE_RATE)[: len(samples)]


def apply_codec(samples: Tensor, rng: Generator) -> Tensor:
    """Encodes and decodes with one of `CODECS`."""
    import av

    codec, container_format, bit_rates = CODECS[rng.integers(len(CODECS))]
    encoded = BytesIO()
    with av.open(encoded, "w", container_format) as output:
        stream: Any = output.add_stream(codec, WAVEFORM_SAMPLE_RATE, layout="mono", bit_rate=int(rng.choice(bit_rates)))
        frame = av.AudioFrame.from_ndarray(samples.clamp(-1, 1).numpy()[None], "fltp", "mono")
        frame.sample_rate = WAVEFORM_SAMPLE_RATE
        frame.pts = 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    encoded.seek(0)
    resampler = av.AudioResampler("fltp", "mono", WAVEFORM_SAMPLE_RATE)
    with av.open(encoded, "r", container_format) as source:
        frames = [result for frame in (*source.decode(audio=0), None) for result in resampler.resample(frame)]
    decoded = torch.from_numpy(np.concatenate([frame.to_ndarray()[0] for frame in frames]))[: len(samples)]
    return pad(decoded, (0, len(samples) - len(decoded)))


def apply_spec_augment(samples: Tensor, rng: Generator) -> Tensor:
    """Zeroes `MASK_COUNT` frequency bands and time spans of the STFT, and inverts it, so it suits every encoder."""
    functional = import_torchaudio()
    window = torch.hann_window(FFT_SIZE)
    spectrogram = torch.stft(samples, FFT_SIZE, HOP_SAMPLES, window=window, return_complex=True)
    mask = torch.ones(spectrogram.shape)
    with torch.random.fork_rng(devices=[]):  # torchaudio draws from the global generator, which dropout also uses.
        torch.default_generator.manual_seed(int(rng.integers(1 << 62)))
        for _ in range(MASK_COUNT):
            mask = functional.mask_along_axis(mask, MAX_MASKED_FREQUENCY_BINS, 0, axis=0)
            mask = functional.mask_along_axis(mask, mask.shape[1], 0, axis=1, p=MAX_MASKED_TIME_FRACTION)
    return torch.istft(spectrogram * mask, FFT_SIZE, HOP_SAMPLES, window=window, length=len(samples))


# In the order of application, which follows a signal from the room to the receiver. Each function maps a float32
# waveform of shape (samples,) and a random generator to a new waveform of the same shape.
AUGMENTATIONS: dict[str, Callable[[Tensor, Generator], Tensor]] = {
    "reverb": add_reverberation,
    "noise": add_noise,
    "gain": apply_gain,
    "telephone": apply_telephone_channel,
    "codec": apply_codec,
    "spec_augment": apply_spec_augment,
}


class WaveformAugmenter:
    """Applies a random subset of `AUGMENTATIONS` to each clip.

    The result depends only on the seed, the epoch and the clip's index. It is therefore the same after resuming, and
    with any number of processes and data loader workers.

    Args:
        names: Keys of `AUGMENTATIONS`, or "all".
        probability: The probability of applying each augmentation.
        seed: The random seed.

    Raises:
        InputError: If the augmentation libraries are not installed.
    """

    def __init__(self, names: Sequence[str], probability: float, seed: int) -> None:
        import_torchaudio()
        self.names = [name for name in AUGMENTATIONS if name in names or "all" in names]
        self.probability = probability
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Selects the random values of an epoch.

        Args:
            epoch: The index of the epoch.
        """
        self.epoch = epoch

    def augment_batch(self, frames: Tensor, mask: Tensor, indices: Iterable[int]) -> None:
        """Augments a padded batch in place.

        Args:
            frames: The model input `audio_features`, of shape (batch, frames, 320).
            mask: The model input `audio_mask`.
            indices: The index of each clip in the training split.
        """
        for clip_frames, frame_count, index in zip(frames, mask.sum(1).tolist(), indices, strict=True):
            samples = clip_frames[:frame_count].view(-1)
            rng = np.random.default_rng([self.seed, self.epoch, index])
            for name in self.names:
                if rng.random() < self.probability and samples.any():
                    samples.copy_(AUGMENTATIONS[name](samples, rng))
