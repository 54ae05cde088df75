"""Tests `hf-msa explain`, and the confidence intervals and subset metrics of `hf-msa evaluate`."""

import json
import re

import numpy as np
import pytest
from factories import load_pipeline, parametrize_representative_models, run_expecting_error

from hf_msa.cli import main
from hf_msa.data.sample import make_sample
from hf_msa.evaluation.attribution import explain_clip
from hf_msa.reporting.explanation import Explanation
from hf_msa.reporting.html import render_page

TEST_CLIPS = make_sample().splits["test"].to_list()
POSITIVE_CLIP = next(
    clip
    for clip in TEST_CLIPS
    if clip["text"].endswith("excellent") and clip["audio_features"] and clip["vision_features"]
)


@parametrize_representative_models
def test_attributions_match_ablations_and_rank_sentiment_word_first(runs, name):
    pipeline = load_pipeline(str(runs[name]))
    explanation = explain_clip(pipeline, POSITIVE_CLIP)
    assert [word for word, _ in explanation.words] == POSITIVE_CLIP["text"].split()
    assert max(explanation.words, key=lambda pair: pair[1])[0] == "excellent"

    ablated_clip = POSITIVE_CLIP | {"text": POSITIVE_CLIP["text"].rpartition(" ")[0]}
    if name == "qmf":  # QMF uses word-aligned features, so the last word's frames are removed too.
        ablated_clip |= {key: POSITIVE_CLIP[key][:-1] for key in ("audio_features", "vision_features")}
    assert explanation.words[-1][1] == pytest.approx(explanation.score - pipeline(ablated_clip)["score"], abs=1e-5)

    clip_without_audio = POSITIVE_CLIP | {"audio_features": None}
    assert explain_clip(pipeline, clip_without_audio).modalities["audio"] is None
    assert explanation.modalities["audio"] == pytest.approx(explanation.score - pipeline(clip_without_audio)["score"])
    assert explanation.modalities["text"] > 0


def test_attention_is_averaged_over_subword_tokens(runs):
    pipeline = load_pipeline(str(runs["tmrn"]))
    clip = {"text": "zany, good", "audio_features": np.random.default_rng(0).normal(100, 20, (7, 6))}
    output = pipeline.model(**pipeline.processor(**clip), output_attentions=True)
    # The rows correspond to the tokens `[CLS] z a n y , good [SEP]`.
    weights = output.attentions["tcca.0.branches.audio.attention"][0, 0]
    explanation = explain_clip(pipeline, clip)
    assert explanation.attention == {
        "audio": [("zany,", pytest.approx(weights[1:6].mean(0).tolist())), ("good", pytest.approx(weights[6].tolist()))]
    }
    assert explanation.modalities["audio"] == pytest.approx(explanation.score - pipeline("zany, good")["score"])


@parametrize_representative_models
def test_explain_page_is_self_contained_and_escapes_input(runs, name, tmp_path):
    page = tmp_path / "page.html"
    clip_id = POSITIVE_CLIP["id"].replace("$_$", "_")
    main(["explain", str(runs[name]), "--data", "sample", "--id", clip_id, "--output", str(page)])
    assert {"tmrn": "Attention on the face", "qmf": "Phrases"}.get(name, "Words") in page.read_text()
    assert f"its label is {POSITIVE_CLIP['label']:+.2f}" in page.read_text()

    main(["explain", str(runs[name]), "--text", "<script>good</script> {{1+1}}", "--output", str(page)])
    assert "&lt;script&gt;good" in page.read_text() and "{{1+1}}" in page.read_text()
    assert not re.search(r"<script|src=|href=|url\(", page.read_text())

    message = run_expecting_error("explain", runs[name], "--data", "sample", "--id", "none", "--output", page)
    assert "pass --id in single quotes, such as" in message
    assert "--id" in run_expecting_error("explain", runs[name], "--data", "sample", "--output", page)


def test_evaluate_reports_confidence_intervals_and_subset_metrics(runs, capsys):
    main(["evaluate", str(runs["qmf"]), "--data", "sample", "--json"])
    results = json.loads(capsys.readouterr().out)
    assert results["intervals"]["mae"][0] < results["mae"] < results["intervals"]["mae"][1]
    pipeline = load_pipeline(str(runs["qmf"]))
    subset_scores = pipeline.model.subset_scores(**pipeline.processor.collate(TEST_CLIPS))
    for subset, scores in subset_scores.items():
        expected = np.abs(scores.detach().numpy() - [clip["label"] for clip in TEST_CLIPS]).mean()
        assert results["subsets"][subset]["mae"] == pytest.approx(expected, abs=1e-5)
    main(["evaluate", str(runs["qmf"]), "--data", "sample"])
    assert re.search(r"95% interval.*audio\+vision", capsys.readouterr().out, re.DOTALL)


@parametrize_representative_models
def test_explain_page_shows_abstention_reason(runs, name, tmp_path):
    main(["explain", str(runs[name]), "--text", "\N{THUMBS UP SIGN}", "--output", str(tmp_path / "page.html")])
    assert re.search("No score.*no word that the tokenizer knows", (tmp_path / "page.html").read_text(), re.DOTALL)


@pytest.mark.parametrize("label_range", [(-3, 3), (0, 1)])
def test_render_page_omits_sign_of_negative_zero(label_range):
    score = -0.001
    explanation = Explanation(
        "TMRN", label_range, score, label=score, words=[("a", score)], subsets={"text": score, "audio": score}
    )
    page = render_page("title", explanation)
    assert "<b>0.00</b>" in page and "-0.00" not in page
