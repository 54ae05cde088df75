"""Extracts waveforms and face crops, for a model that contains its own audio or vision encoder."""

from collections.abc import Iterable

import numpy as np

from hf_msa.common.feature_ops import split_waveform
from hf_msa.common.raw_inputs import WAVEFORM_FRAME_SAMPLES
from hf_msa.media.decoding import MediaFile
from hf_msa.media.face_detection import FaceDetector
from hf_msa.media.windows import find_audible_range


def read_waveform_frames(media: MediaFile, start: float, end: float, channel: int | None) -> np.ndarray:
    """Decodes a time range to the raw input of an audio encoder.

    Args:
        media: The open file.
        start: Start time in seconds.
        end: End time in seconds.
        channel: The index of the audio channel, or None for the downmix.

    Returns:
        An array of shape (frames, WAVEFORM_FRAME_SAMPLES), without frames if the time range is silent.
    """
    samples = media.read_audio(start, end, channel)
    if not samples[find_audible_range(samples)].size:
        return np.zeros((0, WAVEFORM_FRAME_SAMPLES), np.float32)
    return split_waveform(samples)


class FaceCropper:
    """Detects a face in each video frame, and returns the pixels of the crop. It has the interface of `VisionEncoder`.

    Args:
        size: The side length of the square face crops, in pixels.

    Attributes:
        width: The number of values in a crop.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.width = 3 * size**2
        self.face_detector = FaceDetector()

    def __call__(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Crops each frame.

        Args:
            images: uint8 RGB frames of shape (height, width, 3).

        Returns:
            Flattened crops with values in [0, 255], of shape (frames, self.width). A frame without a face is all zeros.
        """
        crops = self.face_detector.crop_faces(images, self.size)
        rows = [np.zeros(self.width) if crop is None else crop.ravel() for crop in crops]
        return np.array(rows, np.float32).reshape(-1, self.width)
