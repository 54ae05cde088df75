"""Voice activity detection (VAD) with Silero VAD."""

from functools import cache
from threading import Lock
from typing import Any

import numpy as np

from hf_msa.common.telemetry import disable_onnxruntime_telemetry
from hf_msa.media.config import SAMPLE_RATE, import_media_library

FRAME_SAMPLES = 512  # Silero VAD computes one probability per frame of this length.
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
SPEECH_THRESHOLD = 0.5
MIN_SPEECH_DURATION_MS = 100  # Short enough for "no".
MIN_SILENCE_DURATION_MS = 400
MIN_SHOUT_PROBABILITY = 0.12
MIN_SHOUT_RMS = 0.1
_SHOUT_DECAY_FRAMES = 25
_SHOUT_OPTIONS = {"threshold": 0.25, "neg_threshold": 0.06, "min_speech_duration_ms": 350, "speech_pad_ms": 0}
TARGET_RMS = 0.05
MAX_GAIN = 30
_LEVEL_PERCENTILE = 90  # Of the frame levels, so that a short, loud noise does not determine the gain.
_MODEL_LOCK = Lock()


def compute_speech_probabilities(samples: np.ndarray) -> np.ndarray:
    """Runs the VAD. Thread-safe.

    Args:
        samples: Mono waveform at `SAMPLE_RATE`.

    Returns:
        The probability of speech in each frame of `FRAME_SAMPLES`. The last frame can be partial.
    """
    if not samples.any():
        return np.zeros(-(-len(samples) // FRAME_SAMPLES), np.float32)
    with _MODEL_LOCK:
        model = _load_model()
    return _restore_shouts(model.audio_forward(amplify_quiet_audio(samples)), compute_frame_rms(samples))


def _restore_shouts(probabilities: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Raises sustained, moderate probabilities of loud sound to the threshold. The model scores shouting too low."""
    timestamps = import_media_library("silero_vad").get_speech_timestamps_from_probs(
        probabilities.tolist(), **_SHOUT_OPTIONS
    )
    for timestamp in timestamps:
        frames = slice(timestamp["start"] // FRAME_SAMPLES, timestamp["end"] // FRAME_SAMPLES)
        values = probabilities[frames]
        is_missed = MIN_SHOUT_PROBABILITY <= values.mean() < SPEECH_THRESHOLD
        level = np.percentile(levels[frames], _LEVEL_PERCENTILE)
        # The onset of music has similar probabilities, but its level does not fall afterwards.
        final_level = levels[frames.stop - 1 : frames.stop + _SHOUT_DECAY_FRAMES].min()
        if is_missed and level >= MIN_SHOUT_RMS and final_level < level / 4:
            probabilities[frames] = values.clip(SPEECH_THRESHOLD)
    return probabilities


def get_speech_ranges(probabilities: np.ndarray, offset_seconds: float = 0) -> list[tuple[float, float]]:
    """Converts frame probabilities to time ranges.

    Args:
        probabilities: The output of `compute_speech_probabilities`.
        offset_seconds: The time of the first frame.

    Returns:
        The start and end of each range of speech in seconds, without padding.
    """
    if not (probabilities >= SPEECH_THRESHOLD).any():
        return []
    timestamps = import_media_library("silero_vad").get_speech_timestamps_from_probs(
        probabilities.tolist(),
        threshold=SPEECH_THRESHOLD,
        min_speech_duration_ms=MIN_SPEECH_DURATION_MS,
        min_silence_duration_ms=MIN_SILENCE_DURATION_MS,
        speech_pad_ms=0,
    )
    return [
        (offset_seconds + timestamp["start"] / SAMPLE_RATE, offset_seconds + timestamp["end"] / SAMPLE_RATE)
        for timestamp in timestamps
    ]


def amplify_quiet_audio(samples: np.ndarray) -> np.ndarray:
    """Raises the level of a waveform to `TARGET_RMS`, by a factor of at most `MAX_GAIN`.

    Args:
        samples: Mono waveform.

    Returns:
        The amplified waveform, clipped to [-1, 1]. A louder waveform is not attenuated.
    """
    level = float(np.percentile(compute_frame_rms(samples), _LEVEL_PERCENTILE))
    gain = max(1, TARGET_RMS / max(level, TARGET_RMS / MAX_GAIN))
    return np.clip(samples * gain, -1, 1)


def compute_frame_rms(samples: np.ndarray, frame_samples: int = FRAME_SAMPLES) -> np.ndarray:
    """Computes the level of each frame, excluding the DC offset.

    Args:
        samples: Mono waveform.
        frame_samples: The frame length. The last frame is padded with zeros.

    Returns:
        One RMS value per frame.
    """
    return np.pad(samples, (0, -len(samples) % frame_samples)).reshape(-1, frame_samples).std(1)


@cache
def _load_model() -> Any:
    import torch  # Deferred, because reading a table imports this module but does not need torch.

    disable_onnxruntime_telemetry()
    import_media_library("onnxruntime")
    thread_count = torch.get_num_threads()
    silero_vad = import_media_library("silero_vad")
    torch.set_num_threads(thread_count)  # Importing silero_vad sets it to 1 for the whole process.
    return silero_vad.load_silero_vad(sequence=True)
