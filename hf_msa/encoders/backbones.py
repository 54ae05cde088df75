"""Loads pretrained audio and vision backbones, and builds the encoder for a backbone's config."""

import math
from typing import Any

import torch
from transformers import AutoFeatureExtractor, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.image_processing_base import ImageProcessingMixin
from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from hf_msa.common.errors import InputError
from hf_msa.common.raw_inputs import WAVEFORM_FRAME_RATE, WAVEFORM_FRAME_SAMPLES, WAVEFORM_SAMPLE_RATE
from hf_msa.encoders.face_crops import FaceCropEncoder
from hf_msa.encoders.raw_input import RawInputEncoder
from hf_msa.encoders.wav2vec2 import WAV2VEC2_MODEL_TYPES, Wav2Vec2WaveformEncoder
from hf_msa.encoders.whisper import WhisperWaveformEncoder


def build_raw_input_encoder(modality: str, config: PreTrainedConfig, width: int) -> RawInputEncoder:
    """Builds a randomly initialized encoder.

    Args:
        modality: "audio" or "vision".
        config: The config of a backbone from `load_audio_backbone` or `load_vision_backbone`.
        width: The feature dimension.

    Returns:
        The encoder.
    """
    if modality == "vision":
        return FaceCropEncoder(config, width)
    encoder_class = WhisperWaveformEncoder if config.model_type == "whisper" else Wav2Vec2WaveformEncoder
    return encoder_class(config, WAVEFORM_FRAME_RATE // config.output_frame_rate)


def load_backbone(name: str, auto_class: Any = AutoModel) -> tuple[PreTrainedModel, list[str]]:
    """Loads a pretrained model in float32, without executing remote code.

    Args:
        name: A Hub id or a local directory.
        auto_class: The transformers class that loads it.

    Returns:
        The model, and the sorted names of the tensors that the checkpoint lacks.

    Raises:
        InputError: The model cannot be downloaded or loaded.
    """
    try:
        # By default transformers can download kernels from the Hub, and repeats the lookup in every train() and eval().
        model, loading_info = auto_class.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, use_kernels=False, output_loading_info=True
        )
    except Exception as error:  # The exceptions of huggingface_hub and its HTTP client have no common base class.
        raise _build_load_error(name, error) from error
    return model, sorted(loading_info["missing_keys"])


def load_audio_backbone(name: str, depth: float, frame_rate: int) -> tuple[PreTrainedModel, int]:
    """Loads the lower layers of a speech encoder.

    Args:
        name: The Hub id or directory of a Whisper or wav2vec2-style model.
        depth: The fraction of the layers to keep. At least one layer is kept.
        frame_rate: The number of output frames per second, which is stored in the config as `output_frame_rate`.

    Returns:
        The backbone and its feature dimension.

    Raises:
        InputError: The model cannot be loaded or is not supported, or `frame_rate` is invalid.
    """
    if WAVEFORM_FRAME_RATE % frame_rate:
        raise InputError(f"audio_rate of a trainable encoder must divide {WAVEFORM_FRAME_RATE}, got {frame_rate}")
    model, missing_names = load_backbone(name)
    config = model.config
    if config.model_type not in ("whisper", *WAV2VEC2_MODEL_TYPES):
        raise InputError(
            f"the model type of audio encoder {name} must be one of whisper, {', '.join(WAV2VEC2_MODEL_TYPES)}; got "
            f"{config.model_type!r}"
        )
    _check_complete(name, missing_names, unused_prefixes=("decoder.", "masked_spec_embed"))
    layer_count = max(1, round(depth * len(model.encoder.layers)))
    model.encoder.layers = model.encoder.layers[:layer_count]
    config.num_hidden_layers = layer_count
    config.output_frame_rate = frame_rate
    if config.model_type == "whisper":
        return model.encoder, config.d_model

    try:
        feature_extractor = AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise _build_load_error(name, error) from error
    for option, actual, expected in (
        ("sampling_rate", feature_extractor.sampling_rate, WAVEFORM_SAMPLE_RATE),
        ("a total conv_stride of", math.prod(config.conv_stride), WAVEFORM_FRAME_SAMPLES),
        ("add_adapter", getattr(config, "add_adapter", False), False),
        ("conv_pos_batch_norm", getattr(config, "conv_pos_batch_norm", False), False),
    ):
        if actual != expected:
            raise InputError(f"audio encoder {name} must have {option} {expected}, got {actual}")
    config.do_normalize = feature_extractor.do_normalize
    return model, config.hidden_size


@torch.no_grad()
def load_vision_backbone(name: str, crop_size: int) -> tuple[PreTrainedModel, int]:
    """Loads an image encoder.

    Args:
        name: The Hub id or directory of an image model, or of a model with a `vision_model` such as CLIP.
        crop_size: The side length of a face crop in pixels, which is stored in the config.

    Returns:
        The backbone and its feature dimension.

    Raises:
        InputError: The model cannot be loaded or is not an image encoder.
    """
    model, missing_names = load_backbone(name)
    model = getattr(model, "vision_model", model)
    if model.main_input_name != "pixel_values" or not isinstance(model, PreTrainedModel):
        raise InputError(f"{name} is not an image encoder: its main input is {model.main_input_name!r}")
    _check_complete(name, missing_names, unused_prefixes=("pooler.",))
    try:
        processor_config, _ = ImageProcessingMixin.get_image_processor_dict(name)
    except OSError as error:
        raise _build_load_error(name, error) from error
    config = model.config
    config.crop_size = crop_size
    config.image_mean = list(processor_config.get("image_mean", IMAGENET_DEFAULT_MEAN))
    config.image_std = list(processor_config.get("image_std", IMAGENET_DEFAULT_STD))
    return model, config.hidden_sizes[-1] if hasattr(config, "hidden_sizes") else config.hidden_size


def _check_complete(name: str, missing_names: list[str], unused_prefixes: tuple[str, ...]) -> None:
    required_names = [tensor_name for tensor_name in missing_names if not tensor_name.startswith(unused_prefixes)]
    if required_names:
        raise InputError(f"encoder {name} is missing {len(required_names)} tensors, such as {required_names[0]}")


def _build_load_error(name: str, error: Exception) -> InputError:
    first_line = next(iter(str(error).splitlines()), type(error).__name__)
    return InputError(f"cannot download or load the encoder {name!r}: {first_line[:200]}")
