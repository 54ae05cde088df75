"""VAD, channel separation and the packing of ASR windows, on synthetic speech."""

from itertools import pairwise
from types import SimpleNamespace

import av
import numpy as np
import pytest
from media_factories import load_speech, make_speech, make_tone, mix_waveforms, write_media
from scipy.signal import fftconvolve

from hf_msa.extraction.speech import DetectedSpeech
from hf_msa.media import vad
from hf_msa.media.channels import separate_streams
from hf_msa.media.decoding import MediaFile
from hf_msa.media.speech_windows import concatenate_samples, cut_segments, get_window_seconds, pack_windows
from hf_msa.media.vad import get_speech_ranges

AGENT = mix_waveforms(10, (load_speech("greeting"), 1))
CALLER = mix_waveforms(10, (load_speech("complaint"), 7))
INTERRUPTION = mix_waveforms(10, (load_speech("complaint"), 2))
AGENT_RANGE, CALLER_RANGE, INTERRUPTION_RANGE = (1, 4.8), (7, 9.4), (2, 4.4)
NOISE = np.random.default_rng(0).normal(size=160_000).astype(np.float32)
MUSIC = np.concatenate([sum(make_tone(0.5, root * ratio) for ratio in (1, 1.25, 1.5)) / 3 for root in (220, 294) * 4])


def add_reverberation(waveform):
    response = NOISE[:4000] * np.logspace(0, -3, 4000)
    return fftconvolve(waveform, response / np.linalg.norm(response))[: len(waveform)].astype(np.float32)


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        ([AGENT + CALLER], {None: [AGENT_RANGE, CALLER_RANGE]}),
        ([AGENT + CALLER / 20], {None: [AGENT_RANGE, CALLER_RANGE]}),
        ([CALLER / 100 + mix_waveforms(10, (NOISE[:800].clip(-1, 1), 6))], {None: [CALLER_RANGE]}),
        ([CALLER + mix_waveforms(10, (MUSIC, 1))], {None: [CALLER_RANGE]}),
        ([NOISE / 100, NOISE[::-1] / 100], {None: []}),
        ([AGENT, AGENT], {None: [AGENT_RANGE]}),
        ([AGENT, -AGENT], {None: [AGENT_RANGE]}),
        ([AGENT / 5, AGENT], {None: [AGENT_RANGE]}),
        ([AGENT, add_reverberation(AGENT)], {None: [AGENT_RANGE]}),
        ([AGENT + 0.6 * CALLER, 0.6 * AGENT + CALLER], {None: [AGENT_RANGE, CALLER_RANGE]}),
        (
            [AGENT + mix_waveforms(10, (MUSIC / 2, 1)), AGENT + mix_waveforms(10, (MUSIC / 2, 1.5))],
            {None: [AGENT_RANGE]},
        ),
        ([AGENT, CALLER / 20], {0: [AGENT_RANGE], 1: [CALLER_RANGE]}),
        ([AGENT, INTERRUPTION], {0: [AGENT_RANGE], 1: [INTERRUPTION_RANGE]}),
        ([AGENT + CALLER / 10, CALLER + np.roll(AGENT, 4000) / 10], {0: [AGENT_RANGE], 1: [CALLER_RANGE]}),
        ([AGENT, INTERRUPTION + add_reverberation(AGENT) / 20], {0: [AGENT_RANGE], 1: [INTERRUPTION_RANGE]}),
        ([AGENT, *[0 * AGENT] * 2, CALLER, *[0 * AGENT] * 2], {0: [AGENT_RANGE], 3: [CALLER_RANGE]}),
    ],
    ids=[
        *("mono", "quiet-party", "bump", "music", "hiss", "dual-mono", "opposite-phase", "unbalanced", "reverberant"),
        *("panned", "wide-music", "quiet-channel", "crosstalk", "echo", "echo-in-crosstalk", "fourth-channel"),
    ],
)
def test_each_sentence_is_detected_once_on_its_channel(channels, expected):
    streams = separate_streams([np.stack(channels)])
    actual = {stream.channel: get_speech_ranges(stream.probabilities) for stream in streams}
    assert actual.keys() == expected.keys()
    for channel, ranges in expected.items():
        np.testing.assert_allclose(actual[channel], ranges, atol=0.45)


def test_greeting_on_both_channels_does_not_merge_call():
    greeting = mix_waveforms(10, (load_speech("price"), 0.5), (load_speech("praise"), 7))
    left, right = separate_streams([np.stack([greeting, greeting * 1.1])[:, :159_744], np.stack([AGENT, CALLER])])
    np.testing.assert_allclose(get_speech_ranges(left.probabilities), [(0.5, 5.3), (7, 8.6), (11, 14.8)], atol=0.3)
    np.testing.assert_allclose(get_speech_ranges(right.probabilities), [(17, 19.4)], atol=0.3)


@pytest.mark.parametrize(
    ("probability", "level", "is_speech"), [(0.3, 0.5, True), (0.3, 0.02, False), (0.1, 0.5, False)]
)
def test_loud_sound_needs_lower_probability(probability, level, is_speech, monkeypatch):
    """Silero VAD gives about 0.3 to real shouting, which synthetic speech does not reproduce."""
    probabilities = np.r_[np.zeros(10), np.full(20, probability), np.zeros(20)]
    monkeypatch.setattr(vad, "_load_model", lambda: SimpleNamespace(audio_forward=lambda _: probabilities))
    ranges = get_speech_ranges(vad.compute_speech_probabilities(mix_waveforms(1.6, (NOISE[:15_000] * level, 0))))
    assert ranges == [(0.32, 0.96)] * is_speech


def test_track_of_hiss_does_not_hide_track_with_speech(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        streams = [container.add_stream("pcm_f32le", 16_000, layout="mono") for _ in range(2)]
        for stream, waveform in zip(streams, (NOISE / 50, AGENT), strict=True):
            frame = av.AudioFrame.from_ndarray(waveform[None], "flt", "mono")
            frame.sample_rate, frame.pts = 16_000, 0
            container.mux(stream.encode(frame))
    with MediaFile(tmp_path / "a.mkv") as media:
        np.testing.assert_allclose(media.read_audio(0, 10), AGENT, atol=1e-6)


def test_windows_hold_each_speech_sample_once():
    waveform = make_speech(100) * 4
    ranges = [(1, 2), (2.2, 50), (60, 99.9)]
    windows = pack_windows(cut_segments(waveform, 0, ranges))
    expected = np.concatenate([waveform[11_200:804_800], waveform[955_200:]]).clip(-1, 1)  # With 0.3 s of padding.
    np.testing.assert_array_equal(np.concatenate(list(map(concatenate_samples, windows))), expected)
    assert len(windows) == 4 and all(10 < get_window_seconds(window) <= 29 for window in windows)


def test_long_file_is_divided_in_pauses(tmp_path):
    starts = range(1, 270, 6)
    path = write_media(tmp_path / "a.wav", mix_waveforms(272, *((load_speech("greeting"), start) for start in starts)))
    with MediaFile(path) as media:
        speech = DetectedSpeech(media, 0, media.duration)
        windows = [window for section in speech.sections for _, window in speech.read_windows(section)]
    assert len(speech.sections) == 3 and all(first.stop == second.start for first, second in pairwise(speech.sections))
    ranges = [(segment.start, segment.end) for window in windows for segment in window]
    np.testing.assert_allclose(ranges, [(start, start + 3.8) for start in starts], atol=0.3)
