"""Feature extraction settings, stored in datasets and checkpoints. Depends only on the standard library."""

import importlib
from dataclasses import dataclass, field
from pathlib import PurePath
from types import ModuleType
from typing import Any

from hf_msa.common.errors import InputError
from hf_msa.common.raw_inputs import FACE_CROPS_KIND_PREFIX, WAVEFORM_KIND, WAVEFORM_SAMPLE_RATE

# Version of the extraction code. Increment it with any change that alters the features, and apply that change only if
# `settings.version` is at least the new value: older checkpoints need the features that they were trained on.
EXTRACTOR_VERSION = 1
WINDOW_SECONDS = 20  # Audio duration per forward pass. The cost of attention is quadratic in this value.
SAMPLE_RATE = WAVEFORM_SAMPLE_RATE
SILENCE_RMS = 3e-4  # Equal to -70 dBFS.
# These encoder names select the waveform or the face crops, for a model that contains its own encoder.
RAW_ENCODER_NAMES = {"audio": "waveform", "vision": "faces"}
OPENCV_PACKAGE = "opencv-contrib-python-headless"  # This OpenCV distribution includes the Haar face cascades.


@dataclass(frozen=True)
class ExtractorSettings:
    """Settings that determine the features extracted from raw media. Models are Hub ids or local directories.

    Attributes:
        audio_encoder: Speech encoder. None disables audio features.
        audio_depth: Fraction of the audio encoder's layers to run.
        audio_rate: Audio feature frames per second.
        vision_encoder: Image encoder. None disables vision features.
        vision_rate: Video frames sampled per second.
        crop_size: Side length of a face crop, in pixels.
        transcriber: Whisper model for ASR.
        aligner: CTC model for forced alignment.
        word_rows: Whether to pool the frames to one feature vector per word.
        revisions: Hub commit hash of each model, by model id.
        version: Version of the extraction code.

    Raises:
        InputError: If `version` is greater than `EXTRACTOR_VERSION`, or `word_rows` is set with a raw input.
    """

    audio_encoder: str | None = "openai/whisper-small"
    audio_depth: float = 0.4
    audio_rate: int = 10
    vision_encoder: str | None = "facebook/dinov2-small"
    vision_rate: int = 2
    crop_size: int = 112
    transcriber: str = "openai/whisper-base"
    aligner: str = "facebook/wav2vec2-base-960h"
    word_rows: bool = False
    revisions: dict[str, str] = field(default_factory=dict)
    version: int = EXTRACTOR_VERSION

    def __post_init__(self) -> None:
        if self.version > EXTRACTOR_VERSION:
            raise InputError(
                f"the features require extractor version {self.version}, but the installed version is "
                f"{EXTRACTOR_VERSION}; upgrade hf_msa"
            )
        if self.word_rows and self.raw_modalities:
            raise InputError(f"raw {self.raw_modalities[0]} cannot be pooled by word; remove --feature_rows words")

    @property
    def models(self) -> list[str]:
        """The ids of the enabled models."""
        names = (self.audio_encoder, self.vision_encoder, self.transcriber, self.aligner)
        return [name for name in names if name and name not in RAW_ENCODER_NAMES.values()]

    @property
    def raw_modalities(self) -> list[str]:
        """The modalities that are extracted as a waveform or as face crops, without an encoder."""
        return [
            modality for modality, name in RAW_ENCODER_NAMES.items() if getattr(self, f"{modality}_encoder") == name
        ]

    @property
    def kinds(self) -> dict[str, str]:
        """The feature type of each enabled modality. Settings with incompatible features have different types."""
        encoders = {
            "audio": (self.audio_encoder, f"depth {self.audio_depth:g}", self.audio_rate),
            "vision": (self.vision_encoder, f"{self.crop_size} px faces", self.vision_rate),
        }
        # The feature types of version 1 are stored without a version suffix.
        version_suffix = f", version {self.version}" if self.version > 1 else ""
        feature_types = {}
        for modality, (name, detail, frame_rate) in encoders.items():
            if name:
                resolution = "per word" if self.word_rows else f"{frame_rate} Hz"
                feature_types[modality] = f"{self._format_model_name(name)} ({detail}, {resolution}{version_suffix})"
        raw_types = {
            "audio": WAVEFORM_KIND,
            "vision": f"{FACE_CROPS_KIND_PREFIX}{self.crop_size} px, {self.vision_rate} Hz)",
        }
        return feature_types | {modality: raw_types[modality] for modality in self.raw_modalities}

    def _format_model_name(self, name: str) -> str:
        return f"{name}@{self.revisions[name][:7]}" if name in self.revisions else PurePath(name).name


def check_publishable(extractor: dict[str, Any] | None) -> None:
    """Checks that extractor settings can be published. A local model would leak its path and not load elsewhere.

    Args:
        extractor: The fields of `ExtractorSettings`, or None if the features were not extracted from raw media.

    Raises:
        InputError: If a model is a local directory.
    """
    if not extractor:
        return
    settings = ExtractorSettings(**extractor)
    local_models = [name for name in settings.models if name not in settings.revisions]
    if local_models:
        raise InputError(
            f"cannot publish features extracted with the local model directory {local_models[0]}; use a Hub model"
        )


def import_media_library(name: str) -> ModuleType:
    """Imports an optional library dynamically. A static import would make it a requirement of every checkpoint.

    Args:
        name: Module name, such as "av" or "cv2".

    Returns:
        The module.

    Raises:
        InputError: If the library is not installed.
    """
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f'cannot import {name}; media input requires the [media] extra: pip install "av>=19" {OPENCV_PACKAGE} '
            "ctranslate2 onnxruntime py3langid silero-vad"
        ) from error
