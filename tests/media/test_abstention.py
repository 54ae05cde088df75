"""Abstention reasons and notes for media files."""

import json

import numpy as np
import pytest
from factories import load_pipeline, parametrize_representative_models, run_expecting_error, train_model
from media_factories import make_speech, make_tone, write_media

from hf_msa.cli import main
from hf_msa.media.languages import detect_corpus_languages

GERMAN_TEXTS = ["Der Film war wirklich sehr schlecht und viel zu lang", "Ich habe diesen schönen Film sehr genossen"]
GERMAN_TRANSCRIBER_FLAGS = ("--transcriber", "tester/whisper-german")


def run_predict(run_directory, source, *extra_args):
    output = source.parent / "scores.jsonl"
    main(["predict", str(run_directory), str(source), "--output", str(output), *map(str, extra_args)])
    return [json.loads(line) for line in output.read_text().splitlines()]


@pytest.mark.parametrize("input_type", ["file", "table"])
def test_unsupported_speech_language_abstains(input_type, media_runs, tmp_path):
    path = write_media(tmp_path / "a.wav", make_speech(2))
    (tmp_path / "t.csv").write_text("media\na.wav")
    source = path if input_type == "file" else tmp_path / "t.csv"
    [row] = run_predict(media_runs["tmrn"], source, *GERMAN_TRANSCRIBER_FLAGS)
    assert (row["prediction"], row["reason"]) == (None, "the speech is in German, and the model was trained on English")


@pytest.mark.parametrize(("unsupported_seconds", "expected_score"), [(3, 2), (5, None)])
def test_mostly_unsupported_file_has_no_aggregate_score(unsupported_seconds, expected_score, build_text_pipeline):
    utterance = {"start": 0, "end": 4, "text": "good", "label": "positive", "score": 2, "truncated": False}
    abstention = {"start": 4, "end": 4 + unsupported_seconds, "text": "", "score": None, "reason": "German"}
    result = build_text_pipeline().aggregate_utterances([utterance, utterance | abstention])
    assert (result["score"], result.get("reason")) == (expected_score, None if expected_score else "German")


def test_audio_without_subtitles_adds_note(media_runs, tmp_path):
    (tmp_path / "a.srt").write_text("00:00.000 --> 00:03.000\ngood")
    result = load_pipeline(str(media_runs["tmrn"]))(write_media(tmp_path / "a.wav", make_speech(45)))
    assert result["notes"] == ["the audio from 3 s to 45 s has no subtitles, and was not scored"]


@pytest.mark.parametrize("seconds", [2, 40])
def test_unsupported_subtitle_language_abstains(seconds, media_runs, tmp_path):
    (tmp_path / "a.srt").write_text(f"00:00.000 --> 00:02.000\n{GERMAN_TEXTS[0]}")
    result = load_pipeline(str(media_runs["qmf"]))(write_media(tmp_path / "a.wav", make_tone(seconds)))
    assert result["score"] is None and result["reason"].startswith("a.srt is in German")


def test_german_model_transcribes_german_and_rejects_english(encoder, media_models, tmp_path):
    rows = (f"{GERMAN_TEXTS[index % 2]} {index},{index % 2 * 4 - 2}" for index in range(20))
    (tmp_path / "t.csv").write_text("\n".join(["text,label", *rows]), encoding="utf-8")
    assert train_model("tmrn", encoder, tmp_path / "t.csv", tmp_path / "run", max_steps=1)["languages"] == ["de"]
    path = write_media(tmp_path / "a.wav", make_speech(2))
    # The checkpoint records no transcriber, so --transcriber selects the test model.
    [german_row] = run_predict(tmp_path / "run", path, *GERMAN_TRANSCRIBER_FLAGS)
    [english_row] = run_predict(tmp_path / "run", path, "--transcriber", media_models["transcriber"])
    assert german_row["text"] == "good film"
    assert english_row["reason"] == "the speech is in English, and the model was trained on German"
    assert "cannot override" in run_expecting_error(
        "predict", tmp_path / "run", path, "--audio_encoder", "a/b", "--output", "-"
    )


def test_corpus_languages_require_minimum_fraction():
    english = ["I thought that this was a lovely film"]
    assert detect_corpus_languages(english * 14 + GERMAN_TEXTS * 3) == ["en", "de"]
    assert detect_corpus_languages(english * 40 + GERMAN_TEXTS) == ["en"]
    assert detect_corpus_languages(["这部电影真的很好看", "太难看了"]) == ["zh"]
    assert detect_corpus_languages(["", "ok"]) == []


@parametrize_representative_models
def test_empty_media_abstains_without_affecting_other_files(name, media_runs, tmp_path):
    black_frames = [np.zeros((48, 64, 3), np.uint8)] * 5
    write_media(tmp_path / "in/a.mkv", None, black_frames)
    write_media(tmp_path / "in/b.mp4", np.zeros(16_000), black_frames)
    write_media(tmp_path / "in/c.wav", make_tone(1))
    rows = run_predict(media_runs[name], tmp_path / "in")
    assert [row["reason"] for row in rows] == ["nothing to read: no words, no audio, no vision"] * 2 + [None]
    assert [row["prediction"] is None for row in rows] == [True, True, False]


def test_empty_utterances_do_not_prevent_aggregate_score(media_runs, tmp_path):
    pipeline = load_pipeline(str(media_runs["tmrn"]))
    path = write_media(tmp_path / "a.wav", np.concatenate([make_tone(4), np.zeros(41 * 16_000)]))
    without_speech = pipeline({"media": path, "text": ""})
    subtitles = "00:00.000 --> 00:02.000\ngood\n\n00:20.000 --> 00:30.000\n\N{THUMBS UP SIGN}"
    path.with_suffix(".srt").write_text(subtitles, encoding="utf-8")
    for result in (without_speech, pipeline(path)):
        first, *_, last = result["utterances"]
        assert last["reason"].startswith("nothing to read")
        assert result["score"] == pytest.approx(first["score"]) and "reason" not in result


@pytest.mark.parametrize("seconds", [4, 40])
@pytest.mark.parametrize(
    ("name", "content", "note", "expected_words"),
    [
        ("a.srt", "00:00.000 --> 00:02.000\nawful\n\n01:00.000 --> 01:02.000\nlate", "1 of 2 cues in a.srt", {"awful"}),
        ("a.srt", "1:00:00.000 --> 1:00:02.000\nlate", "so the speech was transcribed", {"good", "film"}),
        ("a.de.vtt", "00:00.000 --> 00:02.000\nschlecht", "a.de.vtt was not used", {"good", "film"}),
    ],
)
def test_unused_subtitles_add_note(seconds, name, content, note, expected_words, media_runs, tmp_path, capsys):
    (tmp_path / name).write_text(content)
    rows = run_predict(media_runs["tmrn"], write_media(tmp_path / "a.wav", make_speech(seconds)))
    assert set() < {word for row in rows for word in row["text"].split()} <= expected_words
    assert note in rows[0]["notes"] and capsys.readouterr().err.count(note) == 1
