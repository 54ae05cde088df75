"""In-memory media, and validation of requests from untrusted clients."""

import json
import subprocess
import sys
from base64 import b64encode
from pathlib import Path

import numpy as np
import pytest
from datasets import Audio, Dataset, Video
from factories import load_pipeline, read_csv, run_expecting_error
from media_factories import make_tone, write_media
from scipy.io import wavfile

from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.inference import request_validation

SAMPLE_TEXT = "the film was good"


@pytest.fixture(scope="module")
def pipeline(media_runs):
    return load_pipeline(media_runs["tmrn"])


def test_in_memory_media_scores_match_file(pipeline, raw_label_csv, tmp_path):
    video = raw_label_csv.parent / "Raw/-v3/07.mp4"
    audio_path = write_media(tmp_path / "tone.wav", make_tone(1.5))
    video_score, audio_score = (pipeline({"media": path, "text": SAMPLE_TEXT})["score"] for path in (video, audio_path))
    assert abs(video_score - audio_score) > 1e-4 and abs(audio_score - pipeline(SAMPLE_TEXT)["score"]) > 1e-4
    assert pipeline({"media": video.read_bytes(), "text": SAMPLE_TEXT})["score"] == video_score
    assert pipeline(video.read_bytes())["score"] == pipeline(video)["score"]

    pcm_samples = wavfile.read(audio_path)[1]
    for array in (pcm_samples, pcm_samples.tolist(), pcm_samples / 2**15):
        waveform = {"array": array, "sampling_rate": 16_000}
        for clip in ({"media": waveform}, {"audio": waveform}, waveform):
            assert pipeline(clip | {"text": SAMPLE_TEXT})["score"] == pytest.approx(audio_score, abs=1e-5)
    stereo = tmp_path / "stereo.wav"
    channels = np.stack([pcm_samples, pcm_samples // 3], 1)
    wavfile.write(stereo, 16_000, channels)
    for array in (channels, channels.T):
        actual = pipeline({"array": array, "sampling_rate": 16_000, "text": SAMPLE_TEXT})["score"]
        assert actual == pytest.approx(pipeline({"media": stereo, "text": SAMPLE_TEXT})["score"], abs=1e-5)
    for name, feature, path, expected in (
        ("audio", Audio(), audio_path, audio_score),
        ("video", Video(), video, video_score),
    ):
        cells = [{"bytes": path.read_bytes(), "path": None}, {"bytes": None, "path": str(path)}]
        rows = Dataset.from_dict({"text": [SAMPLE_TEXT] * 2, name: cells}).cast_column(name, feature)
        assert [result["score"] for result in pipeline(rows)] == [expected] * 2


@pytest.mark.parametrize(
    ("media", "message"),
    [
        (np.zeros(100), "a waveform as"),
        ({"array": [0.1] * 100}, "sampling_rate must be between"),
        ({"array": [np.nan] * 100, "sampling_rate": 8000}, "finite"),
        ({"array": ["a"], "sampling_rate": 8000}, "numeric array"),
        (b"not media", "^media: [^/]*$"),
    ],
)
def test_invalid_in_memory_media_is_rejected(media, message, pipeline):
    with pytest.raises(InputError, match=message):
        pipeline({"media": media})


def test_per_file_flag_aggregates_utterances(pipeline, media_runs, tmp_path):
    path = write_media(tmp_path / "talk.wav", make_tone(40))
    path.with_suffix(".srt").write_text(
        "1\n00:00:01,000 --> 00:00:04,000\nGood.\n\n2\n00:00:30,000 --> 00:00:39,000\nBad.\n"
    )
    tables = []
    for extra_args in ([], ["--per_file"]):
        main(["predict", str(media_runs["tmrn"]), str(path), "--output", str(tmp_path / "scores.csv"), *extra_args])
        tables.append(read_csv(tmp_path / "scores.csv"))
    (first, second), [file_row] = tables
    assert float(file_row["prediction"]) == pytest.approx(
        (float(first["prediction"]) + 3 * float(second["prediction"])) / 4
    )
    assert file_row["text"] == "Good. Bad."
    assert "is a dataset" in run_expecting_error("predict", media_runs["tmrn"], "sample", "--per_file", "--output", "-")


def test_endpoint_handler_runs_without_package(pipeline, media_runs, raw_label_csv, tmp_path):
    video = raw_label_csv.parent / "Raw/-v3/07.mp4"
    audio = np.ones((3, 12)).tolist()
    playlist = f"ffconcat version 1.0\nfile '{video}'\n".encode()
    valid_requests = [
        ({"inputs": SAMPLE_TEXT}, SAMPLE_TEXT),
        ({"inputs": "good \ud83d"}, "good"),
        ({"inputs": str(video)}, {"text": str(video)}),
        ({"inputs": {"text": SAMPLE_TEXT, "audio_features": audio}}, {"text": SAMPLE_TEXT, "audio_features": audio}),
        (
            {"inputs": {"text": SAMPLE_TEXT, "media": b64encode(video.read_bytes()).decode()}},
            {"text": SAMPLE_TEXT, "media": video},
        ),
    ]
    invalid_requests = [
        ({"text": SAMPLE_TEXT}, "a request must be"),
        ({"inputs": {"audio_features": [[10**400] * 12]}}, "must be numeric"),
        ({"inputs": 3}, "a clip must be"),
        ({"inputs": {"txet": SAMPLE_TEXT}}, "did you mean 'text'"),
        ({"inputs": {"text": 3}}, "must be a string"),
        ({"inputs": {"audio_features": str(video)}}, "list of numbers"),
        ({"inputs": {"audio_features": [[1, 2]]}}, "12 dimensions"),
        ({"inputs": {"media": str(video)}}, "Paths and URLs are not read"),
        ({"inputs": {"media": f"file://{video}"}}, "Paths and URLs are not read"),
        ({"inputs": {"media": {"bytes": None, "path": str(video)}}}, "Paths and URLs are not read"),
        ({"inputs": {"video": {"bytes": None, "path": str(video)}}}, "unknown clip key"),
        ({"inputs": {"media": b64encode(playlist).decode()}}, "media: "),
        ({"inputs": SAMPLE_TEXT, "parameters": {"transcriber": "tester/whisper"}}, "unknown parameter"),
        ({"inputs": [SAMPLE_TEXT] * 257}, "256 clips"),
        ({"inputs": "a " * 100_001}, "200,000 characters"),
    ]
    requests = [request for request, _ in invalid_requests + valid_requests] + [
        {"inputs": [SAMPLE_TEXT, "awful"], "parameters": {"max_length": 4}}
    ]
    (tmp_path / "requests.json").write_text(json.dumps(requests))
    script = Path(__file__).parents[1] / "helpers/endpoint.py"
    process = subprocess.run(
        [sys.executable, "-I", "-B", script, media_runs["tmrn"], "requests.json"], cwd=tmp_path, capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()
    *responses, batch_response = json.loads(process.stdout)
    for (_, message), response in zip(invalid_requests, responses, strict=False):
        assert message in response["error"]
    for (_, clip), response in zip(valid_requests, responses[len(invalid_requests) :], strict=True):
        assert response["score"] == pytest.approx(pipeline(clip)["score"], abs=1e-5)
    assert [result["truncated"] for result in batch_response] == [True, False]
    assert "py3langid" in (media_runs["tmrn"] / "requirements.txt").read_text()


def test_oversized_request_is_rejected_before_inference(pipeline, tmp_path, monkeypatch):
    long_audio = write_media(tmp_path / "long.flac", np.zeros(301 * 8000), rate=8000).read_bytes()
    monkeypatch.setattr(pipeline.model, "forward", lambda **_: pytest.fail("model.forward was called"))
    for inputs, limit in (
        ([SAMPLE_TEXT, long_audio, long_audio], "600 seconds"),
        (bytes(request_validation.REQUEST_LIMITS["bytes of media"] + 1), "bytes of media"),
        ({"audio_features": [[0.0] * 10_000] * 1001}, "numbers"),
    ):
        with pytest.raises(InputError, match=f"too large.*{limit}"):
            pipeline.answer({"inputs": inputs})
