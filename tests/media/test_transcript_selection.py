"""Transcript discovery, embedded subtitle tracks, and the notes about unusable transcripts."""

import json
from fractions import Fraction

import av
import numpy as np
import pytest
from av.subtitles.subtitle import SubtitleSet

from hf_msa.media import transcripts
from hf_msa.media.decoding import MediaFile
from hf_msa.media.subtitles import TimedText
from hf_msa.media.transcript_selection import Transcript, select_transcript
from hf_msa.media.transcripts import find_sidecar_files, find_transcript_file

SRT_CONTENT = "1\n00:00:01,000 --> 00:00:02,000\ngood\n"
ASS_HEADER = b"[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\n\n[Events]\n"


def mux_silence(container, audio):
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), np.int16), layout="mono")
    frame.sample_rate = 8000
    frame.pts = 0
    container.mux([*audio.encode(frame), *audio.encode()])


def write_recording(path, *tracks):
    """Writes 3 s of audio and one subtitle track, with a cue from 1 s to 2 s, per (codec, language, text, flags)."""
    with av.open(path, "w") as container:
        audio = container.add_stream("flac", rate=8000, layout="mono")
        for codec, language, _, flags in tracks:
            stream = container.add_stream(codec)
            stream.codec_context.subtitle_header = ASS_HEADER
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
            stream.metadata["language"] = language
            stream.disposition = flags
        mux_silence(container, audio)
        for stream, (_, _, text, _) in zip(container.streams[1:], tracks, strict=True):
            event = SubtitleSet.create(f"0,0,Default,Ann,0,0,0,,{text}".encode(), 0, 1000)
            packet = stream.codec_context.encode_subtitle(event)
            packet.stream = stream
            packet.time_base = Fraction(1, 1000)
            packet.pts = packet.dts = packet.duration = 1000
            container.mux(packet)
    return path


def select_with_notes(path, languages=()):
    with MediaFile(path) as media:
        return select_transcript(media, languages), list(media.notes)


@pytest.fixture
def recording(tmp_path):
    return write_recording(tmp_path / "a.flac")


@pytest.mark.parametrize(
    ("names", "languages", "expected_name"),
    [
        ("a.en.vtt", ["en"], "a.en.vtt"),
        ("a.de.vtt a.en-US.srt", ["en"], "a.en-US.srt"),
        ("a.ger.srt a.English.srt", ["de"], "a.ger.srt"),
        ("a.de.vtt a.eng.sdh.srt", [], "a.eng.sdh.srt"),
        ("a.mp4.srt", ["en"], "a.mp4.srt"),
        ("a.en.vtt a.srt", ["en"], "a.srt"),
        ("a.sdh.en.srt", ["en"], "a.sdh.en.srt"),
        ("a.transcript.vtt", ["en"], "a.transcript.vtt"),
        ("a.json a.tsv a.sub a.idx a.en.txt a.en.ass", ["en"], "a.en.ass"),
        ("a.de.vtt a.part2.srt a.en.forced.srt ab.en.vtt", ["en"], None),
    ],
)
def test_transcript_selection_uses_language_tags(names, languages, expected_name, tmp_path):
    for name in names.split():
        (tmp_path / name).touch()
    assert find_transcript_file(tmp_path / "a.mp4", languages) == (expected_name and tmp_path / expected_name)


def test_sidecar_files_are_selected_transcript_and_rttm(tmp_path):
    assert find_sidecar_files(tmp_path / "missing/a.mp4") == find_sidecar_files(tmp_path / f"{'a' * 251}.mp4") == []
    for name in ("a.srt", "a.txt", "a.rttm", "a.json"):
        (tmp_path / name).touch()
    assert find_sidecar_files(tmp_path / "a.mp4") == [tmp_path / "a.srt", tmp_path / "a.rttm"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps({"title": "x", "text": "a post", "segments": [{"start": 1, "end": 2}]})),
        ("a.json", json.dumps({"text": "good", "label": "positive", "utterances": [{"text": "good"}]})),
        ("a.json", json.dumps([{"start": 1, "end": 2, "text": "good", "prediction": 1}])),
        ("a.txt", "start,end,text,prediction\n1,2,good,1"),
        ("a.info.json", "{truncated"),
        ("a.tsv", "start\tend\ttext\tprediction\n1\t2\tgood\t1"),
    ],
)
def test_non_transcript_files_are_ignored_without_note(name, content, recording):
    recording.with_name(name).write_text(content)
    assert select_with_notes(recording) == (Transcript(None), [])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.srt", f"{SRT_CONTENT}café".encode("cp1252"), "not UTF-8"),
        ("a.json", '{"segments": [{"text": "good"}]}'.encode("utf-16"), "not UTF-8"),
        ("a.vtt", b"only words", "no timing line"),
        ("a.txt", b"good " * 100, "size 500 bytes exceeds the limit of 400 bytes"),
        ("a.json", b'{"segments": [' + b"{}," * 200, "size 614 bytes"),
        ("a.docx", b"PK", "its format is not supported"),
        ("a.forced.srt", SRT_CONTENT.encode(), "the tag in its name"),
    ],
)
def test_unusable_transcript_adds_note(name, content, cause, recording, monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_TRANSCRIPT_BYTES", 400)
    recording.with_name(name).write_bytes(content)
    transcript, [note] = select_with_notes(recording)
    assert transcript == Transcript(None) and note.startswith(f"{name} was not used: {cause}")


def test_inaccessible_transcript_adds_note(recording):
    recording.with_suffix(".srt").symlink_to("a.srt")
    transcript, [note] = select_with_notes(recording)
    assert transcript == Transcript(None) and note.startswith("a.srt was not used: cannot be read")
    assert find_sidecar_files(recording) == []


def test_reversed_cue_adds_note(recording):
    recording.with_suffix(".srt").write_text(f"{SRT_CONTENT}\n2\n00:00:03,000 --> 00:00:02,000\nbad")
    assert select_with_notes(recording) == (
        Transcript([TimedText("good", 1, 2)], name="a.srt"),
        ["line 6 of a.srt has no valid time range, and was skipped"],
    )


@pytest.mark.parametrize(
    ("name", "content", "word_speakers"),
    [
        ("a.txt", "Ann: Was it\ngood?\nBo: [sighs] No.\nAnn:\nOh.", ["Ann", "Ann", "Ann", "Bo", "Ann"]),
        ("a.txt", "[Ann] 14:30:01\nWas it good?\n\n[Bo] 14:30:02\nNo. Oh.", ["Ann"] * 3 + ["Bo"] * 2),
        ("a.txt", "Was it good?\nNo. Oh.", None),
        ("a.json", '{"text": " Was it good? No. Oh."}', None),
    ],
)
def test_untimed_transcript_has_speaker_per_word(name, content, word_speakers, recording):
    recording.with_name(name).write_text(content)
    expected = Transcript("Was it good? No. Oh.", name=name, word_speakers=word_speakers)
    assert select_with_notes(recording) == (expected, [])


@pytest.mark.parametrize(
    ("suffix", "codec", "speaker"),
    [(".mkv", "subrip", None), (".mkv", "webvtt", None), (".mkv", "ass", "Ann"), (".mp4", "mov_text", None)],
)
def test_embedded_track_is_read_unless_sidecar_exists(suffix, codec, speaker, tmp_path):
    path = write_recording(tmp_path / f"a{suffix}", (codec, "und", r"Not {\i1}bad,{\i0}\Ncafé", 0))
    expected = Transcript([TimedText("Not bad, café", 1, 2, speaker)], name="subtitle track 1")
    assert select_with_notes(path) == (expected, [])
    path.with_suffix(".srt").write_text(SRT_CONTENT)
    assert select_with_notes(path)[0].name == "a.srt"


@pytest.mark.parametrize(("languages", "name"), [([], "subtitle track 3"), (["de"], "subtitle track 2"), (["fr"], "")])
def test_embedded_track_is_selected_by_language_and_not_forced(languages, name, tmp_path):
    forced = av.stream.Disposition.forced
    tracks = [("subrip", "eng", "sign", forced), ("subrip", "ger", "gut", 0), ("subrip", "eng", "good", 0)]
    assert select_with_notes(write_recording(tmp_path / "a.mkv", *tracks), languages)[0].name == name


def test_bitmap_track_is_ignored(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        audio = container.add_stream("flac", rate=8000, layout="mono")
        container.add_mux_stream("dvdsub")
        mux_silence(container, audio)
    assert select_with_notes(tmp_path / "a.mkv") == (Transcript(None), [])
