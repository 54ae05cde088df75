"""The baseline of benchmarks/recordings.py: faster-whisper followed by a text classifier, without hf_msa.

python benchmarks/faster_whisper_baseline.py CONVERTED_WHISPER CLASSIFIER OUTPUT.jsonl FILE... [--per_channel]

It uses int8, VAD, batches of 8, greedy decoding, word timestamps, all cores, and a known language.
"""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from faster_whisper import BatchedInferencePipeline, WhisperModel
from transformers import pipeline


def _decode_channels(path: Path, per_channel: bool) -> np.ndarray:
    """Replaces `faster_whisper.decode_audio`, which does not support PyAV 19."""
    fifo = av.AudioFifo()
    with av.open(path) as container:
        for frame in container.decode(audio=0):
            frame.pts = None
            fifo.write(frame)
    resampler = av.AudioResampler("fltp", "stereo" if per_channel else "mono", 16_000)
    frames = resampler.resample(fifo.read()) + resampler.resample(None)
    return np.concatenate([frame.to_ndarray() for frame in frames], 1)


def _transcribe_sentences(transcriber: BatchedInferencePipeline, samples: np.ndarray) -> Iterator[dict]:
    segments, _ = transcriber.transcribe(samples, language="en", batch_size=8, beam_size=1, word_timestamps=True)
    words = [word for segment in segments for word in segment.words]
    start_index = 0
    for end_index, word in enumerate(words, 1):
        if word.word.endswith((".", "?", "!")) or end_index == len(words):
            text = "".join(word.word for word in words[start_index:end_index]).strip()
            yield {"start": words[start_index].start, "end": word.end, "text": text}
            start_index = end_index


def main() -> None:
    """Writes one JSON line per sentence, with the columns of `hf-msa predict`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("whisper")
    parser.add_argument("classifier")
    parser.add_argument("output", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--per_channel", action="store_true")
    args = parser.parse_args()
    model = WhisperModel(args.whisper, device="cpu", compute_type="int8", cpu_threads=os.process_cpu_count())
    transcriber = BatchedInferencePipeline(model)
    rows = [
        {"id": str(path), "speaker": f"channel_{channel}" if args.per_channel else None} | sentence
        for path in args.files
        for channel, samples in enumerate(_decode_channels(path, args.per_channel))
        for sentence in _transcribe_sentences(transcriber, samples)
    ]
    classifier = pipeline("text-classification", model=args.classifier, device="cpu")
    rows.sort(key=lambda row: len(row["text"]))
    predictions = classifier([row["text"] for row in rows], batch_size=32, truncation=True)
    with args.output.open("w", encoding="utf-8") as file:
        for row, prediction in zip(rows, predictions, strict=True):
            print(json.dumps(row | {"polarity": prediction["label"].lower()}), file=file)


if __name__ == "__main__":
    main()
