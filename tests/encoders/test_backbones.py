"""Compares the trainable encoders on padded batches with transformers' own forward pass on single clips."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import transformers as hf
from backbone_factories import WAV2VEC2_VARIANTS, write_wav2vec2_backbone
from torch.nn.utils.rnn import pad_sequence

from hf_msa.common.errors import InputError
from hf_msa.common.feature_ops import align_frames_uniformly, split_waveform
from hf_msa.core.alignment import align_stream_uniformly
from hf_msa.encoders.backbones import build_raw_input_encoder, load_audio_backbone, load_vision_backbone
from hf_msa.encoders.layer_depths import freeze_layers
from hf_msa.testing import write_tiny_backbone

FRAME_COUNTS = (23, 1, 8)
WAVEFORMS = [
    np.random.default_rng(count).normal(0.01, 0.02 * count, 320 * count).astype(np.float32) for count in FRAME_COUNTS
]


def build_encoder(modality, backbone, width):
    encoder = build_raw_input_encoder(modality, deepcopy(backbone.config), width)
    assert not encoder.model.load_state_dict(backbone.state_dict(), strict=False).missing_keys
    return encoder.eval()


def pad_batch(sequences):
    """Pads with NaN, so that any dependence on the padding fails a comparison."""
    values = pad_sequence([torch.as_tensor(sequence) for sequence in sequences], True, torch.nan)
    return values, ~values[..., 0].isnan()


def encode_waveforms(directory, frame_rate=50, depth=1):
    encoder = build_encoder("audio", *load_audio_backbone(str(directory), depth, frame_rate))
    states, mask = encoder(*pad_batch(map(split_waveform, WAVEFORMS)))
    return [clip_states[clip_mask] for clip_states, clip_mask in zip(states, mask, strict=True)]


@pytest.mark.parametrize("variant", WAV2VEC2_VARIANTS)
def test_wav2vec2_batch_matches_transformers_on_each_clip(variant, tmp_path):
    write_wav2vec2_backbone(tmp_path, variant)
    reference = hf.AutoModel.from_pretrained(tmp_path)
    for actual, waveform in zip(encode_waveforms(tmp_path), WAVEFORMS, strict=True):
        values = hf.Wav2Vec2FeatureExtractor()(waveform, sampling_rate=16_000, return_tensors="pt").input_values
        # The receptive field of 400 samples exceeds the stride by 80.
        expected = reference(torch.nn.functional.pad(values, (0, 80))).last_hidden_state[0]
        torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


def test_whisper_batch_matches_transformers_on_each_clip(tmp_path):
    reference = hf.AutoModel.from_pretrained(write_tiny_backbone(tmp_path, "audio")).encoder
    reference.layers = reference.layers[:1]
    reference.layer_norm = torch.nn.Identity()
    positions = reference.embed_positions.weight
    for actual, waveform in zip(encode_waveforms(tmp_path, depth=0.5), WAVEFORMS, strict=True):
        frame_count = len(waveform) // 320
        reference.config.max_source_positions = frame_count
        reference.embed_positions = torch.nn.Embedding.from_pretrained(positions[:frame_count])
        spectrogram = hf.WhisperFeatureExtractor()(waveform, sampling_rate=16_000, return_tensors="pt").input_features
        expected = reference(spectrogram[..., : 2 * frame_count]).last_hidden_state[0]
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def test_frame_rate_averages_consecutive_frames(tmp_path):
    write_wav2vec2_backbone(tmp_path)
    for pooled, states in zip(encode_waveforms(tmp_path, frame_rate=10), encode_waveforms(tmp_path), strict=True):
        torch.testing.assert_close(pooled, torch.stack([group.mean(0) for group in states.split(5)]))


@pytest.mark.parametrize("frozen_layer_count", [0, 1, 2])
def test_layers_above_the_pooling_layer_read_pooled_frames(frozen_layer_count, tmp_path):
    write_wav2vec2_backbone(tmp_path)
    encoder = build_encoder("audio", *load_audio_backbone(str(tmp_path), 1, 10))
    encoder.pooling_layer = 1
    freeze_layers(encoder, is_frozen=False, layer_count=frozen_layer_count)
    batch = pad_batch(map(split_waveform, WAVEFORMS))
    states, mask = encoder(*batch, encoder.run_frozen_layers(*batch))
    upper_layer = hf.AutoModel.from_pretrained(tmp_path).encoder.layers[1]
    for index, lower_states in enumerate(encode_waveforms(tmp_path, depth=0.5)):
        pooled = torch.stack([group.mean(0) for group in lower_states.split(5)])
        torch.testing.assert_close(states[index, mask[index]], upper_layer(pooled[None])[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("model_type", ["vit", "dinov2", "resnet"])
def test_face_crop_encoder_matches_transformers_in_training_mode(model_type, tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8, "image_size": 16}
    if model_type == "resnet":
        sizes = {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1]}
    reference = hf.AutoModel.from_config(hf.AutoConfig.for_model(model_type, **sizes)).eval()
    reference.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.6, 0.7]}')
    encoder = build_encoder("vision", *load_vision_backbone(str(tmp_path), crop_size=16))
    freeze_layers(encoder.train(), is_frozen=False, layer_count=0)

    crops = torch.randint(256, (4, 16, 16, 3)).float()
    states, mask = encoder(*pad_batch(crops.flatten(1).split([3, 1])))
    pixels = (crops / 255 - torch.tensor([0.1, 0.2, 0.3])) / torch.tensor([0.5, 0.6, 0.7])
    hidden_states = reference(pixels.permute(0, 3, 1, 2)).last_hidden_state
    expected = hidden_states.mean((2, 3) if model_type == "resnet" else 1)
    torch.testing.assert_close(states[mask], expected, atol=1e-5, rtol=0)


def test_standardization_gives_zero_mean_and_unit_variance(tmp_path):
    encoder = build_encoder("audio", *load_audio_backbone(str(write_wav2vec2_backbone(tmp_path)), 1, 50))
    batch = pad_batch(map(split_waveform, WAVEFORMS))
    encoder.fit_standardization([batch])
    states, mask = encoder(*batch)
    torch.testing.assert_close(states[mask].mean(0), torch.zeros(16), atol=1e-4, rtol=0)
    torch.testing.assert_close(states[mask].std(0, correction=0), torch.ones(16), atol=1e-4, rtol=0)


def test_uniform_alignment_matches_the_processor():
    lengths = [(7, 3), (2, 5), (6, 6), (1, 1)]
    clips = [torch.randn(frame_count, 4) for frame_count, _ in lengths]
    word_mask = torch.arange(6) < torch.tensor([[word_count] for _, word_count in lengths])
    aligned, mask = align_stream_uniformly(*pad_batch(clips), word_mask)
    assert torch.equal(mask, word_mask)
    for actual, frames, (_, word_count) in zip(aligned, clips, lengths, strict=True):
        np.testing.assert_allclose(actual[:word_count], align_frames_uniformly(frames.numpy(), word_count), atol=1e-6)


def test_unsupported_backbones_are_rejected(encoder, tmp_path):
    with pytest.raises(InputError, match=r"must be one of whisper, wav2vec2.*got 'bert'"):
        load_audio_backbone(str(encoder), 1, 10)
    with pytest.raises(InputError, match="is not an image encoder"):
        load_vision_backbone(str(encoder), 16)
    with pytest.raises(InputError, match="cannot download or load the encoder 'tester/missing'"):
        load_audio_backbone("tester/missing", 1, 10)
    write_wav2vec2_backbone(tmp_path, conv_stride=[5, 2, 2, 2, 2, 2, 1])
    with pytest.raises(InputError, match="total conv_stride of 320, got 160"):
        load_audio_backbone(str(tmp_path), 1, 10)
    with pytest.raises(InputError, match="must divide 50, got 20"):
        load_audio_backbone(str(tmp_path), 1, 20)
