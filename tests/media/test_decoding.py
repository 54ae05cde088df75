"""Audio and video decoding, and face detection."""

import av
import numpy as np
import pytest
from media_factories import PORTRAIT_IMAGE, estimate_pitch, make_tone, write_media
from scipy.ndimage import rotate

from hf_msa.common.errors import MediaError
from hf_msa.media.decoding import MediaFile
from hf_msa.media.face_detection import FaceDetector


@pytest.mark.parametrize(
    ("name", "rate", "layout"),
    [
        ("a.wav", 8_000, "mono"),
        ("a.wav", 96_000, "5.1"),
        ("a.flac", 22_050, "stereo"),
        ("a.mp3", 44_100, "stereo"),
        ("a.ogg", 48_000, "mono"),
        ("a.webm", 48_000, "stereo"),
        ("a: é.MP4", 44_100, "stereo"),
        ("a.mkv", 32_000, "mono"),
    ],
)
def test_audio_decoding_preserves_timing_and_pitch(tmp_path, name, rate, layout):
    waveform = np.concatenate([make_tone(3, 300, rate), make_tone(1, 900, rate)])
    with MediaFile(write_media(tmp_path / name, waveform, rate=rate, layout=layout)) as media:
        assert media.duration == pytest.approx(4, abs=0.1)
        late, early = media.read_audio(3.05, 3.25), media.read_audio(2.75, 2.95)
        assert [estimate_pitch(samples) for samples in (late, early, media.read_audio(0, 0.2))] == [900, 300, 300]
        assert min(late.std(), early.std()) > 0.15


def make_gray_frames(count):
    return [np.full((32, 48, 3), 20 * index, np.uint8) for index in range(count)]


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {}), ("a.mkv", {}), ("a.webm", {"live": "1"})])
def test_variable_frame_rate_returns_displayed_frame(tmp_path, name, options):
    path = write_media(tmp_path / name, None, make_gray_frames(6), [0, 0.1, 0.2, 3, 3.1, 20], **options)
    with MediaFile(path) as media:
        assert media.duration == pytest.approx(20, abs=0.3)
        for times, expected in (([0.05, 1, 2.9, 3.05], [0, 2, 2, 3]), ([19, 20.01], [4, 5]), ([0.15], [1])):
            assert [round(image.mean() / 20) for image in media.read_video_frames(times)] == expected


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotation_metadata_is_applied(tmp_path, quarter_turns):
    path = write_media(
        tmp_path / "a.mp4", None, [np.rot90(PORTRAIT_IMAGE, -quarter_turns)] * 2, rotation=90 * quarter_turns
    )
    with MediaFile(path) as media:
        [image] = media.read_video_frames([0.1])
    assert np.abs(image - PORTRAIT_IMAGE.astype(float)).mean() < 8


def test_face_crop_matches_face_and_is_none_for_blank_frame():
    padded = np.pad(PORTRAIT_IMAGE, ((0, 0), (200, 40), (0, 0)))
    first, blank, tracked = FaceDetector().crop_faces([padded, padded * 0, padded], 8)
    face = PORTRAIT_IMAGE[40:184, 60:204].reshape(8, 18, 8, 18, 3).mean((1, 3))
    assert blank is None
    assert all(np.corrcoef(crop.ravel(), face.ravel())[0, 1] > 0.8 for crop in (first, tracked))


def test_rotated_face_boxes_match_extractor_version_1(monkeypatch):
    monkeypatch.setattr(FaceDetector, "_crop_face", lambda self, image, box, size: box)
    images = [rotate(PORTRAIT_IMAGE, angle, reshape=False, order=0) for angle in (0, 25, 30, 35, -25, -30, -35)]
    opencv_4_boxes = [(78, 53, 110), (63, 58, 105), (58, 60, 104), (53, 60, 107), (91, 52, 118), (98, 60, 112)]
    assert list(FaceDetector().crop_faces(images, 8)) == [*opencv_4_boxes, (98, 61, 109)]


def test_unreadable_file_error_includes_path(tmp_path):
    original = write_media(tmp_path / "original.mp4", make_tone(20), movflags="faststart").read_bytes()
    write_media(tmp_path / "other.wav", make_tone(1))
    cases = {"empty": b"", "html": b"<html>", "truncated": original[: len(original) // 2]}
    cases["playlist"] = b"ffconcat version 1.0\nfile other.wav\n"
    for name, content in cases.items():
        (tmp_path / f"{name}.mp4").write_bytes(content)
    for name in [*cases, "absent"]:
        with pytest.raises(MediaError, match=f"{name}.mp4: "), MediaFile(tmp_path / f"{name}.mp4") as media:
            media.read_audio(0, media.duration)


def test_truncated_matroska_raises_and_short_track_is_zero_padded(tmp_path):
    original = write_media(tmp_path / "original.mkv", make_tone(20)).read_bytes()
    (tmp_path / "truncated.mkv").write_bytes(original[: len(original) // 2])
    with pytest.raises(MediaError, match="file is truncated"), MediaFile(tmp_path / "truncated.mkv") as media:
        media.read_audio(0, media.duration)
    with MediaFile(write_media(tmp_path / "short.mkv", make_tone(1), make_gray_frames(2), [0, 9])) as media:
        assert not media.read_audio(0, 9)[32_000:].any()


def test_audio_after_dropout_preserves_timestamps(tmp_path):
    original = write_media(tmp_path / "original.mkv", np.concatenate([make_tone(4, 300), make_tone(1, 900)]))
    with av.open(original) as source, av.open(tmp_path / "gap.mkv", "w") as target:
        stream = target.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.pts is not None and not 1 < packet.pts * packet.time_base < 3:
                packet.stream = stream
                target.mux(packet)
    with MediaFile(tmp_path / "gap.mkv") as media:
        blocks = media.read_audio(0, 5).reshape(50, -1)
    assert [estimate_pitch(blocks[36]), estimate_pitch(blocks[44])] == [300, 900] and not blocks[20].any()
