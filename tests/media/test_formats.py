"""Accepted and rejected file formats, and the discovery of media files."""

import pickle

import av
import numpy as np
import pytest
from media_factories import PORTRAIT_IMAGE, estimate_pitch, make_tone, write_media

from hf_msa.common.errors import InputError, MediaError
from hf_msa.data.options import DEFAULT_LABEL_SELECTION
from hf_msa.data.readers.media_paths import find_media_sources
from hf_msa.data.tables.table import read_split_tables, read_table
from hf_msa.evaluation.data import find_media_files
from hf_msa.inference.inputs import to_clips
from hf_msa.media.decoding import MediaFile
from hf_msa.media.transcripts import SIDECAR_SUFFIXES

MELD_DIRECTORIES = {"train": "train_splits", "dev": "dev_splits_complete", "test": "output_repeated_splits_test"}


def make_two_tones(rate):
    return np.concatenate([make_tone(1, 300, rate), make_tone(1, 900, rate)])


def assert_two_tones(path):
    assert find_media_files(str(path.parent)) == [path]
    with MediaFile(path) as media:
        assert media.duration == pytest.approx(2, abs=0.05)
        assert [estimate_pitch(media.read_audio(start, start + 0.2)) for start in (1.05, 0.75)] == [900, 300]


def write_still_image(path):
    av.VideoFrame.from_ndarray(np.ascontiguousarray(PORTRAIT_IMAGE), "rgb24").save(path)


@pytest.mark.parametrize(
    ("suffix", "muxer", "codec", "rate"),
    [
        (".au", "au", "pcm_mulaw", 8_000),
        (".caf", "caf", "alac", 16_000),
        (".w64", "w64", "pcm_s16le", 16_000),
        (".wv", "wv", "wavpack", 16_000),
        (".ac3", "ac3", "ac3", 48_000),
        (".mxf", "mxf_opatom", "pcm_s16le", 48_000),
        (".ulaw", "mulaw", "pcm_mulaw", 8_000),
        (".al", "alaw", "pcm_alaw", 8_000),
    ],
)
def test_audio_format_is_found_and_decoded(tmp_path, suffix, muxer, codec, rate):
    path = tmp_path / f"call{suffix}"
    with av.open(path, "w", muxer) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(make_two_tones(rate)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert_two_tones(path)


def test_nist_sphere_is_found_and_decoded(tmp_path):
    fields = "channel_count -i 1\nsample_rate -i 8000\nsample_n_bytes -i 2\nsample_byte_format -s2 01\n"
    header = f"NIST_1A\n   1024\n{fields}sample_count -i 16000\nend_head\n".ljust(1024).encode()
    (tmp_path / "call.sph").write_bytes(header + (make_two_tones(8_000) * 2**15).astype("<i2").tobytes())
    assert_two_tones(tmp_path / "call.sph")


@pytest.mark.parametrize(
    ("name", "header", "frame_layouts"),
    [
        ("call.gsm", b"", [(0xD8, 32)] * 500),
        # The bit rate rises after 6 s, so FFmpeg overestimates the duration.
        ("call.amr", b"#!AMR\n", [(0x04, 12)] * 300 + [(0x3C, 31)] * 200),
    ],
)
def test_telephone_codec_is_decoded_to_the_end(tmp_path, name, header, frame_layouts):
    generator = np.random.default_rng(0)
    frames = [bytes([first_byte]) + generator.bytes(size) for first_byte, size in frame_layouts]
    (tmp_path / name).write_bytes(header + b"".join(frames))
    with MediaFile(tmp_path / name) as media:
        assert media.duration == pytest.approx(10, abs=0.05)
        assert media.read_audio(0, media.duration)[-1600:].std() > 0.001


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile other.ts\nduration 1\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"),
        ("frame%d.png", "an image sequence"),
        ("notes.txt", "FFmpeg can render text as video.\n" * 200),
        ("unknown-rate.sw", "\0\1" * 16_000),
    ],
    ids=["concat", "hls", "image sequence", "text", "headerless PCM"],
)
def test_playlist_text_and_headerless_formats_are_rejected(tmp_path, name, content):
    write_media(tmp_path / "other.ts", make_tone(1))
    write_still_image(tmp_path / "frame1.png")
    (tmp_path / name).write_text(content)
    assert find_media_files(str(tmp_path / name)) == []
    with pytest.raises(MediaError, match="not a supported audio or video format"), MediaFile(tmp_path / name):
        pass


@pytest.mark.parametrize("name", ["call.0001", "call.recording"])
def test_named_file_with_unknown_suffix_is_probed(tmp_path, name):
    path = write_media(tmp_path / "call.wav", make_tone(1)).rename(tmp_path / name)
    assert find_media_files(str(path)) == [path]
    assert list(to_clips([str(path)], [])) == [{"media": str(path)}]


def test_named_image_or_dataset_is_not_media(tmp_path):
    write_still_image(tmp_path / "face.jpg")
    (tmp_path / "clips.data").write_bytes(pickle.dumps(write_media(tmp_path / "a.mp3", make_tone(1)).read_bytes()))
    for path in (tmp_path / "face.jpg", tmp_path / "clips.data"):
        assert find_media_files(str(path)) == []
        with pytest.raises(InputError, match="not an audio or video file"):
            list(to_clips([str(path)], []))


@pytest.mark.parametrize("text", ["abc.net.au", "https://abc.net.au", "et.al"])
def test_text_that_ends_in_a_media_suffix_is_not_a_path(text):
    assert list(to_clips([text], [])) == [{"text": text}]


def test_directory_search_skips_sidecars_silently_and_reports_other_files(tmp_path, caplog):
    for suffix in (".gsm", ".png", *SIDECAR_SUFFIXES):
        (tmp_path / f"call{suffix}").touch()
    assert find_media_files(str(tmp_path)) == [tmp_path / "call.gsm"]
    assert caplog.text.strip().endswith("skipping unsupported file types: .png")


@pytest.mark.parametrize("directory_template", ["{name}", "MELD.Raw/{split}/{name}", "{split}"])
def test_meld_rows_resolve_to_clips_of_their_split(tmp_path, directory_template):
    expected_paths = []
    for split, name in MELD_DIRECTORIES.items():
        rows = [f"line {index},1,7,{index},1,0:01:00,0:01:02" for index in range(2)]
        header = "Utterance,Sentiment,Dialogue_ID,Utterance_ID,Episode,StartTime,EndTime"
        (tmp_path / f"{split}_sent_emo.csv").write_text("\n".join([header, *rows]))
        directory = tmp_path / directory_template.format(split=split, name=name)
        directory.mkdir(parents=True)
        for file_name in ("dia7_utt0.mp4", "dia7_utt0.wav", "dia7_utt1.mp4", "._dia7_utt1.mp4"):
            (directory / file_name).touch()
        expected_paths += [directory / "dia7_utt0.mp4", directory / "dia7_utt1.mp4"]
    table_paths = [tmp_path / f"{split}_sent_emo.csv" for split in MELD_DIRECTORIES]
    table = read_split_tables(table_paths, DEFAULT_LABEL_SELECTION)
    assert find_media_sources(table) == [(path, True) for path in expected_paths]
    assert [source.path for source in find_media_sources(read_table(table_paths[1]))] == expected_paths[2:4]

    expected_paths[3].unlink()
    assert find_media_sources(table)[3].path == tmp_path / "dev_splits_complete/dia7_utt1.mp4"
