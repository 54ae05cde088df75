"""Media extraction on a GPU. Run with `make test-gpu`."""

import numpy as np
import pytest
import torch
from factories import parametrize_representative_models

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.evaluation.attribution import explain_media
from hf_msa.inference.pipeline import MSAPipeline

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU: make test-gpu")


@parametrize_representative_models
def test_gpu_features_and_score_match_cpu(name, media_runs, raw_label_csv):
    path = raw_label_csv.parent / "Raw/-v3/07.mp4"
    outputs = {}
    media = {"media": path, "text": "the film was good"}
    for device in ("cpu", "cuda"):
        model, processor = load_checkpoint(str(media_runs[name]))
        pipeline = MSAPipeline(model, processor=processor, device=device)
        outputs[device] = next(pipeline.extract_clips(media)), pipeline(media)["score"]
        assert explain_media(pipeline, path).recording.timeline  # Omitting `text` runs ASR.
    for column in ("audio_features", "vision_features"):
        assert outputs["cpu"][0][column].any()
        np.testing.assert_allclose(outputs["cuda"][0][column], outputs["cpu"][0][column], atol=5e-3)
    assert outputs["cuda"][1] == pytest.approx(outputs["cpu"][1], abs=0.02)
