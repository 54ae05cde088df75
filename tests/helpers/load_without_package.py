"""Script that loads checkpoints as remote code in a process that cannot import hf_msa.

Usage: load_without_package.py CLIPS_JSON CHECKPOINT [CHECKPOINT ...]

A checkpoint with an audio encoder scores the WAV files of the clips in media_clips.json instead. One that
is listed in the environment variable PIPELINE_ONLY_CHECKPOINTS is loaded only once, as a pipeline.

Prints a JSON object that maps each checkpoint to one list of scores per loading method.
"""

import json
import os
import re
import sys
import wave
from contextlib import redirect_stdout
from pathlib import Path

sys.modules["hf_msa"] = None  # Importing hf_msa now raises ModuleNotFoundError.

import numpy as np  # noqa: E402
from huggingface_hub import ModelCard  # noqa: E402
from transformers import AutoModel, AutoModelForSequenceClassification, AutoProcessor, pipeline  # noqa: E402


def read_waveform(path):
    with wave.open(path) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15


scores = {}
for checkpoint in sys.argv[2:]:
    scorer = pipeline("multimodal-sentiment", model=checkpoint, trust_remote_code=True)
    is_pipeline_only = checkpoint in os.environ.get("PIPELINE_ONLY_CHECKPOINTS", "").splitlines()
    processor = (
        scorer.processor if is_pipeline_only else AutoProcessor.from_pretrained(checkpoint, trust_remote_code=True)
    )
    if getattr(processor, "raw_modalities", None):  # The processors of earlier releases lack this attribute.
        clips = json.loads(Path("media_clips.json").read_text())
        columns = {"audio": [read_waveform(clip["media"]) for clip in clips], "sampling_rate": 16_000}
    else:
        clips = json.loads(Path(sys.argv[1]).read_text())
        columns = {name: [clip[name] for clip in clips] for name in ("audio_features", "vision_features")}
    inputs = processor(text=[clip["text"] for clip in clips], **columns, return_tensors="pt")
    scores[checkpoint] = [[result["score"] for result in scorer(clips)]]
    for auto_class in () if is_pipeline_only else (AutoModel, AutoModelForSequenceClassification):
        model = auto_class.from_pretrained(checkpoint, trust_remote_code=True)
        scores[checkpoint].append(model(**inputs).logits[:, 0].tolist())
    if not Path(checkpoint).is_dir():
        model.push_to_hub(f"{checkpoint}-copy")
        for repo_id in (checkpoint, f"{checkpoint}-copy"):
            snippet = re.search(r"```python\n(.*?)```", ModelCard.load(repo_id).text, re.DOTALL)[1]
            namespace = {}
            with redirect_stdout(sys.stderr):
                exec(snippet, namespace)
            assert namespace["checkpoint"] == repo_id
            scores[checkpoint].append([result["score"] for result in namespace["scorer"](clips)])
print(json.dumps(scores))
