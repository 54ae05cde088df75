"""Tests `hf-msa evaluate --modalities` and `--missing_rates`."""

import json

import numpy as np
import pytest
from factories import load_pipeline, parametrize_representative_models, run_expecting_error

from hf_msa.cli import main
from hf_msa.data.sample import make_sample

TEST_CLIPS = make_sample().splits["test"].to_list()


def run_evaluate(checkpoint, capsys, *flags):
    capsys.readouterr()
    main(["evaluate", str(checkpoint), "--data", "sample", "--json", *map(str, flags)])
    return json.loads(capsys.readouterr().out)


@parametrize_representative_models
def test_masked_modality_matches_absent_modality(name, runs, capsys):
    clips_without_vision = [{"text": clip["text"], "audio_features": clip["audio_features"]} for clip in TEST_CLIPS]
    results = load_pipeline(runs[name])(clips_without_vision)
    expected = np.mean([abs(result["score"] - clip["label"]) for result, clip in zip(results, TEST_CLIPS, strict=True)])
    assert run_evaluate(runs[name], capsys, "--modalities", "text", "audio")["mae"] == pytest.approx(expected)
    mae_without_text = run_evaluate(runs[name], capsys, "--modalities", "audio,vision")["mae"]
    assert mae_without_text > run_evaluate(runs[name], capsys)["mae"]
    message = run_expecting_error("evaluate", runs[name], "--data", "sample", "--modalities", "smell")
    assert "includes smell" in message


@parametrize_representative_models
def test_mae_increases_from_baseline_with_missing_rate(name, runs, capsys, tmp_path):
    results = run_evaluate(runs[name], capsys, "--missing_rates", 1, 0, 0.5, "--output", tmp_path / "curve.png")
    unmasked, half_masked, fully_masked = (results["missing_rates"][rate]["mae"] for rate in ("0", "0.5", "1"))
    assert unmasked == pytest.approx(results["mae"]) and unmasked < half_masked < fully_masked
    assert results["area"]["mae"] == pytest.approx((unmasked + 2 * half_masked + fully_masked) / 4)
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
