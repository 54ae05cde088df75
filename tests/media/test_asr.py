"""The ASR stage, with tiny Whisper models whose output is fixed."""

import numpy as np
import pytest
from media_factories import make_speech, write_whisper
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import WhisperFeatureExtractor

from hf_msa.common.errors import InputError
from hf_msa.media.asr import FAILED_DECODE_REASON, Transcriber, is_failed_decode
from hf_msa.media.speech_windows import SpeechSegment, cut_segments, get_window_seconds
from hf_msa.media.whisper_runtime import Hypothesis
from hf_msa.media.words import Word, join_words, merge_tokens, restore_timestamps


def build_window(seconds):
    return list(cut_segments(make_speech(seconds), 0, [(0, seconds)]))


def test_log_mel_features_match_transformers(media_models):
    samples = make_speech(3)
    expected = WhisperFeatureExtractor()(samples, sampling_rate=16_000, return_tensors="np").input_features[0]
    runtime = Transcriber(media_models["transcriber"], []).runtime
    np.testing.assert_allclose(runtime.compute_log_mel(samples, 10), expected[:, :1000], atol=1e-3)


@pytest.mark.parametrize("options", [{"words": ["good"] * 36}, {"words": ["good"] * 444}, {"logit_scale": 0.02}])
def test_failed_decode_has_reason_and_no_text(options, tmp_path):
    write_whisper(tmp_path, **options)
    [words] = Transcriber(str(tmp_path), ["en"])([build_window(9)])
    assert {(word.text, word.reason) for word in words} == {("", FAILED_DECODE_REASON)}
    assert (words[0].start, words[-1].end) == (0, 9)


def test_segment_without_words_is_decoded_again(media_models):
    window = list(cut_segments(make_speech(20), 0, [(1, 3), (7, 9), (13, 15), (18, 20)]))
    [words] = Transcriber(media_models["transcriber"], ["en"])([window])
    assert all(any(segment.start <= word.start < segment.end for word in words) for segment in window)


def test_window_over_token_limit_is_decoded_in_parts(media_models, monkeypatch):
    """Simulates a script that needs 25 tokens per second, as Hindi does."""
    transcriber = Transcriber("tester/whisper-german", ["de"])

    def decode_at_fixed_rate(states, durations, language, max_new_tokens, **_):
        token_ids = np.arange(min(round(25 * durations[0]), max_new_tokens))
        token_ids = [token_id.bit_count() % 2 for token_id in token_ids.tolist()]  # Thue-Morse: it has no loop.
        return [Hypothesis(token_ids, [0.9] * len(token_ids), (np.arange(len(token_ids) + 1) / 25).tolist(), 0)]

    monkeypatch.setattr(transcriber.runtime, "decode", decode_at_fixed_rate)
    window = build_window(28)
    [words] = transcriber([window])
    assert len(words) == pytest.approx(25 * get_window_seconds(window), abs=2) and not any(w.reason for w in words)


@pytest.mark.parametrize(
    ("token_ids", "durations", "expected"),
    [
        ([1, 2] * 5 + [3], [0.2] * 11, False),
        ([3] + [1, 2] * 9, [0.2] * 19, True),
        ([1, 2, 3, 4, 5] * 2, [0.2] * 6 + [0] * 4, True),
        ([], [], True),
    ],
    ids=["spoken-repetition", "loop", "unaligned-words", "empty"],
)
def test_failed_decode_detection(token_ids, durations, expected):
    words = [Word(" a", 1, 1 + duration) for duration in durations]
    assert is_failed_decode(Hypothesis(token_ids, [0.9] * len(token_ids), [], 0), words) == expected


def test_byte_tokens_are_merged_into_words():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    text = " Café $1,249.99. 很好。"
    token_ids = tokenizer.encode(text).ids
    words = merge_tokens(Hypothesis(token_ids, [0.5] * len(token_ids), range(len(token_ids) + 1), 0), tokenizer)
    assert [word.text.strip() for word in words if word.text.strip()] == ["Café", "$1,249.99.", "很", "好。"]
    assert join_words(words) == text.strip()


def test_word_times_are_restored_across_removed_silence():
    window = [SpeechSegment(10.3, 11.7, np.zeros(32_000), 10), SpeechSegment(50.3, 51.7, np.zeros(32_000), 50)]
    words = [Word("a", 0, 1), Word("b", 1, 1.6), Word("c", 1.6, 2.8), Word("d", 2.8, 4)]
    expected = [(10.3, 11), (11, 11.7), (50.3, 50.8), (50.8, 51.7)]
    np.testing.assert_allclose([word[1:3] for word in restore_timestamps(words, window)], expected)


def test_changed_local_model_is_converted_again(tmp_path):
    for word in ("good", "film"):
        write_whisper(tmp_path, words=[word])
        assert join_words(Transcriber(str(tmp_path), ["en"])([build_window(2)])[0]) == word


def test_unwritable_cache_error_names_variable(media_models, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "file"))
    with pytest.raises(InputError, match="set HF_ASSETS_CACHE to a writable directory"):
        Transcriber(media_models["transcriber"], ["en"])


def test_loop_is_reported_although_whisper_detects_no_speech(media_models, monkeypatch):
    transcriber = Transcriber(media_models["transcriber"], ["en"])
    monkeypatch.setattr(transcriber.runtime, "decode", lambda *_: [Hypothesis([0] * 20, [0.9] * 20, range(21), 0.8)])
    assert [word.reason for word in transcriber([build_window(2)])[0]] == [FAILED_DECODE_REASON]


def test_unsuitable_transcriber_is_rejected(media_models):
    with pytest.raises(InputError, match="not a Whisper model: its model_type is 'wav2vec2'"):
        Transcriber(media_models["aligner"], ["en"])
    with pytest.raises(InputError, match="does not support the training language 'fr'"):
        Transcriber(media_models["transcriber"], ["fr"])
