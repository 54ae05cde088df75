"""Audio decoding of files with incorrect metadata, concatenated recordings or corrupt packets."""

import re

import av
import numpy as np
import pytest
from media_factories import PORTRAIT_IMAGE, estimate_pitch, make_tone, write_media

from hf_msa.common.errors import MediaError
from hf_msa.media.decoding import MediaFile

TWO_TONE_WAVEFORM = np.concatenate([make_tone(2, 300), make_tone(2, 900)])


def estimate_pitches(media, *times):
    return [estimate_pitch(media.read_audio(time, time + 0.2)) for time in times]


def remux_audio(sources, target, transform_packet=lambda packet: packet):
    """Muxes the audio stream of each source into `target` as a separate track."""
    with av.open(target, "w") as output:
        inputs = [av.open(source) for source in sources]
        streams = [output.add_stream_from_template(source.streams.audio[0]) for source in inputs]
        for source, stream in zip(inputs, streams, strict=True):
            for packet in (transform_packet(packet) for packet in source.demux() if packet.pts is not None):
                packet.stream = stream
                output.mux(packet)
            source.close()
    return target


def make_packet_corrupter(is_corrupt_at):
    def transform_packet(packet):
        if not is_corrupt_at(float(packet.pts * packet.time_base)):
            return packet
        corrupt_packet = av.Packet(b"\xff" * 4)
        corrupt_packet.pts, corrupt_packet.dts, corrupt_packet.time_base = packet.pts, packet.dts, packet.time_base
        corrupt_packet.duration = packet.duration
        return corrupt_packet

    return transform_packet


def concatenate_files(target, *segments):
    target.write_bytes(b"".join(segment.read_bytes() for segment in segments))
    return target


def write_headerless_mp3(path, waveform, **settings):
    return write_media(path, waveform, write_xing="0", id3v2_version="0", **settings)


@pytest.mark.parametrize("bit_rates", [(160_000, 16_000), (16_000, 160_000)], ids=["underestimated", "overestimated"])
def test_estimated_duration_is_corrected(bit_rates, tmp_path):
    segments = [
        write_headerless_mp3(tmp_path / f"{frequency}.mp3", make_tone(6, frequency), bit_rate=rate)
        for frequency, rate in zip((300, 900), bit_rates, strict=True)
    ]
    with MediaFile(concatenate_files(tmp_path / "a.mp3", *segments)) as media:
        assert media.duration == pytest.approx(12, abs=0.3)
        assert estimate_pitches(media, 11.5, 5.5, 6.6) == [900, 300, 900] and media.read_audio(0, media.duration).any()


@pytest.mark.parametrize("suffix", [".mp3", ".ogg", ".ts"])
def test_concatenated_recordings_decode_completely(suffix, tmp_path):
    segments = [
        write_media(tmp_path / f"{frequency}{suffix}", make_tone(3, frequency, 48_000), rate=48_000)
        for frequency in (300, 900)
    ]
    with MediaFile(concatenate_files(tmp_path / f"a{suffix}", *segments)) as media:
        assert media.duration == pytest.approx(6, abs=0.3)
        assert estimate_pitches(media, 5.5, 0.5, 3.5, 2.5) == [900, 300, 900, 300]


def test_midstream_format_change_is_resampled(tmp_path):
    first = write_headerless_mp3(tmp_path / "1.mp3", make_tone(2, 300))
    second = write_headerless_mp3(tmp_path / "2.mp3", make_tone(2, 900, 22_050), rate=22_050, layout="stereo")
    with MediaFile(concatenate_files(tmp_path / "a.mp3", first, second)) as media:
        assert media.duration == pytest.approx(4.1, abs=0.15)
        blocks = media.read_audio(0, 4).reshape(40, -1)
    assert [estimate_pitch(blocks[index]) for index in (3, 18, 24, 38)] == [300, 300, 900, 900]


@pytest.mark.parametrize("first_half_sign", [1, -1], ids=["second-half", "full-length"])
def test_downmix_handles_phase_cancellation(first_half_sign, tmp_path):
    waveform = np.stack([TWO_TONE_WAVEFORM, TWO_TONE_WAVEFORM * np.repeat([first_half_sign, -1], 32_000)])
    with MediaFile(write_media(tmp_path / "a.flac", waveform, layout="stereo")) as media:
        blocks = media.read_audio(0, 4).reshape(40, -1)
    assert blocks.std(1).min() > 0.2 and [estimate_pitch(blocks[5]), estimate_pitch(blocks[35])] == [300, 900]


def test_stereo_downmix_matches_ffmpeg(tmp_path):
    path = write_media(tmp_path / "a.wav", np.stack([make_tone(1, 300), make_tone(1, 900) / 2]), layout="stereo")
    resampler = av.AudioResampler("flt", "mono", 16_000)
    with av.open(path) as container, MediaFile(path) as media:
        segments = [segment.to_ndarray()[0] for frame in container.decode() for segment in resampler.resample(frame)]
        assert np.array_equal(media.read_audio(0, 1), np.concatenate(segments))


@pytest.mark.parametrize(
    ("first", "expected_pitch", "note_count"),
    [
        (TWO_TONE_WAVEFORM * 0, 900, 0),
        (np.pad(make_tone(0.2, 500), (0, 60_800)), 900, 0),
        (np.pad(make_tone(0.7, 500), (47_000, 5800)), 500, 1),
    ],
    ids=["silent", "beep", "audible"],
)
def test_audible_track_is_selected(first, expected_pitch, note_count, tmp_path):
    tracks = [
        write_media(tmp_path / f"{index}.wav", waveform) for index, waveform in enumerate([first, TWO_TONE_WAVEFORM])
    ]
    with MediaFile(remux_audio(tracks, tmp_path / "a.mkv")) as media:
        assert estimate_pitches(media, 3) == [expected_pitch] and len(media.notes) == note_count


def test_corrupt_packet_adds_note_and_preserves_timestamps(tmp_path):
    original = write_media(tmp_path / "original.m4a", TWO_TONE_WAVEFORM)
    with (
        MediaFile(original) as intact,
        MediaFile(
            remux_audio([original], tmp_path / "a.m4a", make_packet_corrupter(lambda time: 1 < time < 1.06))
        ) as corrupt,
    ):
        assert np.abs(intact.read_audio(0, 4) - corrupt.read_audio(0, 4))[24_000:].max() < 0.02
        assert [*corrupt.notes] == [
            "the audio is corrupt: 0.06 s could not be decoded, first at 1.0 s"
        ] and not intact.notes


@pytest.mark.parametrize("is_corrupt_at", [lambda time: 0.5 < time < 3, lambda time: time > 1], ids=["middle", "end"])
def test_mostly_corrupt_audio_is_rejected(is_corrupt_at, tmp_path):
    path = remux_audio(
        [write_media(tmp_path / "original.m4a", TWO_TONE_WAVEFORM)],
        tmp_path / "a.m4a",
        make_packet_corrupter(is_corrupt_at),
    )
    with pytest.raises(MediaError, match=r"of audio are corrupt \(limit: 50%\)"), MediaFile(path):
        pass


def test_corrupt_video_frame_is_skipped_with_note(tmp_path):
    original = write_media(tmp_path / "original.mp4", None, [PORTRAIT_IMAGE] * 10)
    with av.open(original) as source, av.open(tmp_path / "a.mp4", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        transform_packet = make_packet_corrupter(lambda time: 0.9 < time < 1.1)
        for packet in (transform_packet(packet) for packet in source.demux() if packet.pts is not None):
            packet.stream = stream
            output.mux(packet)
    with MediaFile(tmp_path / "a.mp4") as media:
        assert len(list(media.read_video_frames([0.5, 1.1, 1.9]))) == 3
        assert "video frames are corrupt" in next(iter(media.notes))


@pytest.mark.parametrize("suffix", [".mp3", ".aac", ".ogg", ".webm"])
def test_zeroed_byte_range_adds_note_or_raises_by_size(suffix, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, 24 * 48_000)
    original = write_media(tmp_path / f"original{suffix}", noise, rate=48_000).read_bytes()
    for name, fraction in (("small", 0.1), ("large", 0.7)):
        start = len(original) // 8
        size = int(len(original) * fraction)
        (tmp_path / f"{name}{suffix}").write_bytes(original[:start] + bytes(size) + original[start + size :])
    with MediaFile(tmp_path / f"small{suffix}") as media:
        assert media.read_audio(0, media.duration)[-16_000:].any()
        assert 2 < float(re.search(r"corrupt: ([\d.]+) s", " ".join(media.notes))[1]) < 8
    with pytest.raises(MediaError, match=r"corrupt|truncated"), MediaFile(tmp_path / f"large{suffix}") as media:
        media.read_audio(0, media.duration)


@pytest.mark.parametrize("suffix", [".webm", ".ogg", ".m4a", ".mp3"])
def test_samples_do_not_depend_on_earlier_reads(suffix, tmp_path):
    with MediaFile(write_media(tmp_path / f"a{suffix}", make_tone(3, rate=48_000), rate=48_000)) as media:
        np.testing.assert_array_equal(media.read_audio(0, 2), media.read_audio(0, 2))
