"""Benchmark of speech encoders: ridge probe correlation for each layer, and throughput.

python benchmarks/audio_encoders.py RAVDESS/label.csv openai/whisper-tiny openai/whisper-base --every 3

The directory of the table must contain Raw/. The probe uses mean-pooled hidden states and is cross-validated with
folds grouped by video. The test split is excluded. Requires scikit-learn.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hf_msa.common.verbosity import suppress_library_output
from hf_msa.data.readers.media_paths import find_media_sources
from hf_msa.data.readers.table import build_clip_records
from hf_msa.data.tables.table import read_table
from hf_msa.encoders.audio import AudioEncoder
from hf_msa.media.config import SAMPLE_RATE
from hf_msa.media.decoding import MediaFile

MAX_CLIP_SECONDS = 20


def _encode_waveforms(encoder_name: str, waveforms: list[np.ndarray]) -> tuple[list[np.ndarray], float]:
    """Returns the (clips, hidden_size) mean-pooled states of each layer, and the speed relative to real time."""
    encoder = AudioEncoder(encoder_name, 1, torch.device("cpu"))
    pooled_states = defaultdict(list)

    def record_pooled_state(layer, _, outputs) -> None:
        pooled_states[layer].append(outputs[0].squeeze(0).mean(0))

    for layer in (encoder.model if encoder.is_whisper else encoder.model.encoder).layers:
        layer.register_forward_hook(record_pooled_state)
    start = time.perf_counter()
    for waveform in waveforms:
        encoder(waveform, 1)
    speed = sum(map(len, waveforms)) / SAMPLE_RATE / (time.perf_counter() - start)
    return [np.stack(states) for states in pooled_states.values()], speed


def main() -> None:
    """Prints a Markdown table with one row per encoder."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("encoders", nargs="+")
    parser.add_argument("--every", type=int, default=1, help="subsample the clips with this stride")
    args = parser.parse_args()

    table = read_table(args.table)
    records = zip(build_clip_records(table), find_media_sources(table), strict=True)
    records = [(clip, source) for clip, source in records if clip.split != "test"][:: args.every]
    labels = [clip.label for clip, _ in records]
    video_ids = [clip.video_id for clip, _ in records]
    waveforms = []
    for _, source in records:
        with MediaFile(source.path) as media:
            waveforms.append(media.read_audio(0, min(media.duration, MAX_CLIP_SECONDS)))

    print(f"{len(records)} clips\n")
    print("| Encoder | Correlation per layer | Throughput with all layers (x real time) |\n|---|---|---|")
    for encoder_name in args.encoders:
        layer_features, speed = _encode_waveforms(encoder_name, waveforms)
        probe = make_pipeline(StandardScaler(), RidgeCV(np.logspace(1, 4, 7)))
        correlations = []
        for features in layer_features:
            predictions = cross_val_predict(probe, features, labels, groups=video_ids, cv=GroupKFold())
            correlations.append(f"{np.corrcoef(predictions, labels)[0, 1]:.2f}")
        print(f"| `{encoder_name}` | {' '.join(correlations)} | {speed:.0f}x |")


if __name__ == "__main__":
    with suppress_library_output():
        main()
