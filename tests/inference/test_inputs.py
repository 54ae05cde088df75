"""Input parsing, call options and serialization of the pipeline."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from datasets import Dataset, load_dataset
from factories import build_model, load_pipeline, parametrize_representative_models, train_model

from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.core.processor import MSAProcessor
from hf_msa.data.sample import make_sample
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.testing import TEST_SPLIT_SIZES, make_varied_clips

AUDIO_FEATURES = np.ones((1, 6))


def make_pipeline(name, encoder, **settings):
    model, processor = build_model(name, encoder, **settings)
    return MSAPipeline(model, processor=processor)


@pytest.fixture(scope="module")
def tmrn_pipeline(encoder):
    return make_pipeline("tmrn", encoder)


def get_scores(results):
    return [result["score"] for result in results]


@parametrize_representative_models
@pytest.mark.parametrize("text", ["", "   ", None, "\N{THUMBS UP SIGN}", "ꦄ!", "\N{ZERO WIDTH SPACE}"])
def test_empty_input_abstains(name, text, encoder):
    pipeline = make_pipeline(name, encoder)
    for clip in ({"text": text}, {"text": text, "audio_features": AUDIO_FEATURES * 0}):
        result = pipeline(clip)
        assert (result["score"], result["label"]) == (None, None) and result["reason"].startswith("nothing to read")
    for clip in ({"text": text, "audio_features": AUDIO_FEATURES}, f"{text} good"):
        assert pipeline(clip)["score"] is not None and "reason" not in pipeline(clip)


def test_unused_text_and_context_do_not_prevent_abstention(encoder):
    assert make_pipeline("tmrn", encoder, modalities="audio")("good")["reason"] == "nothing to read: no audio"
    assert make_pipeline("tmrn", encoder, context_utterances=1)({"text": "", "context": ["good"]})["score"] is None


def test_table_inputs_are_scored_by_row(tmrn_pipeline):
    frame = pd.DataFrame({"id": [1, 2, 3], "text": ["good", None, "awful"], "reason": "user-provided column"})
    frame = frame.assign(filename="abc", video="v1", content="x", median=3)
    expected = get_scores(tmrn_pipeline(["good", "", "awful"]))
    for table in (frame, frame["text"], Dataset.from_pandas(frame).data.table):
        assert get_scores(tmrn_pipeline(table)) == expected


@pytest.mark.parametrize("context", [0, 1])
def test_dataset_transform_and_column_selection_are_applied(encoder, context):
    pipeline = make_pipeline("tmrn", encoder, context_utterances=context)
    clips = make_sample(TEST_SPLIT_SIZES).splits["test"]
    transformed = clips.with_transform(lambda batch: {"text": ["awful" for _ in batch["text"]]})
    assert get_scores(pipeline(transformed)) == get_scores(pipeline(["awful"] * 11))
    assert get_scores(pipeline(clips.with_format(columns=["text"]))) == get_scores(pipeline(clips["text"][:]))


@pytest.mark.parametrize(
    ("clip", "suggested_key"),
    [
        ({"text": "good", "audio_feats": AUDIO_FEATURES}, "audio_features"),
        ({"text": "good", "audio_features": AUDIO_FEATURES, "visual_features": AUDIO_FEATURES}, "vision_features"),
        ({"text": "good", "covarep": AUDIO_FEATURES.tolist()}, "audio_features"),
        ({"Text": "good", "audio_features": AUDIO_FEATURES}, "text"),
        ({"transcript": "good", "audio_features": AUDIO_FEATURES}, "text"),
        ({"media": "a.mp4", "start_time": 3}, "start"),
    ],
)
def test_misspelled_clip_key_is_rejected(tmrn_pipeline, clip, suggested_key):
    with pytest.raises(InputError, match=suggested_key):
        tmrn_pipeline(clip)


def test_model_rejects_misspelled_input_name(tmrn_pipeline):
    with pytest.raises(InputError, match="did you mean 'audio_features'"):
        tmrn_pipeline.model(**tmrn_pipeline.processor("good"), audio_feats=torch.ones(1, 1, 6))


@pytest.mark.parametrize(
    "path", ["videos", "videos/", "videos/a", "vidoes/a.mp", "./talk", "talk.mp5", "a.csv", "/no/such"]
)
def test_path_like_string_is_not_scored_as_text(tmrn_pipeline, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos/a.mp4").touch()
    with pytest.raises(InputError, match=r"is a directory|no such file"):
        tmrn_pipeline(path)


@pytest.mark.parametrize(
    "text",
    [
        "I loved the file film.mp4",
        "good",
        "good/bad",
        "10/10",
        "imdb.com",
        ".",
        "and/or not",
        "Great.movie",
        "10/10.Amazing",
        "w/e.lol",
        "Node.js",
        "done w/",
        "yes\\no",
    ],
)
def test_sentence_is_not_parsed_as_path(tmrn_pipeline, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good").mkdir()
    (tmp_path / "a.mp4").touch()
    assert tmrn_pipeline(text) == tmrn_pipeline({"text": text})


def test_frame_level_model_rejects_word_aligned_features(encoder, tmp_path):
    rng = np.random.default_rng(0)
    clips = make_sample(TEST_SPLIT_SIZES).splits["train"].select_columns(["text", "label", "audio_features"])
    frames = clips.map(lambda _: {"audio_features": rng.normal(size=(rng.integers(9, 30), 6))})
    for name, rows in (("frames", frames), ("words", clips)):
        rows.to_json(tmp_path / f"{name}.jsonl")
        main(["prepare", str(tmp_path / f"{name}.jsonl"), str(tmp_path / name), "--feature_rows", name])
    train_model("tmrn", encoder, tmp_path / "frames", tmp_path / "run", max_steps=1)
    pipeline = load_pipeline(str(tmp_path / "run"))
    assert None not in get_scores(pipeline(frames))
    for words in (clips, load_dataset(str(tmp_path / "words"))["train"][0]):
        with pytest.raises(InputError, match="got word-aligned features"):
            pipeline(words)


def test_call_options_override_constructor_options(runs):
    options = {
        "model": str(runs["qmf"]),
        "trust_remote_code": True,
        "subsets": True,
        "truncation": True,
        "max_length": 3,
    }
    pipeline = transformers.pipeline("multimodal-sentiment", **options)
    with pytest.warns(Warning, match="truncated to 3 tokens"):
        result = pipeline("the film was good", padding=True)
    assert result["truncated"] and result["score"] == pytest.approx(pipeline("the film was")["score"])
    assert len(result["subsets"]) == 7 and "subsets" not in pipeline("good", subsets=False)
    with pytest.raises(ValueError, match="truncation=False"):
        pipeline("the film was good", truncation=False)
    with pytest.raises(ValueError, match="did you mean 'subsets'"):
        transformers.pipeline("multimodal-sentiment", **options, subset=True)


@pytest.mark.parametrize("name", ["tmrn", "qmf"])
def test_last_hidden_state_is_head_input(name, encoder):
    pipeline = make_pipeline(name, encoder)
    clip = make_varied_clips(aligned=True)[0]
    output = pipeline.model(**pipeline.processor(**clip), output_hidden_states=True)
    assert [state.ndim for state in output.hidden_states] == [3, 3, 3, 2]
    torch.testing.assert_close(pipeline.model.head(output.hidden_states[-1]), output.logits)
    assert pipeline(clip, output_hidden_states=True)["hidden_states"] == pytest.approx(
        output.hidden_states[-1][0].tolist(), abs=1e-5
    )


@parametrize_representative_models
def test_saved_and_pushed_pipelines_reload_and_repos_are_private(runs, name, hub, tmp_path):
    pipeline = transformers.pipeline("multimodal-sentiment", model=str(runs[name]), trust_remote_code=True)
    pipeline.save_pretrained(tmp_path)
    pipeline.push_to_hub(f"tester/pipeline-{name}")
    pipeline.processor.push_to_hub(f"tester/processor-{name}")
    assert all(hub.repos["models", f"tester/{component}-{name}"].private for component in ("pipeline", "processor"))
    clips = make_sample(TEST_SPLIT_SIZES).splits["test"]
    for source in (str(tmp_path), f"tester/pipeline-{name}"):
        reloaded = transformers.pipeline("multimodal-sentiment", model=source, trust_remote_code=True)
        assert reloaded(clips) == pipeline(clips)


def test_unfitted_processor_is_rejected(tmrn_pipeline):
    with pytest.raises(InputError, match="processor does not match the model"):
        MSAPipeline(tmrn_pipeline.model, processor=MSAProcessor(tmrn_pipeline.processor.tokenizer))


def test_missing_media_path_with_spaces_is_parsed_as_media(tmrn_pipeline):
    assert next(iter(tmrn_pipeline.to_clips(["My Videos/clip 1.mp4"]))) == {"media": "My Videos/clip 1.mp4"}
