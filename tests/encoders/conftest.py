"""Fixtures for tests of trainable encoders."""

import pytest
from backbone_factories import write_wav2vec2_backbone, write_waveform_inputs

from hf_msa.testing import write_tiny_backbone


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """The directories of tiny pretrained models, by architecture."""
    return {
        "whisper": write_tiny_backbone(tmp_path_factory.mktemp("whisper"), "audio"),
        "wav2vec2": write_wav2vec2_backbone(tmp_path_factory.mktemp("wav2vec2")),
        "vit": write_tiny_backbone(tmp_path_factory.mktemp("vit"), "vision"),
    }


@pytest.fixture(scope="session")
def waveform_flags(tmp_path_factory):
    """The flags that fine-tune a tiny Whisper model on audio files."""
    return write_waveform_inputs(tmp_path_factory.mktemp("pitch")) | {"per_device_train_batch_size": 4}
