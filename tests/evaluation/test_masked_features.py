"""Tests that `hf-msa evaluate --modalities` does not validate or extract masked features."""

import json

import numpy as np
import pytest
from factories import load_pipeline, parametrize_representative_models, run_expecting_error

from hf_msa.cli import main

INPUT_TEXTS = ["so the film was awful", "so the plot was wonderful"]
REGRESSION_LABELS = [-2.0, 2.0]


def write_table(directory, **columns):
    rows = [
        {"text": text, "label": label} | columns for text, label in zip(INPUT_TEXTS, REGRESSION_LABELS, strict=True)
    ]
    path = directory / "clips.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@parametrize_representative_models
@pytest.mark.parametrize(
    "columns", [{"audio_features": [[1.0, 2.0]]}, {"media": "clip.wav"}], ids=["feature_dim", "media"]
)
def test_masked_modalities_are_not_validated_or_extracted(name, columns, runs, tmp_path, capsys):
    (tmp_path / "clip.wav").write_bytes(b"not decodable")
    args = ["evaluate", str(runs[name]), "--data", str(write_table(tmp_path, **columns)), "--single_split", "test"]
    assert "features" in run_expecting_error(*args)
    main([*args, "--modalities", "text", "--json"])
    mae = json.loads(capsys.readouterr().out)["mae"]
    scores = np.array([result["score"] for result in load_pipeline(runs[name])(INPUT_TEXTS)])
    assert mae == pytest.approx(np.abs(scores - REGRESSION_LABELS).mean(), abs=1e-5)


def test_dataset_without_selected_modality_is_rejected(runs, tmp_path):
    message = run_expecting_error("evaluate", runs["tmrn"], "--data", write_table(tmp_path), "--modalities", "audio")
    assert "clips.jsonl has none of the model's input modalities: audio" in message
