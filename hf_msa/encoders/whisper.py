"""Whisper's encoder as a trainable audio encoder."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, pad
from transformers import PreTrainedConfig
from transformers.audio_utils import window_function

from hf_msa.acceleration.attention import build_attention_bias
from hf_msa.common.masking import allow_one
from hf_msa.common.mel import DYNAMIC_RANGE_DECADES, FFT_SIZE, HOP_SAMPLES, MIN_MEL_POWER, build_mel_filters
from hf_msa.common.raw_inputs import WAVEFORM_FRAME_SAMPLES
from hf_msa.encoders.raw_input import RawInputEncoder


class WhisperWaveformEncoder(RawInputEncoder):
    """Runs Whisper's encoder on the duration of each clip. `WhisperEncoder.forward` requires 30 seconds and no mask.

    Args:
        config: A Whisper config.
        pooling_size: The number of input frames per output frame.
    """

    def __init__(self, config: PreTrainedConfig, pooling_size: int) -> None:
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        super().__init__(WhisperEncoder(config), WAVEFORM_FRAME_SAMPLES, config.d_model, pooling_size)
        del self.model.layer_norm  # As in the frozen extractor, standardization replaces the final norm.

    def list_blocks(self) -> list[list[nn.Module]]:
        """Returns the convolutions with the position embedding, then each transformer layer."""
        model = self.model
        return [[model.conv1, model.conv2, model.embed_positions], *([layer] for layer in model.layers)]

    def freeze_blocks(self, is_frozen: bool, layer_count: int) -> None:
        """Also freezes the sinusoidal position embedding."""
        super().freeze_blocks(is_frozen, layer_count)
        self.model.embed_positions.requires_grad_(False)

    def run_front_end(self, frames: Tensor, mask: Tensor) -> Tensor:
        """Returns the log-mel spectrogram, with the two spectra of each frame concatenated."""
        with torch.autocast(frames.device.type, enabled=False):
            return _compute_log_mel(frames, mask, self.model.config.num_mel_bins)

    def run_block(self, index: int, states: Tensor, mask: Tensor) -> Tensor:
        """Returns the output of the input embedding or of a transformer layer."""
        model = self.model
        if index:
            return model.layers[index - 1](states, build_attention_bias(allow_one(mask)[:, None], states.dtype))
        # Zeros at masked frames are equivalent to the padding that the convolution adds to an unbatched clip.
        spectrogram = states.where(mask[..., None], 0).unflatten(-1, (2, -1)).flatten(1, 2)
        states = gelu(model.conv2(gelu(model.conv1(spectrogram.mT)))).mT
        states = states + model.embed_positions(torch.arange(states.shape[1], device=states.device))
        return dropout(states, model.config.dropout, model.conv1.training)


def _compute_log_mel(frames: Tensor, mask: Tensor, mel_bin_count: int) -> Tensor:
    """Matches `WhisperFeatureExtractor`, with operators that ONNX supports. Returns (batch, frames, 2 * bins)."""
    fourier_basis, mel_filters = (torch.from_numpy(array).to(frames.device) for array in _get_filters(mel_bin_count))
    samples = frames.flatten(1)
    # Windows are centered. Whisper reflects the start of a clip, and pads its end with zeros.
    reflection = samples[:, 1 : FFT_SIZE // 2 + 1].flip(1)
    padded = pad(torch.cat([reflection, samples], 1), (0, 2 * HOP_SAMPLES - FFT_SIZE // 2))
    hops = padded.unflatten(1, (-1, HOP_SAMPLES))
    windows = torch.cat([hops[:, :-2], hops[:, 1:-1], hops[:, 2:]], -1)[..., :FFT_SIZE]
    real_squares, imaginary_squares = (windows @ fourier_basis).square().chunk(2, -1)
    mel_power = ((real_squares + imaginary_squares) @ mel_filters).reshape(*mask.shape, 2 * mel_bin_count)
    log_mel = mel_power.where(mask[..., None], 0).clamp(min=MIN_MEL_POWER).log10()
    floor = log_mel.amax((1, 2), keepdim=True) - DYNAMIC_RANGE_DECADES
    return (log_mel.maximum(floor) + 4) / 4


@cache
def _get_filters(mel_bin_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the windowed Fourier basis and the mel filters. They are not buffers, so that they stay in float32."""
    frequency_count = FFT_SIZE // 2 + 1
    angles = 2 * np.pi / FFT_SIZE * np.outer(np.arange(FFT_SIZE), np.arange(frequency_count))
    fourier_basis = window_function(FFT_SIZE, "hann")[:, None] * np.hstack([np.cos(angles), np.sin(angles)])
    return fourier_basis.astype(np.float32), build_mel_filters(mel_bin_count)
