"""Concurrent calls on one pipeline give the results of sequential calls."""

from concurrent.futures import ThreadPoolExecutor, wait
from copy import deepcopy

import numpy as np
import pytest
import torch
from factories import build_model
from media_factories import make_tone, write_media

from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.media.languages import infer_tokenizer_languages
from hf_msa.testing import make_varied_clips

LONG_TEXT = "the film was good but the ending was awful"
BLOCKED_TIMEOUT_SECONDS = 0.4


class Interleaver:
    """On its first call, runs `request` in a second thread, and waits until that finishes or appears blocked."""

    def __init__(self, request):
        self.request = request
        self.started = False
        self.overlapped = False

    def __call__(self, *_):
        if not self.started:
            self.started = True
            executor = ThreadPoolExecutor(1)
            self.future = executor.submit(self.request)
            executor.shutdown(wait=False)
            self.overlapped = bool(wait([self.future], BLOCKED_TIMEOUT_SECONDS).done)

    def get_result(self):
        return self.future.result(timeout=60)


def make_pipeline(name, encoder, **settings):
    model, processor = build_model(name, encoder, **settings)
    return MSAPipeline(model, processor=processor)


def interleave_before_encoding(pipeline, request, monkeypatch):
    """Runs `request` after the tokenizer's truncation is configured, and before the text is encoded."""
    tokenizer = pipeline.processor.tokenizer
    interleaver = Interleaver(request)
    configure = tokenizer.set_truncation_and_padding
    monkeypatch.setattr(tokenizer, "set_truncation_and_padding", lambda **options: interleaver(configure(**options)))
    return interleaver


def test_max_length_is_isolated_between_requests(encoder, monkeypatch):
    pipeline = make_pipeline("tmrn", encoder)
    expected = pipeline(LONG_TEXT), list(pipeline.stream([LONG_TEXT], max_length=4))
    second = interleave_before_encoding(pipeline, lambda: list(pipeline.stream([LONG_TEXT], max_length=4)), monkeypatch)
    assert (pipeline(LONG_TEXT), second.get_result()) == expected


def test_language_lookup_does_not_disable_truncation(encoder, monkeypatch):
    pipeline = make_pipeline("tmrn", encoder, max_tokens=4)
    tokenizer = pipeline.processor.tokenizer
    second = interleave_before_encoding(pipeline, lambda: infer_tokenizer_languages(tokenizer), monkeypatch)
    [result] = pipeline.stream([LONG_TEXT])
    assert result["truncated"] and second.get_result() == []


def test_hidden_states_are_isolated_between_requests(encoder):
    pipeline = make_pipeline("tmrn", encoder)
    expected = pipeline("good", output_hidden_states=True), pipeline("awful plot")
    second = Interleaver(lambda: pipeline("awful plot"))
    pipeline.model.head.register_forward_hook(second)
    assert (pipeline("good", output_hidden_states=True), second.get_result()) == expected


def test_embedding_edits_are_isolated_between_requests(encoder):
    pipeline = make_pipeline("mag-bert", encoder)
    clips = [{"text": "good", "audio_features": [[value] * 6]} for value in (1, 90)]
    expected = [pipeline(clip) for clip in clips]
    second = Interleaver(lambda: pipeline(clips[1]))
    pipeline.model.text_encoder.register_forward_pre_hook(second)
    assert [pipeline(clips[0]), second.get_result()] == expected


def test_extraction_model_calls_are_serialized(encoder, tmp_path):
    pytest.importorskip("av")
    pipeline = make_pipeline("tmrn", encoder, modalities="text")
    # The file is long enough that its transcript is aligned.
    clip = {"media": write_media(tmp_path / "a.wav", np.zeros(31 * 16_000)), "text": "good"}
    second = Interleaver(lambda: pipeline(clip))

    def interleave_alignment(samples, words, align_all):
        second()
        return np.array([[1.0, 2.0]])

    pipeline.extractor.aligner = interleave_alignment
    assert pipeline(clip) == second.get_result()
    assert second.started and not second.overlapped


def test_suspended_generators_do_not_block_or_affect_other_requests(encoder, tmp_path):
    pytest.importorskip("av")
    pipeline = make_pipeline("tmrn", encoder, modalities="text")
    clip = {"media": write_media(tmp_path / "a.wav", make_tone(1)), "text": LONG_TEXT}
    expected = pipeline(clip)
    generators = [pipeline.stream([LONG_TEXT] * 2, max_length=4), pipeline.extract_clips(clip)]
    assert all(next(generator) for generator in generators)
    second = Interleaver(lambda: pipeline(clip))
    second()
    assert second.get_result() == expected


def test_pipeline_supports_deepcopy_after_call(encoder):
    pipeline = make_pipeline("tmrn", encoder)
    assert pipeline("good") == deepcopy(pipeline)("good")


def test_direct_model_calls_do_not_share_hooks(encoder):
    model, processor = build_model("mag-bert", encoder)
    first, second = (processor.collate([clip]) for clip in make_varied_clips(aligned=True)[:3:2])
    expected = [model(**inputs, output_hidden_states=True) for inputs in (first, second)]
    outputs = []

    def interleave_second_call(*_):
        handle.remove()
        with ThreadPoolExecutor(1) as pool:
            outputs.append(pool.submit(model, **second, output_hidden_states=True).result())

    handle = model.text_encoder.encoder.register_forward_pre_hook(interleave_second_call)
    outputs.insert(0, model(**first, output_hidden_states=True))
    for actual, reference in zip(outputs, expected, strict=True):
        torch.testing.assert_close(dict(actual), dict(reference))
