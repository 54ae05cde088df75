"""Storage format of the raw inputs of trainable encoders: waveforms and face crops. Has no imports.

A raw input is a (frames, feature_dim) array like any other features, so it shares their datasets, caches and masks.
Its feature type identifies it.
"""

WAVEFORM_SAMPLE_RATE = 16_000
WAVEFORM_FRAME_SAMPLES = 320  # The stride of Whisper and of the wav2vec2 family.
WAVEFORM_FRAME_RATE = WAVEFORM_SAMPLE_RATE // WAVEFORM_FRAME_SAMPLES
WAVEFORM_KIND = "waveform (16 kHz)"
FACE_CROPS_KIND_PREFIX = "face crops ("


def is_raw_kind(kind: str | None) -> bool:
    """Checks whether a feature type is that of a raw input.

    Args:
        kind: A feature type, or None if unknown.

    Returns:
        True for waveforms and face crops.
    """
    return kind is not None and (kind == WAVEFORM_KIND or kind.startswith(FACE_CROPS_KIND_PREFIX))
