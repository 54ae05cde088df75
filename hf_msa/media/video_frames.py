"""Conversion of decoded video frames to upright 8-bit SDR images."""

from typing import Any

import numpy as np

MAX_SHORT_SIDE_PIXELS = 360  # Larger video frames are downscaled until their shorter side has this length.
REFERENCE_WHITE_NITS = 203  # The HDR luminance of SDR white, from ITU-R BT.2408.
HLG_PEAK_NITS = 1000
SDR_GAMMA = 2.4  # ITU-R BT.1886.
# Linear values up to this fraction of reference white, which include skin tones, are not compressed.
TONE_MAPPING_KNEE = 0.6

# Code points of ITU-T H.273, which FFmpeg uses.
_TRANSFER_PQ = 16
_TRANSFER_HLG = 18
_PRIMARIES_BT709 = 1
_MATRIX_YCGCO = 8
_SWSCALE_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)  # libswscale rejects a frame that is tagged with any other matrix.
_FULL_RANGE = 2

_BT2020_LUMINANCE_WEIGHTS = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def convert_to_rgb(frame: Any, sample_aspect_ratio: float = 1) -> np.ndarray:
    """Converts a frame to the image that a player displays, downscaled to `MAX_SHORT_SIDE_PIXELS`.

    Args:
        frame: A PyAV video frame.
        sample_aspect_ratio: Width of a pixel divided by its height.

    Returns:
        A uint8 RGB image of shape (height, width, 3). HDR is tone-mapped, and the display matrix is applied.
    """
    display_width = frame.width * sample_aspect_ratio
    scale = min(1, MAX_SHORT_SIDE_PIXELS / min(display_width, frame.height))
    options: dict[str, Any] = {
        "width": max(1, round(display_width * scale)),
        "height": max(1, round(frame.height * scale)),
        "interpolation": "AREA",
    }
    if frame.colorspace not in _SWSCALE_MATRICES:
        # YCgCo planes are only resized. For the other matrices, BT.2020 preserves the luma and approximates the hue.
        options |= {"src_colorspace": "bt2020", "dst_colorspace": "bt2020"}

    is_hdr = frame.color_trc in (_TRANSFER_PQ, _TRANSFER_HLG)
    if frame.colorspace == _MATRIX_YCGCO:
        signal = _convert_ycgco(frame, options)
        image = _quantize(_tone_map(signal, frame) if is_hdr else signal)
    elif is_hdr:
        signal = frame.to_ndarray(format="rgb48le", **options) / np.float32(65535)
        image = _quantize(_tone_map(signal, frame))
    else:
        image = frame.to_ndarray(format="rgb24", **options)

    # `frame.rotation` is the direction of the x axis, so a mirrored matrix also needs its y axis reversed.
    if _is_mirrored(frame):
        image = image[::-1]
    return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))


def _convert_ycgco(frame: Any, options: dict[str, Any]) -> np.ndarray:
    """Returns the RGB signal of a YCgCo frame in [0, 1]."""
    color_range = {"src_color_range": frame.color_range, "dst_color_range": frame.color_range}
    luma, green, orange = frame.to_ndarray(format="yuv444p", **options, **color_range).astype(np.float32)
    green, orange = green - 128, orange - 128
    rgb = np.stack([luma - green + orange, luma + green, luma - green - orange], axis=-1)
    black, white = (0, 255) if frame.color_range == _FULL_RANGE else (16, 235)
    return np.clip((rgb - black) / (white - black), 0, 1)


def _tone_map(signal: np.ndarray, frame: Any) -> np.ndarray:
    """Converts a PQ or HLG signal to a BT.709 SDR signal. Both are in [0, 1].

    libswscale can do this too, but it takes 5 to 10 s per file to build its lookup table.
    """
    nits = _apply_pq_eotf(signal) if frame.color_trc == _TRANSFER_PQ else _apply_hlg_eotf(signal)
    linear = nits / REFERENCE_WHITE_NITS
    if frame.color_primaries != _PRIMARIES_BT709:
        linear = np.maximum(linear @ _BT2020_TO_BT709.T, 0)
    # A Reinhard curve compresses the highlights. One gain for all three channels preserves the hue.
    peak = np.maximum(linear.max(axis=-1, keepdims=True), TONE_MAPPING_KNEE)
    excess = (peak - TONE_MAPPING_KNEE) / (1 - TONE_MAPPING_KNEE)
    compressed_peak = TONE_MAPPING_KNEE + (1 - TONE_MAPPING_KNEE) * excess / (1 + excess)
    return (linear * (compressed_peak / peak)) ** (1 / SDR_GAMMA)


def _apply_pq_eotf(signal: np.ndarray) -> np.ndarray:
    """Returns the display luminance in nits, as defined in ITU-R BT.2100."""
    power = signal ** (1 / 78.84375)
    return 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)


def _apply_hlg_eotf(signal: np.ndarray) -> np.ndarray:
    """Returns the luminance in nits on a display with `HLG_PEAK_NITS`, as defined in ITU-R BT.2100."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return HLG_PEAK_NITS * scene * (scene @ _BT2020_LUMINANCE_WEIGHTS)[..., None] ** 0.2


def _quantize(signal: np.ndarray) -> np.ndarray:
    return np.rint(signal * 255).astype(np.uint8)


def _is_mirrored(frame: Any) -> bool:
    """Checks whether the frame has a display matrix with a negative determinant."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    return bool(np.linalg.det(matrix[:2, :2]) < 0)
