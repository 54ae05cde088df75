"""Speakers, transcripts and batching in the results of recordings. The tiny Whisper model always says "good film"."""

import json

import numpy as np
import pytest
from factories import load_pipeline, read_csv, run_expecting_error
from media_factories import load_speech, make_speech, mix_waveforms, write_media

from hf_msa.cli import main
from hf_msa.common.errors import InputError, MediaError
from hf_msa.media.asr import Transcriber
from hf_msa.media.transcript_matching import compute_ngram_overlap

LEFT = mix_waveforms(12, (load_speech("greeting"), 1))
RIGHT = mix_waveforms(12, (load_speech("complaint"), 8))


def write_call(path):
    return write_media(path, np.stack([LEFT, RIGHT]), layout="stereo")


def get_columns(result, *keys):
    return [tuple(utterance[key] for key in keys) for utterance in result["utterances"]]


def test_speaker_has_mean_score_talk_time_and_timeline(build_text_pipeline, tmp_path):
    (tmp_path / "a.vtt").write_text(
        "WEBVTT\n\n00:00.000 --> 00:01.000\n<v Ann>Good.\n\n00:02.000 --> 00:04.000\n<v Bo>The film.\n\n"
        "00:05.000 --> 00:08.000\n<v Ann>Awful."
    )
    pipeline = build_text_pipeline()
    result = pipeline(write_call(tmp_path / "a.wav"))
    good, film, awful = (pipeline(text)["score"] for text in ("Good.", "The film.", "Awful."))
    ann, bo = result["speakers"]["Ann"], result["speakers"]["Bo"]
    assert (ann["seconds"], ann["utterance_count"], bo["seconds"]) == (4, 2, 2)
    assert [ann["score"], bo["score"]] == pytest.approx([(good + 3 * awful) / 4, film], abs=1e-6)
    assert [(item["start"], item["end"]) for item in ann["timeline"]] == [(0, 1), (5, 8)]
    assert get_columns(result, "transcript_confidence") == [(None,)] * 3


@pytest.mark.parametrize("transcript", [None, "0:01 --> 0:05\nGood.\n\n0:08 --> 0:11\nAwful."])
def test_speaker_is_rttm_name_or_else_channel(transcript, build_text_pipeline, tmp_path):
    path = write_call(tmp_path / "a.wav")
    if transcript:
        path.with_suffix(".srt").write_text(transcript)
    assert list(build_text_pipeline()(path)["speakers"]) == ["channel_0", "channel_1"]
    path.with_suffix(".rttm").write_text(
        "SPEAKER a 1 0.9 4 <NA> <NA> agent <NA> <NA>\nSPEAKER a 1 7.9 3 <NA> <NA> caller <NA> <NA>"
    )
    assert get_columns(build_text_pipeline()(path), "speaker") == [("agent",), ("caller",)]


def test_overlapping_cues_get_their_own_channels(build_text_pipeline, tmp_path):
    channels = [mix_waveforms(5, (load_speech(name), start)) for name, start in (("praise", 0.5), ("complaint", 0.6))]
    (tmp_path / "a.srt").write_text("00:00,500 --> 00:02,300\ngood\n\n00:00,600 --> 00:03,100\nawful")
    result = build_text_pipeline()(write_media(tmp_path / "a.wav", np.stack(channels), layout="stereo"))
    assert get_columns(result, "speaker", "text") == [("channel_0", "good"), ("channel_1", "awful")]


def test_transcript_in_other_language_falls_back_to_asr(build_text_pipeline, tmp_path):
    (tmp_path / "a.srt").write_text("0:01 --> 0:04\nDer Film war wirklich sehr schlecht und viel zu lang")
    result = build_text_pipeline()(write_media(tmp_path / "a.wav", LEFT))
    assert get_columns(result, "text") == [("good film",)] and result["notes"][0].startswith("a.srt is in German")


@pytest.mark.parametrize(("clip", "batch_size"), [({"start": "1"}, None), ({}, -1)])
def test_invalid_argument_is_rejected(clip, batch_size, build_text_pipeline):
    with pytest.raises(InputError, match=r"(start|batch_size) must be"):
        build_text_pipeline()(clip | {"media": "a.wav"}, batch_size=batch_size)


def test_mono_asr_has_no_speakers_and_loads_no_aligner(build_text_pipeline, tmp_path):
    pipeline = build_text_pipeline.__wrapped__()
    result = pipeline(write_media(tmp_path / "a.wav", LEFT))
    assert result["speakers"] == {}
    assert get_columns(result, "text", "speaker", "transcript_confidence") == [("good film", None, 1)]
    (tmp_path / "a.srt").write_text("0:00 --> 0:12\nGood. Awful.")
    assert get_columns(pipeline(tmp_path / "a.wav"), "text") == [("Good.",), ("Awful.",)]
    assert "aligner" not in vars(pipeline.extractor)


def test_time_range_and_short_file_with_text_are_one_clip(build_text_pipeline, tmp_path):
    path = write_call(tmp_path / "a.wav")
    clips = [{"start": 0}, {"start": 7, "end": 11}, {"text": "Good. Awful."}]
    results = build_text_pipeline()([clip | {"media": path} for clip in clips])
    assert [get_columns(result, "start", "end", "text", "speaker") for result in results] == [
        [(0, 12, "good film good film", None)],
        [(7, 11, "good film", "channel_1")],
        [(0, 12, "Good. Awful.", None)],
    ]


def test_meeting_export_without_end_times(build_text_pipeline, tmp_path):
    (tmp_path / "a.txt").write_text("Ann Lee\n0 minutes 1 seconds\nGood.\nBo Kim\n0 minutes 8 seconds\nAwful.\n")
    result = build_text_pipeline()(write_media(tmp_path / "a.wav", LEFT + RIGHT))
    assert get_columns(result, "speaker", "text", "start") == [("Ann Lee", "Good.", 1), ("Bo Kim", "Awful.", 8)]
    np.testing.assert_allclose(get_columns(result, "end"), [[4.8], [10.4]], atol=0.2)


def test_untimed_transcript_keeps_speakers_and_numbers(build_text_pipeline, tmp_path):
    (tmp_path / "a.txt").write_text("Host: My order is 4471 9920 for $1,249.99. Good.\nGuest: Awful, 0/10.")
    result = build_text_pipeline()(write_media(tmp_path / "a.wav", make_speech(6)))
    assert get_columns(result, "speaker", "text") == [
        ("Host", "My order is 4471 9920 for $1,249.99."),
        ("Host", "Good."),
        ("Guest", "Awful, 0/10."),
    ]


def test_unreadable_transcript_falls_back_to_asr(build_text_pipeline, tmp_path):
    (tmp_path / "a.srt").write_bytes("0:00 --> 0:04\nIt doesn\u2019t work".encode("cp1252"))
    result = build_text_pipeline()(write_media(tmp_path / "a.wav", LEFT))
    assert get_columns(result, "text") == [("good film",)] and result["notes"][0].startswith("a.srt was not used")


def test_transcript_is_scored_without_asr_model(build_text_pipeline, tmp_path):
    (tmp_path / "a.srt").write_text("0:01 --> 0:04\nThe film was awful.\n\n0:04 --> 0:05\nIt is [ __ ]")
    result = build_text_pipeline("tester/missing")(write_media(tmp_path / "a.wav", LEFT))
    assert result["score"] is not None and result["notes"][0].startswith("a.srt was not compared with the speech")


@pytest.mark.parametrize(("cue", "expected_text"), [("good [ __ ]", "good film"), ("a good [ __ ]", None)])
def test_masked_word_is_recovered_or_abstains(cue, expected_text, build_text_pipeline, tmp_path):
    (tmp_path / "a.srt").write_text(f"0:01 --> 0:05\n{cue}")
    result = build_text_pipeline()(write_media(tmp_path / "a.wav", LEFT))
    if expected_text:
        assert get_columns(result, "text") == [(expected_text,)] and "masks words" in result["notes"][0]
    else:
        assert result["score"] is None and "masks a word" in result["reason"]


def test_failed_decode_is_not_scored(build_text_pipeline, tmp_path):
    result = build_text_pipeline("tester/whisper-looping")(write_media(tmp_path / "a.wav", LEFT))
    assert (result["score"], result["reason"]) == (None, "the speech could not be transcribed")


@pytest.mark.parametrize(
    ("reference", "is_match"),
    [
        ("THE HEATER LEAKS AND YOUR TECHNICIAN WAS RUDE", True),
        ("um, the heater, it leaks, and uh your technician, he was rude to me 2 times", True),
        ("What a lovely surprise, and thank you all for the flowers.", False),
    ],
)
def test_ngram_overlap_tolerates_asr_errors(reference, is_match):
    assert (compute_ngram_overlap("The heater leaks and your tick mission was rude.", reference) >= 0.25) == is_match


@pytest.mark.parametrize(("batch_size", "expected_size"), [(None, 6), (2, 2), (1, 1)])
def test_asr_batches_span_files_and_follow_batch_size(batch_size, expected_size, build_text_pipeline, monkeypatch):
    pipeline = build_text_pipeline()
    monkeypatch.setattr(pipeline.extractor.transcriber, "worker_count", 1)
    transcribe_batch = Transcriber._transcribe_batch
    sizes = []
    monkeypatch.setattr(
        Transcriber, "_transcribe_batch", lambda *args: sizes.append(len(args[1])) or transcribe_batch(*args)
    )
    call = {"array": np.stack([LEFT[16_000:48_000], RIGHT[128_000:160_000]]), "sampling_rate": 16_000}
    results = pipeline([call] * 6, batch_size=batch_size)
    assert [sorted(result["speakers"]) for result in results] == [["channel_0", "channel_1"]] * 6
    assert max(sizes) == expected_size and sum(sizes) == 12


def test_unreadable_file_is_returned_as_error(build_text_pipeline, tmp_path):
    path = write_media(tmp_path / "a.wav", LEFT)
    first, corrupt, missing, last = build_text_pipeline().score_recordings([path, b"x" * 99, tmp_path / "b.wav", path])
    assert first == last and isinstance(corrupt, MediaError) and str(corrupt).startswith("media: file is corrupt")
    assert missing.cause == "no such file"


def test_files_in_separate_arguments_share_asr_batch(media_runs, tmp_path, monkeypatch):
    paths = [str(write_media(tmp_path / f"{name}.wav", make_speech(1))) for name in "abc"]
    transcribe = Transcriber.__call__
    sizes = []
    monkeypatch.setattr(Transcriber, "__call__", lambda *args: sizes.append(len(args[1])) or transcribe(*args))
    main(["predict", str(media_runs["tmrn"]), *paths, "--output", str(tmp_path / "scores.csv")])
    assert sizes == [3] and [row["source"] for row in read_csv(tmp_path / "scores.csv")] == paths


def test_predict_per_speaker_has_row_for_each_speaker(media_runs, tmp_path):
    write_call(tmp_path / "in/a.wav")
    write_media(tmp_path / "in/b.wav", LEFT)
    command = ["predict", str(media_runs["tmrn"]), str(tmp_path / "in"), "--output"]
    main([*command, str(tmp_path / "utterances.csv")])
    main([*command, str(tmp_path / "speakers.csv"), "--per_speaker"])
    utterances, speakers = (read_csv(tmp_path / name) for name in ("utterances.csv", "speakers.csv"))
    assert [row["speaker"] for row in speakers] == ["channel_0", "channel_1", ""]
    assert [float(row["seconds"]) for row in speakers[:2]] == pytest.approx([3.8, 2.4], abs=0.2)
    for utterance, speaker in zip(utterances, speakers, strict=True):
        assert utterance["prediction"] == speaker["prediction"] and utterance["transcript_confidence"] == "1.0"
        assert [item["start"] for item in json.loads(speaker["timeline"])] == [float(utterance["start"])]
    message = run_expecting_error("predict", media_runs["tmrn"], "sample", "--per_speaker", "--output", "-")
    assert "--per_speaker requires media files" in message


def test_utterance_features_equal_those_of_its_time_range(media_runs, tmp_path):
    pipeline = load_pipeline(media_runs["tmrn"])
    interruption = mix_waveforms(12, (load_speech("complaint"), 2))
    path = write_media(tmp_path / "a.wav", np.stack([LEFT, interruption]), layout="stereo")
    _, clip = pipeline.extract_clips(path)
    [expected] = pipeline.extract_clips({"media": path, "start": clip["start"], "end": clip["end"]})
    assert clip["speaker"] == "channel_1"
    np.testing.assert_allclose(clip["audio_features"], expected["audio_features"], atol=1e-5)
