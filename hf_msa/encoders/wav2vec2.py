"""The wav2vec2 family as trainable audio encoders."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import AutoModel, PreTrainedConfig

from hf_msa.acceleration.attention import build_attention_bias
from hf_msa.common.masking import allow_one
from hf_msa.common.raw_inputs import WAVEFORM_FRAME_SAMPLES
from hf_msa.encoders.raw_input import RawInputEncoder, count_frames

WAV2VEC2_MODEL_TYPES = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")
WAVEFORM_VARIANCE_EPSILON = 1e-7  # The value in `Wav2Vec2FeatureExtractor`.


class Wav2Vec2WaveformEncoder(RawInputEncoder):
    """Runs a wav2vec2-style model with a mask in every layer. Its convolutional feature encoder is always frozen.

    The model's own `forward` includes padding in the statistics of its group norm, so its output depends on the batch.

    Args:
        config: A config whose type is in `WAV2VEC2_MODEL_TYPES`, with the `do_normalize` of its feature extractor.
        pooling_size: The number of input frames per output frame.
    """

    def __init__(self, config: PreTrainedConfig, pooling_size: int) -> None:
        super().__init__(AutoModel.from_config(config), WAVEFORM_FRAME_SAMPLES, config.hidden_size, pooling_size)
        if hasattr(self.model, "masked_spec_embed"):
            del self.model.masked_spec_embed  # Only the time masking in the model's own `forward` uses it.
        self.has_final_norm = getattr(config, "do_stable_layer_norm", False)
        receptive_field = 1 + sum(
            (kernel_size - 1) * math.prod(config.conv_stride[:index])
            for index, kernel_size in enumerate(config.conv_kernel)
        )
        # With this many appended zeros, the unpadded convolutions have one output per frame.
        self.padding_samples = max(0, receptive_field - WAVEFORM_FRAME_SAMPLES)

    @property
    def has_frozen_weights(self) -> bool:
        """True, because the front end is the convolutional feature encoder."""
        return True

    def list_blocks(self) -> list[list[nn.Module]]:
        """Returns the feature projection with the position embedding, then each transformer layer."""
        encoder = self.model.encoder
        blocks = [[self.model.feature_projection, encoder.pos_conv_embed, encoder.dropout]]
        blocks += [[layer] for layer in encoder.layers]
        blocks[-1 if self.has_final_norm else 0].append(encoder.layer_norm)
        return blocks

    def freeze_blocks(self, is_frozen: bool, layer_count: int) -> None:
        """Also freezes the convolutional feature encoder."""
        super().freeze_blocks(is_frozen, layer_count)
        self.model.feature_extractor.eval().requires_grad_(False)

    def run_front_end(self, frames: Tensor, mask: Tensor) -> Tensor:
        """Returns the output of the convolutional feature encoder."""
        if frames.is_cpu and not torch.compiler.is_compiling():
            # The first layer's output is 100 times as large as the waveform, and a CPU gains nothing from batching it.
            return torch.cat(list(map(self._run_convolutions, frames.split(1), mask.split(1))))
        return self._run_convolutions(frames, mask)

    def _run_convolutions(self, frames: Tensor, mask: Tensor) -> Tensor:
        samples = frames.flatten(1)[:, None]
        sample_counts = count_frames(mask) * WAVEFORM_FRAME_SAMPLES
        if self.model.config.do_normalize:
            samples = _standardize_prefix(samples, sample_counts, WAVEFORM_VARIANCE_EPSILON)
        states = pad(samples, (0, self.padding_samples)).to(self.model.dtype)
        for layer in self.model.feature_extractor.conv_layers:
            if isinstance(getattr(layer, "layer_norm", None), nn.GroupNorm):  # Only the first layer can have one.
                states = _run_group_norm_layer(layer, states, sample_counts + self.padding_samples)
            else:
                states = layer(states)
        return states.mT

    def run_block(self, index: int, states: Tensor, mask: Tensor) -> Tensor:
        """Returns the output of the input embedding or of a transformer layer."""
        if not index:
            return self._embed_features(states, mask)
        layers = self.model.encoder.layers
        if self.model.config.model_type == "wavlm":  # All layers share the relative position bias of the first.
            batch_size, frame_count = mask.shape
            position_bias = layers[0].attention.compute_bias(frame_count, frame_count).repeat(batch_size, 1, 1)
            states = layers[index - 1](states, attention_mask=allow_one(mask), position_bias=position_bias)[0]
        else:
            bias = build_attention_bias(allow_one(mask)[:, None], states.dtype)
            states = layers[index - 1](states, attention_mask=bias)
        is_last_layer = index == len(layers)
        return self.model.encoder.layer_norm(states) if is_last_layer and self.has_final_norm else states

    def _embed_features(self, features: Tensor, mask: Tensor) -> Tensor:
        encoder = self.model.encoder
        states = self.model.feature_projection(features)
        if isinstance(states, tuple):
            states = states[0]
        if self.model.config.model_type == "data2vec-audio":  # It has several convolutions, and each needs the mask.
            positions = states.mT
            for layer in encoder.pos_conv_embed.layers:
                positions = layer(positions.where(mask[:, None], 0))
            states = states + positions.mT
        else:
            states = states + encoder.pos_conv_embed(states.where(mask[..., None], 0))
        return encoder.dropout(states if self.has_final_norm else encoder.layer_norm(states))


def _run_group_norm_layer(layer: Any, samples: Tensor, sample_counts: Tensor) -> Tensor:
    """Runs a convolution and its group norm, which has one group per channel, without the padding in the statistics."""
    convolution = layer.conv
    norm = layer.layer_norm
    output_counts = (sample_counts - convolution.kernel_size[0]) // convolution.stride[0] + 1
    states = _standardize_prefix(convolution(samples).float(), output_counts, norm.eps)
    return layer.activation(torch.addcmul(norm.bias[:, None], states, norm.weight[:, None]).to(samples.dtype))


def _standardize_prefix(values: Tensor, lengths: Tensor, epsilon: float) -> Tensor:
    """Standardizes each channel of (batch, channels, time) over the first `lengths` steps, and zeroes the others."""
    mask = (torch.arange(values.shape[-1], device=values.device) < lengths)[:, None]
    counts = lengths.clamp(min=1)[..., None]
    centered = (values - values.where(mask, 0).sum(-1, keepdim=True) / counts).where(mask, 0)
    return centered * (centered.square().sum(-1, keepdim=True) / counts + epsilon).rsqrt()
