"""Batching and result formatting of the pipeline."""

import pytest
import torch
import transformers
from datasets import Dataset
from factories import build_model, parametrize_representative_models

from hf_msa.common.errors import InputError
from hf_msa.core.processor import TruncationWarning
from hf_msa.core.serialization import save_checkpoint
from hf_msa.data.sample import make_sample
from hf_msa.inference import batching
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.testing import TEST_SPLIT_SIZES, make_varied_clips


def make_pipeline(name, encoder, **settings):
    model, processor = build_model(name, encoder, **settings)
    return MSAPipeline(model, processor=processor)


def get_scores(results):
    return [result["score"] for result in results]


@parametrize_representative_models
def test_list_and_generator_results_preserve_input_order(name, encoder, monkeypatch):
    monkeypatch.setattr(batching, "MAX_WINDOW_CLIPS", 5)
    pipeline = make_pipeline(name, encoder)
    clips = make_varied_clips(pipeline.model.word_level) * 2
    expected = [pipeline.model(**pipeline.processor(**clip)).logits.item() for clip in clips]
    assert get_scores(pipeline(clips, batch_size=2)) == pytest.approx(expected, abs=1e-5)
    assert get_scores(pipeline(clip for clip in clips)) == pytest.approx(expected, abs=1e-5)
    assert pipeline(clips[2])["score"] == pytest.approx(expected[2], abs=1e-5)
    assert pipeline([]) == []


@parametrize_representative_models
def test_dataset_scores_match_row_scores(name, encoder):
    pipeline = make_pipeline(name, encoder)
    clips = make_sample(TEST_SPLIT_SIZES).splits["train"].shuffle(0)
    expected = get_scores(pipeline(clips.to_list()))
    for dataset in (clips, clips.flatten_indices(), clips.to_iterable_dataset(), Dataset.from_list(clips.to_list())):
        assert get_scores(pipeline(dataset)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_remote_code_pipeline_prepacks_weights_per_call(encoder, tmp_path):
    save_checkpoint(*build_model("tmrn", encoder, hidden_size=128), tmp_path)
    pipeline = transformers.pipeline("multimodal-sentiment", model=str(tmp_path), trust_remote_code=True, device="cpu")
    clips = make_varied_clips(False) * 2
    for _ in range(2):
        pipeline.model.head[0].weight.data.neg_()
        expected = pipeline.model(**pipeline.processor.collate(clips)).logits[:, 0].tolist()
        with torch.profiler.profile() as profile:
            assert get_scores(pipeline(clips, batch_size=1)) == pytest.approx(expected, rel=1e-3, abs=1e-3)
        assert "mkldnn::_linear_pointwise" in {event.key for event in profile.key_averages()}


def test_batches_are_bucketed_by_length(encoder):
    pipeline = make_pipeline("tmrn", encoder)
    masks = []
    pipeline.model.register_forward_pre_hook(
        lambda _, __, inputs: masks.append(inputs["attention_mask"]), with_kwargs=True
    )
    pipeline(["good", "good " * 40] * 4)
    assert len(masks) == 2 and all(mask.all() for mask in masks)


@pytest.mark.parametrize(
    ("label_range", "output", "score", "label"),
    [([-3, 3], -0.5, -0.5, "negative"), ([-3, 3], 0, 0, "positive"), ([1, 5], -1.5, 2, "negative")],
)
def test_polarity_threshold_is_scale_midpoint(encoder, label_range, output, score, label):
    pipeline = make_pipeline("tmrn", encoder)
    pipeline.model.config.label_range = label_range
    pipeline.model.head[-1].load_state_dict({"weight": torch.zeros(1, 16), "bias": torch.tensor([output])})
    assert pipeline("good") == {"label": label, "score": score, "truncated": False}


def test_truncated_clips_are_flagged(encoder):
    with pytest.warns(TruncationWarning, match="1 of 2"):
        results = make_pipeline("tmrn", encoder, max_tokens=4)(["good", "the film was good"])
    assert [result["truncated"] for result in results] == [False, True]


@pytest.mark.parametrize(
    ("clip", "message"),
    [("clip.mp4", "cannot extract from raw media"), ({"words": "a"}, "got .'words'"), (3, "got int")],
)
def test_invalid_clip_is_rejected(encoder, clip, message):
    with pytest.raises(InputError, match=message):
        make_pipeline("tmrn", encoder)([clip])
