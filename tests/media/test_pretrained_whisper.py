"""Synthetic recordings through a pretrained Whisper. Set HF_MSA_WHISPER to a directory with openai/whisper-base."""

import os
from pathlib import Path

import numpy as np
import pytest
from media_factories import load_speech, make_tone, mix_waveforms, write_media

WHISPER_DIRECTORY = os.environ.get("HF_MSA_WHISPER")
pytestmark = pytest.mark.skipif(not WHISPER_DIRECTORY, reason="needs HF_MSA_WHISPER")


@pytest.fixture
def pipeline(build_text_pipeline):
    return build_text_pipeline(str(Path(WHISPER_DIRECTORY).resolve()))


def assert_utterances(result, *expected):
    """Compares each utterance with a tuple of its speaker, its start in seconds, and a phrase that it contains."""
    assert len(result["utterances"]) == len(expected), result["utterances"]
    for utterance, (speaker, start, phrase) in zip(result["utterances"], expected, strict=True):
        assert utterance["speaker"] == speaker and utterance["start"] == pytest.approx(start, abs=0.35)
        assert phrase in (utterance.get("reason") or utterance["text"].lower())


def test_crosstalk_with_quiet_party_and_echo(pipeline, tmp_path):
    agent = mix_waveforms(12, (load_speech("price"), 0.5), (load_speech("praise"), 9))
    caller = mix_waveforms(12, (load_speech("complaint") / 4, 2), (load_speech("praise") / 20, 9.2))
    result = pipeline(write_media(tmp_path / "a.ogg", np.stack([agent, caller]), layout="stereo"))
    assert_utterances(
        result, ("channel_0", 0.5, "99"), ("channel_1", 2, "worst service"), ("channel_0", 9, "this film")
    )
    assert all(0.5 < utterance["transcript_confidence"] <= 1 for utterance in result["utterances"])


def test_music_is_no_language_and_repetition_is_no_loop(pipeline, tmp_path):
    music = np.concatenate([make_tone(0.5, root) + make_tone(0.5, 1.5 * root) for root in (220, 294, 330) * 20]) / 2
    waveform = mix_waveforms(40, (load_speech("complaint") / 20, 0.5), (music, 4), (load_speech("repetition"), 35))
    result = pipeline(write_media(tmp_path / "a.wav", waveform))
    first, *_, last = utterances = result["utterances"]
    assert "worst service" in first["text"] and "terrible film" in last["text"] and "reason" not in result
    assert 3 <= sum(utterance["text"].lower().count("no") for utterance in utterances) <= 6
    assert all(utterance["end"] < 4 or utterance["start"] > 34 for utterance in utterances), utterances


def test_only_code_switched_part_abstains(pipeline, tmp_path):
    waveform = mix_waveforms(12, (load_speech("price"), 0), (load_speech("german"), 6.5))
    result = pipeline(write_media(tmp_path / "a.wav", waveform))
    assert_utterances(result, (None, 0, "99"), (None, 6.5, "the speech is in German"))


@pytest.mark.parametrize(
    ("name", "text", "note", "is_used"),
    [
        ("a.srt", "THIS IS THE WORST SERVICE I'VE EVER HAD", None, True),
        ("a.srt", "What a lovely surprise, thank you all.", "so the speech was transcribed", False),
        ("a.txt", "What a lovely surprise, thank you all.", "so the speech was transcribed", False),
        ("a.en.srt", "What a lovely surprise, thank you all.", "was scored as a translation", True),
    ],
)
def test_transcript_is_compared_with_speech(name, text, note, is_used, pipeline, tmp_path):
    (tmp_path / name).write_text(text if name.endswith(".txt") else f"0:00 --> 0:02\n{text}")
    result = pipeline(write_media(tmp_path / "a.wav", load_speech("complaint")))
    assert_utterances(result, (None, 0, text.lower() if is_used else "worst service"))
    assert result.get("notes") == (note and [f"{name} does not match the speech, {'and ' * is_used}{note}"])
