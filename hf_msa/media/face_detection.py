"""Face detection and tracking with an OpenCV Haar cascade."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.media.config import OPENCV_PACKAGE, import_media_library

BoundingBox = tuple[int, int, int]  # The left, top and side length of a square, in pixels.
MIN_FACE_FRACTION = 1 / 9  # Relative to the shorter side of the image.
CROP_MARGIN_FRACTION = 0.12  # Relative to the side of the bounding box. Includes the chin and forehead in the crop.
TRACKING_ROTATION_DEGREES = (0, 20, -20)


class FaceDetector:
    """Detects the largest face, which is assumed to be the speaker's, and tracks it while it is visible.

    Raises:
        InputError: If the installed OpenCV has no cascade classifier.
    """

    def __init__(self) -> None:
        self.cv2: Any = import_media_library("cv2")
        if not hasattr(self.cv2, "CascadeClassifier"):
            raise InputError(
                "cv2.CascadeClassifier is missing, and OpenCV distributions conflict with each other; run "
                f"pip uninstall opencv-python opencv-python-headless {OPENCV_PACKAGE}, "
                f"then pip install {OPENCV_PACKAGE}"
            )
        self.cascade = self.cv2.CascadeClassifier(self.cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")

    def crop_faces(self, images: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray | None]:
        """Crops the tracked face from consecutive video frames.

        Args:
            images: RGB images of shape (height, width, 3).
            size: Side length of each crop, in pixels.

        Yields:
            An RGB crop of shape (size, size, 3) per image, or None if no face is detected.
        """
        previous_box = None
        for image in images:
            gray = self.cv2.cvtColor(image, self.cv2.COLOR_RGB2GRAY)
            box = self._track_face(gray, previous_box) if previous_box else None
            if box is None:
                box = self._detect_face(gray)
            if box is None:
                yield None
            else:
                previous_box = box
                yield self._crop_face(image, box, size)

    def _detect_face(self, gray: np.ndarray) -> BoundingBox | None:
        min_side = round(min(gray.shape) * MIN_FACE_FRACTION)
        detections = self.cascade.detectMultiScale(gray, scaleFactor=1.15, minNeighbors=4, minSize=(min_side, min_side))
        return _select_largest_box(detections)

    def _track_face(self, gray: np.ndarray, previous_box: BoundingBox) -> BoundingBox | None:
        """Searches around `previous_box` with a lower `minNeighbors` threshold and with in-plane rotations."""
        previous_left, previous_top, side = previous_box
        left = max(0, previous_left - side // 2)
        top = max(0, previous_top - side // 2)
        region = gray[top : top + 2 * side, left : left + 2 * side]
        min_side = round(side * 0.7)
        max_side = round(side * 1.4)
        for angle in TRACKING_ROTATION_DEGREES:
            rotation = self.cv2.getRotationMatrix2D((region.shape[1] / 2, region.shape[0] / 2), angle, 1)
            inverse_rotation = self.cv2.invertAffineTransform(rotation)
            rotated = self._warp_image(region, inverse_rotation) if angle else region
            detections = self.cascade.detectMultiScale(
                rotated, scaleFactor=1.1, minNeighbors=2, minSize=(min_side, min_side), maxSize=(max_side, max_side)
            )
            if box := _select_largest_box(detections):
                box_left, box_top, box_side = box
                half_side = box_side / 2
                center_x, center_y = inverse_rotation @ (box_left + half_side, box_top + half_side, 1)
                return round(left + center_x - half_side), round(top + center_y - half_side), box_side
        return None

    def _warp_image(self, gray: np.ndarray, inverse_transform: np.ndarray) -> np.ndarray:
        """Applies `warpAffine` at 1/32-pixel precision. OpenCV 5's higher precision would shift rotated crops."""
        rows, columns = np.ogrid[: gray.shape[0], : gray.shape[1]]
        x, y = (
            (np.rint(1024 * x_scale * columns) + np.rint(1024 * (y_scale * rows + shift)) + 16) // 32
            for x_scale, y_scale, shift in inverse_transform
        )
        pixels = np.dstack([x // 32, y // 32]).astype(np.int16)
        fractions = (y % 32 * 32 + x % 32).astype(np.uint16)
        return self.cv2.remap(gray, pixels, fractions, self.cv2.INTER_LINEAR, borderMode=self.cv2.BORDER_REPLICATE)

    def _crop_face(self, image: np.ndarray, box: BoundingBox, size: int) -> np.ndarray:
        left, top, side = box
        padded_side = round(side * (1 + 2 * CROP_MARGIN_FRACTION))
        crop = self.cv2.getRectSubPix(image, (padded_side, padded_side), (left + side / 2, top + side / 2))
        return self.cv2.resize(crop, (size, size), interpolation=self.cv2.INTER_AREA)


def _select_largest_box(detections: Any) -> BoundingBox | None:
    boxes = ((int(left), int(top), int(side)) for left, top, side, _ in detections)
    # Break ties by position, because the multithreaded detector returns boxes in nondeterministic order.
    return max(boxes, key=lambda box: box[::-1], default=None)
