"""Color conversion and orientation of video frames."""

import av
import numpy as np
import pytest
from media_factories import PORTRAIT_IMAGE, write_media

from hf_msa.media.decoding import MediaFile

# Skin, foliage, sky, dark gray and mid gray, as SDR BT.709 signals.
SDR_COLORS = np.array([[194, 150, 130], [87, 108, 67], [98, 122, 157], [50, 50, 50], [128, 128, 128]])
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
BT2020_WEIGHTS = np.array([0.2627, 0.6780, 0.0593])
PATCH_PIXELS = 16


def encode_pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def encode_hlg(nits):
    scene = nits / 1000 / (nits @ BT2020_WEIGHTS / 1000)[:, None] ** (1 / 6)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


def make_patches(colors):
    return np.ascontiguousarray(colors[None].repeat(PATCH_PIXELS, 0).repeat(PATCH_PIXELS, 1))


def write_lossless_video(path, frame, codec="ffv1", display_matrix=None, **color_tags):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 5)
        settings = {"width": frame.width, "height": frame.height, "pix_fmt": frame.format.name, **color_tags}
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for name, value in color_tags.items():
            setattr(frame, name, value)
        if display_matrix:
            stream.set_display_matrix(display_matrix)
        for frame.pts in range(2):
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_first_frame(path):
    with MediaFile(path) as media:
        [image] = media.read_video_frames([0])
    return image


def read_patch_colors(path):
    return read_first_frame(path)[PATCH_PIXELS // 2, PATCH_PIXELS // 2 :: PATCH_PIXELS].astype(int)


@pytest.mark.parametrize(("transfer", "encode"), [(16, encode_pq), (18, encode_hlg)])
def test_hdr_is_tone_mapped_to_sdr_colors(tmp_path, transfer, encode):
    highlights = np.array([[203] * 3, [400] * 3, [1000] * 3])
    nits = np.concatenate([203 * (SDR_COLORS / 255) ** 2.4 @ BT709_TO_BT2020.T, highlights])
    frame = av.VideoFrame.from_ndarray(make_patches((encode(nits).clip(0, 1) * 65535).astype(np.uint16)), "rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace="bt2020", dst_color_range=1)
    tags = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9, "color_range": 1}
    colors = read_patch_colors(write_lossless_video(tmp_path / "a.mkv", frame, **tags))
    assert np.abs(colors[:5] - SDR_COLORS).max() <= 3
    assert 225 < colors[5, 1] < colors[6, 1] < colors[7, 1]


@pytest.mark.parametrize(("color_range", "black", "white"), [(1, 16, 235), (2, 0, 255)])
def test_ycgco_is_converted_to_rgb(tmp_path, color_range, black, white):
    matrix = np.array([[0.25, 0.5, 0.25], [-0.25, 0.5, -0.25], [0.5, 0, -0.5]])
    values = (black + SDR_COLORS / 255 * (white - black)) @ matrix.T + [0, 128, 128]
    planes = make_patches(values.round().astype(np.uint8)).transpose(2, 0, 1)
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(planes), "yuv444p").reformat(format="yuv420p")
    path = write_lossless_video(tmp_path / "a.mkv", frame, colorspace=8, color_range=color_range)
    assert np.abs(read_patch_colors(path) - SDR_COLORS).max() <= 2


def test_matrix_without_swscale_support_preserves_luma(tmp_path):
    frame = av.VideoFrame.from_ndarray(make_patches(SDR_COLORS[3:].astype(np.uint8)), "rgb24")
    path = write_lossless_video(tmp_path / "a.mkv", frame.reformat(format="yuv420p"), colorspace=10)
    assert np.abs(read_patch_colors(path) - SDR_COLORS[3:]).max() <= 2


@pytest.mark.parametrize(
    ("linear_part", "transform"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda image: image.transpose(1, 0, 2)),
        ((0, -1, -1, 0), lambda image: image.transpose(1, 0, 2)[::-1, ::-1]),
    ],
)
def test_mirrored_display_matrix_is_applied(tmp_path, linear_part, transform):
    a, b, c, d = (value << 16 for value in linear_part)
    image = np.ascontiguousarray(PORTRAIT_IMAGE[::10, ::8])
    frame = av.VideoFrame.from_ndarray(image, "rgb24")
    path = write_lossless_video(tmp_path / "a.mov", frame, "png", [a, b, 0, c, d, 0, 0, 0, 1 << 30])
    assert np.array_equal(read_first_frame(path), transform(image))


def test_sdr_frames_match_extractor_version_1(tmp_path):
    path = write_media(tmp_path / "a.mp4", None, [PORTRAIT_IMAGE.repeat(2, 0).repeat(2, 1)] * 2)
    with av.open(path) as container:
        expected = next(container.decode()).to_ndarray(format="rgb24", interpolation="AREA", width=360, height=422)
    assert np.array_equal(read_first_frame(path), expected)
