"""Frame-level face features from a pretrained image encoder."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from transformers import AutoModel
from transformers.image_processing_base import ImageProcessingMixin
from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from hf_msa.common.errors import InputError
from hf_msa.common.iteration import batched
from hf_msa.media.face_detection import FaceDetector

IMAGE_BATCH_SIZE = 32


class VisionEncoder:
    """Detects a face in each video frame and embeds the crop with an image encoder.

    Args:
        name: A Hub id or a local directory.
        size: The side length of the square face crops, in pixels.
        device: The device of the model.
        **load_options: Passed to `from_pretrained`. Must include `revision`.

    Attributes:
        width: The feature dimension.

    Raises:
        InputError: The model is not an image encoder.
    """

    def __init__(self, name: str, size: int, device: torch.device, **load_options: Any) -> None:
        model = AutoModel.from_pretrained(name, dtype=torch.float32, use_kernels=False, **load_options)
        self.model = getattr(model, "vision_model", model).to(device).eval()
        self.size = size
        input_name = self.model.main_input_name
        if input_name != "pixel_values":
            raise InputError(f"{name} is not an image encoder: its main input is {input_name!r}, not 'pixel_values'")
        processor_config, _ = ImageProcessingMixin.get_image_processor_dict(name, revision=load_options["revision"])
        self.mean = torch.tensor(processor_config.get("image_mean", IMAGENET_DEFAULT_MEAN), device=device)
        self.std = torch.tensor(processor_config.get("image_std", IMAGENET_DEFAULT_STD), device=device)
        self.forward_options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            self.forward_options["interpolate_pos_encoding"] = True
        self.face_detector = FaceDetector()
        self.width = self._embed_crops([np.zeros((size, size, 3), np.uint8)]).shape[1]

    def __call__(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Computes one feature vector per video frame.

        Args:
            images: uint8 RGB frames of shape (height, width, 3).

        Returns:
            An array of shape (frames, self.width), with zeros for frames without a detected face.
        """
        crops = self.face_detector.crop_faces(images, self.size)
        feature_batches = [np.zeros((0, self.width), np.float32)]
        for batch in batched(crops, IMAGE_BATCH_SIZE):
            features = np.zeros((len(batch), self.width), np.float32)
            has_face = [crop is not None for crop in batch]
            if any(has_face):
                features[has_face] = self._embed_crops([crop for crop in batch if crop is not None])
            feature_batches.append(features)
        return np.concatenate(feature_batches)

    @torch.inference_mode()
    def _embed_crops(self, crops: list[np.ndarray]) -> np.ndarray:
        pixels = (torch.from_numpy(np.stack(crops)).to(self.mean.device) / 255 - self.mean) / self.std
        states = self.model(pixel_values=pixels.permute(0, 3, 1, 2), **self.forward_options).last_hidden_state
        # CNNs return (batch, channels, height, width), and transformers return (batch, patches, hidden_size).
        pooled = states.mean((2, 3)) if states.ndim == 4 else states.mean(1)
        return pooled.cpu().numpy()
