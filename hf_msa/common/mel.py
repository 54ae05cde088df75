"""The parameters of Whisper's log-mel spectrogram, shared by ASR and the trainable encoder."""

import numpy as np
from transformers.audio_utils import mel_filter_bank

from hf_msa.common.raw_inputs import WAVEFORM_SAMPLE_RATE

FFT_SIZE = 400
HOP_SAMPLES = 160
DYNAMIC_RANGE_DECADES = 8
MIN_MEL_POWER = 1e-10


def build_mel_filters(mel_bin_count: int) -> np.ndarray:
    """Builds Whisper's filter bank.

    Args:
        mel_bin_count: The number of mel bins.

    Returns:
        A float32 array of shape (FFT_SIZE // 2 + 1, mel_bin_count).
    """
    max_frequency = WAVEFORM_SAMPLE_RATE / 2
    filters = mel_filter_bank(
        FFT_SIZE // 2 + 1, mel_bin_count, 0, max_frequency, WAVEFORM_SAMPLE_RATE, "slaney", "slaney"
    )
    return filters.astype(np.float32)
