"""End-to-end training and inference on raw media."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from datasets import load_dataset
from factories import (
    build_flags,
    load_pipeline,
    parametrize_representative_models,
    read_csv,
    run_expecting_error,
    train_model,
)
from media_factories import PORTRAIT_IMAGE, make_speech, make_tone, write_ctc_model, write_media
from transformers import AutoFeatureExtractor, WhisperModel

from hf_msa.cli import main
from hf_msa.common.verbosity import suppress_library_output
from hf_msa.data.loading import load_corpus
from hf_msa.data.options import SourceOptions
from hf_msa.encoders.audio import AudioEncoder
from hf_msa.extraction.extractor import Extractor

REMOTE_CODE_SCRIPT = """
import json, sys
sys.modules["hf_msa"] = sys.modules["av"] = sys.modules["cv2"] = None
from transformers import pipeline

classifier = pipeline("multimodal-sentiment", model=sys.argv[1], trust_remote_code=True)
outputs = [classifier("good")["score"]]
try:
    classifier(sys.argv[2])
except ValueError as error:
    outputs.append(str(error))
del sys.modules["av"], sys.modules["cv2"]
classifier(sys.argv[2])
print(json.dumps([*outputs, classifier({"media": sys.argv[2], "text": "the film was good"})["score"]]))
"""


def format_flags(values):
    return [f"--{name}={value}" for name, value in values.items()]


def get_last_clip_and_score(raw_label_csv, run_directory):
    return raw_label_csv.parent / "Raw/-v3/07.mp4", float(read_csv(run_directory / "predictions.csv")[-1]["prediction"])


@parametrize_representative_models
def test_media_file_score_matches_prepared_row(name, media_runs, raw_label_csv, tmp_path, capsys):
    path, expected = get_last_clip_and_score(raw_label_csv, media_runs[name])
    pipeline = load_pipeline(str(media_runs[name]))
    assert list(pipeline.processor.features) == ["audio", "vision"]
    assert pipeline.processor.extractor["word_rows"] == (name == "qmf")
    assert pipeline.processor.extractor["revisions"].keys() == {"tester/whisper", "tester/ctc", "tester/vit"}
    assert abs(pipeline("the film was good")["score"] - expected) > 1e-4

    copied_path = shutil.copy(path, tmp_path)
    (tmp_path / "07.txt").write_text("the film\nwas good\n")
    assert pipeline(["good", copied_path])[1]["score"] == pytest.approx(expected, abs=1e-5)
    main(["predict", str(media_runs[name]), str(tmp_path), str(raw_label_csv), "--output", str(tmp_path / "out/s.csv")])
    first, *_, last = read_csv(tmp_path / "out/s.csv")
    assert (first["id"], first["text"], float(first["start"])) == (copied_path, "the film was good", 0)
    assert [float(row["prediction"]) for row in (first, last)] == pytest.approx([expected] * 2, abs=1e-5)


def test_remote_code_requires_media_extra_only_for_media(media_runs, raw_label_csv, hub, tmp_path):
    path, expected = get_last_clip_and_score(raw_label_csv, media_runs["qmf"])
    main(["push", str(media_runs["qmf"]), "tester/from-media"])
    process = subprocess.run(
        [sys.executable, "-I", "-c", REMOTE_CODE_SCRIPT, "tester/from-media", path],
        env=os.environ | {"HF_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    # These substrings identify the warnings that transformers can emit for Whisper.
    assert "generation" not in process.stderr and "clean_up" not in process.stderr
    text_score, message, file_score = json.loads(process.stdout)
    assert text_score == pytest.approx(load_pipeline(str(media_runs["qmf"]))("good")["score"], abs=1e-5)
    assert 'pip install "av>=19"' in message and file_score == pytest.approx(expected, abs=1e-5)


def test_prepare_skips_corrupt_file_and_reuses_cache(raw_label_csv, media_models, tmp_path, capsys, monkeypatch):
    directory = shutil.copytree(raw_label_csv.parent, tmp_path / "source")
    corrupt_path = directory / "Raw/-v0/00.mp4"
    corrupt_path.write_bytes(b"not a video")
    message = run_expecting_error("prepare", directory, tmp_path / "first", *format_flags(media_models))
    assert "Raw/-v0/00.mp4: file is corrupt" in message and "Skipped Raw/-v0/00.mp4" in capsys.readouterr().out
    without_audio, without_video, complete = load_dataset(str(tmp_path / "first"))["train"]
    shapes = [
        np.shape(clip[f"{modality}_features"])
        for clip in (without_audio, without_video, complete)
        for modality in ("audio", "vision")
    ]
    assert shapes == [(0,), (2, 16), (14, 12), (0,), (16, 12), (3, 16)]

    extracted_paths = []
    original_method = Extractor.extract_clip

    def record_extraction(self, media, *args):
        extracted_paths.append(media.path)
        return original_method(self, media, *args)

    monkeypatch.setattr(Extractor, "extract_clip", record_extraction)
    write_media(corrupt_path, make_tone(1, 123))
    main(["prepare", str(directory), str(tmp_path / "second"), *format_flags(media_models)])
    assert extracted_paths == [corrupt_path] and len(load_dataset(str(tmp_path / "second"))["train"]) == 4


def test_prepare_reads_media_paths_and_time_ranges(media_runs, media_models, tmp_path):
    path = write_media(tmp_path / "talk.wav", np.concatenate([make_tone(2, 300), make_tone(2, 900)]))
    (tmp_path / "talk.srt").write_text("1\n0:00,0 --> 0:02,0\nawful\n\n2\n0:02,0 --> 0:04,0\ngood\n")
    (tmp_path / "clips.csv").write_text("Path;Start;End\ntalk.wav;0;1,5\ntalk.wav;0:02;\n")
    main(["prepare", str(tmp_path / "clips.csv"), str(tmp_path / "out"), *format_flags(media_models)])
    clips = load_dataset(str(tmp_path / "out"))["test"]
    assert [(clip["text"], len(clip["audio_features"])) for clip in clips] == [("awful", 15), ("good", 20)]
    assert "vision_features" not in clips.column_names
    pipeline = load_pipeline(str(media_runs["tmrn"]))
    assert pipeline({"media": path, "start": 2})["score"] == pytest.approx(pipeline(clips)[1]["score"], abs=1e-5)


@parametrize_representative_models
@pytest.mark.parametrize("transcript", ["none", "txt", "srt"])
def test_long_file_is_segmented_into_utterances(name, transcript, media_runs, tmp_path):
    path = write_media(tmp_path / "long.wav", np.concatenate([make_speech(4), np.zeros(40 * 16_000), make_speech(4)]))
    texts = {"txt": "the film was good. awful", "srt": "0:00 --> 0:04\nthe film was good.\n\n0:44 --> 0:48\nawful"}
    if transcript in texts:
        path.with_suffix(f".{transcript}").write_text(texts[transcript])
    result = load_pipeline(str(media_runs[name]))(path)
    rows = result["utterances"]
    assert all(row["end"] < 4.5 or row["start"] > 43.5 for row in rows)  # No utterance overlaps the silence.
    assert min(row["score"] for row in rows) - 1e-6 <= result["score"] <= max(row["score"] for row in rows) + 1e-6
    if transcript != "none":
        assert " ".join(row["text"] for row in rows) == texts["txt"]
    if transcript != "txt":  # A randomly initialized aligner gives arbitrary timestamps.
        assert rows[0]["start"] < 4 and rows[-1]["end"] > 44


def test_predict_continues_after_corrupt_file(media_runs, tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"")
    write_media(tmp_path / "b.mp4", None, [PORTRAIT_IMAGE] * 3)
    assert "a.mp4: file is corrupt" in run_expecting_error(
        "predict", media_runs["qmf"], tmp_path, "--output", tmp_path / "s.jsonl"
    )
    row = json.loads((tmp_path / "s.jsonl").read_text())
    assert (row["id"], row["text"]) == (str(tmp_path / "b.mp4"), "")


def test_precomputed_feature_checkpoint_rejects_raw_media(runs, raw_label_csv, tmp_path):
    for source in (raw_label_csv, raw_label_csv.parent / "Raw"):
        message = run_expecting_error("predict", runs["tmrn"], source, "--output", tmp_path / "s.csv")
        assert (
            "(synthetic, 6 dimensions)" in message and "Train on raw clips" in message and "--media ignore" in message
        )
    main(["predict", str(runs["tmrn"]), str(raw_label_csv), "--media", "ignore", "--output", str(tmp_path / "s.csv")])
    assert len(read_csv(tmp_path / "s.csv")) == 8


def test_text_only_training_extracts_no_features(encoder, raw_label_csv, tmp_path):
    assert train_model("tmrn", encoder, raw_label_csv, tmp_path, modalities="text", max_steps=1)["features"] == {}


def test_push_rejects_local_encoder_directory(encoder, raw_label_csv, media_models, hub, tmp_path):
    write_ctc_model(tmp_path / "audio-encoder")
    local_models = media_models | {"audio_encoder": tmp_path / "audio-encoder", "vision_encoder": "none"}
    results = train_model("tmrn", encoder, raw_label_csv, tmp_path / "run", max_steps=1, **local_models)
    assert results["features"]["audio"]["width"] == 16
    assert "use a Hub model" in run_expecting_error("push", tmp_path / "run", "tester/local-encoder")
    assert "use a Hub model" in run_expecting_error(
        "train", *build_flags("tmrn", encoder, raw_label_csv, tmp_path / "b", **local_models), "--push_to_hub"
    )


def test_whisper_audio_encoder_matches_reference_hidden_states(media_models):
    name = media_models["audio_encoder"]
    samples = make_tone(30) * np.linspace(0, 1, 480_000, dtype=np.float32)
    mels = AutoFeatureExtractor.from_pretrained(name)(samples, sampling_rate=16_000, return_tensors="pt")
    states = WhisperModel.from_pretrained(name).encoder(**mels, output_hidden_states=True).hidden_states[1][0]
    actual = AudioEncoder(name, 0.5, torch.device("cpu"))(samples, 300)
    torch.testing.assert_close(torch.from_numpy(actual), states.view(300, 5, -1).mean(1), atol=1e-5, rtol=1e-4)


def test_class_probabilities_are_duration_weighted_mean(encoder, raw_label_csv, media_models, tmp_path):
    train_model("lf-lstm", encoder, raw_label_csv, tmp_path / "run", task="classes", **media_models)
    path = write_media(tmp_path / "talk.wav", make_tone(40))
    cues = ("00:00:01,000 --> 00:00:04,000\nThe film was good.", "00:00:20,000 --> 00:00:29,000\nAwful.")
    path.with_suffix(".srt").write_text("\n\n".join(f"{number}\n{cue}" for number, cue in enumerate(cues, 1)))
    result = load_pipeline(tmp_path / "run")(path)
    short, long = (utterance["probabilities"]["2"] for utterance in result["utterances"])
    assert result["probabilities"]["2"] == pytest.approx((3 * short + 9 * long) / 12) and short != long
    main(["predict", str(tmp_path / "run"), str(path), "--output", str(tmp_path / "scores.csv")])
    assert [float(row["p_2"]) for row in read_csv(tmp_path / "scores.csv")] == pytest.approx([short, long])
    main(["explain", str(tmp_path / "run"), "--data", str(path), "--output", str(tmp_path / "page.html")])
    assert f"the probability of {result['label']}." in (tmp_path / "page.html").read_text()


def test_on_utterance_is_called_before_scoring(media_runs, tmp_path):
    path = write_media(tmp_path / "long.wav", np.concatenate([make_tone(4), np.zeros(40 * 16_000), make_tone(4)]))
    path.with_suffix(".srt").write_text("0:00 --> 0:04\nthe film was good.\n\n0:44 --> 0:48\nawful")
    pipeline = load_pipeline(str(media_runs["tmrn"]))
    events = []
    pipeline.on_utterance = events.append
    pipeline.on_batch = lambda _: events.append("scored")
    pipeline(path)
    assert events[:3] == [4, 48, "scored"]


def test_extraction_shows_progress_while_library_output_is_suppressed(raw_label_csv, media_models, capsys):
    with suppress_library_output():
        load_corpus(str(raw_label_csv), SourceOptions(dataset_name="uncached", **media_models))
    assert " clips/s" in capsys.readouterr().err
