"""Sets up the audio and vision encoders that are part of a run's model."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from hf_msa.common.arrow import iterate_clips
from hf_msa.common.errors import InputError
from hf_msa.common.features import NONVERBAL_MODALITIES
from hf_msa.common.raw_inputs import WAVEFORM_FRAME_RATE, is_raw_kind
from hf_msa.core import MSAConfig, MSAModel
from hf_msa.core.processor import MSAProcessor
from hf_msa.data.options import ENCODER_OPTIONS, SourceOptions
from hf_msa.data.schema import Corpus
from hf_msa.encoders.backbones import load_audio_backbone, load_vision_backbone
from hf_msa.media.config import RAW_ENCODER_NAMES, ExtractorSettings
from hf_msa.training.config.arguments import Settings
from hf_msa.training.trainer.lora import get_merged_weights

STANDARDIZATION_CLIP_COUNT = 64


def check_encoder_flags(settings: Settings) -> None:
    """Validates the flags of the audio and vision encoders, before the slow extraction of the data.

    Args:
        settings: The run's settings.

    Raises:
        InputError: If the flags contradict each other.
    """
    run = settings.run
    uses_audio = "audio" in (run.requested_modalities or NONVERBAL_MODALITIES)
    if settings.training.augment and uses_audio and "audio" not in settings.raw_modalities:
        raise InputError("--augment transforms waveforms, so it requires --finetune_audio_encoder")
    if not 0 < run.max_seconds < math.inf:
        raise InputError(f"max_seconds must be positive and finite, got {run.max_seconds}")
    for modality in settings.raw_modalities:
        name = get_encoder_name(settings, modality)
        if name in ("none", RAW_ENCODER_NAMES[modality]):
            raise InputError(f"--finetune_{modality}_encoder requires a model as --{modality}_encoder, got {name!r}")
        if settings.source.feature_rows == "words" or (settings.model_class.word_level and not run.align):
            raise InputError(
                f"--finetune_{modality}_encoder does not use word timestamps: remove --feature_rows words, and pass "
                "--align uniform for a word-level model"
            )


def get_encoder_name(settings: Settings, modality: str) -> str:
    """Returns the pretrained encoder of a modality.

    Args:
        settings: The run's settings.
        modality: "audio" or "vision".

    Returns:
        The Hub id or directory in the flag `--{modality}_encoder`, or the default of the frozen extractor.
    """
    return getattr(settings.source, f"{modality}_encoder") or getattr(ExtractorSettings, f"{modality}_encoder")


def get_extractor_options(settings: Settings) -> SourceOptions:
    """Returns the options for loading the data.

    Args:
        settings: The run's settings.

    Returns:
        `settings.source` without the options of the encoders that are part of the model.
    """
    names = [name for modality in settings.raw_modalities for name in ENCODER_OPTIONS[modality]]
    cleared_options: dict[str, Any] = dict.fromkeys(names)
    return replace(settings.source, **cleared_options)


def describe_raw_input(corpus: Corpus, modality: str, max_seconds: float) -> dict[str, Any] | None:
    """Builds the processor's metadata for waveforms or face crops.

    Args:
        corpus: The training corpus.
        modality: A modality whose features in `corpus` are raw.
        max_seconds: The duration at which clips are truncated.

    Returns:
        An entry of the processor's `features` argument, or None if no training clip has the modality.
    """
    if not _find_clips_with_modality(corpus, modality):
        return None
    spec = corpus.info.features[modality]
    vision_rate = (corpus.info.extractor or {}).get("vision_rate", ExtractorSettings.vision_rate)
    max_frames = math.ceil(max_seconds * (WAVEFORM_FRAME_RATE if modality == "audio" else vision_rate))
    return {"kind": spec.kind, "width": spec.width, "max_seconds": max_seconds, "max_frames": max_frames}


class RawInputEncoderLoader:
    """Loads the pretrained backbones of a run, and copies them into its model.

    Args:
        settings: The run's settings.
        corpus: The training corpus.
        features: The processor's `features` argument.

    Raises:
        InputError: If the flags request an encoder for a modality without raw inputs, or the reverse.
    """

    def __init__(self, settings: Settings, corpus: Corpus, features: dict[str, dict[str, Any]]) -> None:
        self.settings = settings
        self.corpus = corpus
        self.features = features
        self.backbones: dict[str, PreTrainedModel] = {}
        for modality in NONVERBAL_MODALITIES:
            flag = f"--finetune_{modality}_encoder"
            is_raw = modality in features and is_raw_kind(features[modality]["kind"])
            if is_raw and modality not in settings.raw_modalities:
                raise InputError(f"{corpus.info.name} has raw {modality} ({features[modality]['kind']}); pass {flag}")
            if not is_raw and modality in settings.raw_modalities:
                actual = f"precomputed {modality} features" if modality in features else f"no {modality}"
                raise InputError(
                    f"{flag} and --freeze_{modality}_encoder require a table of media files, or a dataset prepared "
                    f"with --{modality}_encoder {RAW_ENCODER_NAMES[modality]}; {corpus.info.name} has {actual}"
                )

    def load_backbones(self, initial_config: MSAConfig | None = None) -> dict[str, Any]:
        """Loads each backbone that the initial checkpoint does not provide.

        Args:
            initial_config: The config of the `--init_from` checkpoint.

        Returns:
            The model's config fields that describe the encoders.

        Raises:
            InputError: If a backbone cannot be loaded, or `max_seconds` exceeds its limit.
        """
        fields: dict[str, Any] = {f"{modality}_config": None for modality in NONVERBAL_MODALITIES}
        for modality in self.settings.raw_modalities:
            if initial_config and initial_config.get_encoder_config(modality):
                config = initial_config.get_encoder_config(modality)
                width = initial_config.width(modality)
            else:
                self.backbones[modality], width = self._load_backbone(modality)
                config = self.backbones[modality].config
            position_count = getattr(config, "max_source_positions", math.inf)
            if self.features[modality]["max_frames"] > position_count:
                raise InputError(
                    f"max_seconds must be at most {position_count / WAVEFORM_FRAME_RATE:g} for this audio encoder, "
                    f"got {self.settings.run.max_seconds:g}"
                )
            fields |= {f"{modality}_config": deepcopy(config), f"{modality}_width": width}
        return fields

    def initialize_encoders(self, model: MSAModel, processor: MSAProcessor) -> list[str]:
        """Copies the loaded backbones into a model, and fits their standardization on training clips.

        Args:
            model: A model that was built with the fields from `load_backbones`.
            processor: The model's processor.

        Returns:
            The names of the initialized encoders.
        """
        device = self.settings.training.device
        for modality, backbone in self.backbones.items():
            encoder = model.raw_input_encoders[modality]
            weights = backbone.state_dict()
            encoder.model.load_state_dict({name: weights[name] for name in encoder.model.state_dict()})
            encoder.to(device).eval().fit_standardization(self._iterate_sample_clips(processor, modality, device))
            encoder.cpu()
        model.train()
        return [f"{modality}_encoder" for modality in self.backbones]

    def _load_backbone(self, modality: str) -> tuple[PreTrainedModel, int]:
        name = get_encoder_name(self.settings, modality)
        if modality == "vision":
            return load_vision_backbone(name, crop_size=math.isqrt(self.features[modality]["width"] // 3))
        source = self.settings.source
        depth = source.audio_depth or ExtractorSettings.audio_depth
        return load_audio_backbone(name, depth, source.audio_rate or ExtractorSettings.audio_rate)

    def _iterate_sample_clips(
        self, processor: MSAProcessor, modality: str, device: torch.device
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields the frames and the mask of up to `STANDARDIZATION_CLIP_COUNT` evenly spaced training clips."""
        column = f"{modality}_features"
        indices = _find_clips_with_modality(self.corpus, modality)
        positions = np.linspace(0, len(indices) - 1, min(len(indices), STANDARDIZATION_CLIP_COUNT)).astype(int)
        split = self.corpus.splits["train"].select_columns(column).select(np.array(indices)[positions])
        for clips in iterate_clips(split, batch_size=1):
            inputs = processor.collate(clips).to(device)
            yield inputs[column], inputs[f"{modality}_mask"]


def copy_encoder_weights(source: MSAModel, target: MSAModel) -> None:
    """Initializes the audio and vision encoders of a pre-training stage, which are built from a config.

    Args:
        source: The run's model.
        target: The model of the stage, which is modified in place.
    """
    prefixes = tuple(f"{modality}_encoder." for modality in target.raw_input_encoders)
    weights = {name: tensor for name, tensor in get_merged_weights(source).items() if name.startswith(prefixes)}
    target.load_state_dict(weights, strict=False)


def _find_clips_with_modality(corpus: Corpus, modality: str) -> list[int]:
    """Returns the indices of the training clips that have frames, without reading their values."""
    column = f"{modality}_features"
    clips = (clip for batch in iterate_clips(corpus.splits["train"].select_columns(column)) for clip in batch)
    return [index for index, clip in enumerate(clips) if len(clip[column])]
