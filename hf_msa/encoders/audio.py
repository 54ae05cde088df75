"""Frame-level audio features from a pretrained speech encoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, gelu
from transformers import AutoFeatureExtractor, AutoModel

from hf_msa.common.errors import InputError
from hf_msa.media.config import SAMPLE_RATE
from hf_msa.media.windows import find_audible_range, pad_to_min_length


class AudioEncoder:
    """Extracts features with the lower layers of a Whisper or wav2vec2-style encoder.

    The upper layers are removed, because they retain mainly lexical information.

    Args:
        name: A Hub id or a local directory.
        depth: The fraction of encoder layers to run. At least one layer is run.
        device: The device of the model.
        **load_options: Passed to `from_pretrained`.

    Attributes:
        width: The feature dimension.

    Raises:
        InputError: The architecture is not supported.
    """

    def __init__(self, name: str, depth: float, device: torch.device, **load_options: Any) -> None:
        model = AutoModel.from_pretrained(name, dtype=torch.float32, use_kernels=False, **load_options)
        self.is_whisper = model.config.model_type == "whisper"
        if not self.is_whisper and (model.main_input_name != "input_values" or not hasattr(model.encoder, "layers")):
            raise InputError(
                f"audio encoder {name} must be Whisper or a wav2vec2-style model, got {model.config.model_type!r}"
            )
        layer_count = max(1, round(depth * len(model.encoder.layers)))
        model.encoder.layers = model.encoder.layers[:layer_count]
        encoder = model.encoder if self.is_whisper else model
        self.model = encoder.to(device).eval()
        self.width = model.config.hidden_size
        self.feature_extractor = AutoFeatureExtractor.from_pretrained(name, **load_options)

    @torch.inference_mode()
    def __call__(self, samples: np.ndarray, frame_count: int) -> np.ndarray:
        """Encodes a waveform and average-pools the hidden states over time.

        Args:
            samples: A mono waveform at `SAMPLE_RATE`.
            frame_count: The number of output frames.

        Returns:
            An array of shape (frame_count, width); all zeros for a silent waveform.
        """
        if not frame_count or not samples[find_audible_range(samples)].size:
            return np.zeros((frame_count, self.width), np.float32)
        inputs = self.feature_extractor(
            pad_to_min_length(samples), sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt"
        )
        values = inputs[self.model.main_input_name].to(self.model.device)
        states = self._run_whisper_encoder(values) if self.is_whisper else self.model(values).last_hidden_state
        # Pool on CPU: on MPS, adaptive pooling requires an input length that is divisible by `frame_count`.
        return adaptive_avg_pool1d(states[0].T.cpu(), frame_count).T.numpy()

    def _run_whisper_encoder(self, mel_spectrogram: Tensor) -> Tensor:
        """Runs the encoder layers directly, because `WhisperEncoder.forward` requires input padded to 30 seconds."""
        states = gelu(self.model.conv2(gelu(self.model.conv1(mel_spectrogram)))).mT
        states = states + self.model.embed_positions.weight[: states.shape[1]]
        for layer in self.model.layers:
            states = layer(states, None)
        return states
