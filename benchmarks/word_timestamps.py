"""Benchmark of word timestamp error relative to the CMU SDK, on raw clips named VIDEO_CLIP.mp4.

python benchmarks/word_timestamps.py cmumosi/ OpinionLevelSentiment.csv clips/0h-zjBukYpk_*.mp4

The table gives the offset of each clip in its video. The SDK's intervals include the preceding pause and start earlier.
"""

import argparse
import csv
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import torch

from hf_msa.common.verbosity import suppress_library_output
from hf_msa.data.options import DEFAULT_LABEL_SELECTION, DEFAULT_OPTIONS
from hf_msa.data.parsing import parse_clip_id
from hf_msa.data.readers.sdk import select_sequences
from hf_msa.data.readers.word_timestamps import has_shifted_timestamps, read_word_timestamps
from hf_msa.extraction.extractor import Extractor
from hf_msa.extraction.model_loading import pin_revisions
from hf_msa.extraction.speech import DetectedSpeech
from hf_msa.media.config import ExtractorSettings
from hf_msa.media.decoding import MediaFile


def _normalize_word(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))


def _compute_timestamp_errors(reference_words: list[str], reference_spans: np.ndarray, predicted_words: list) -> list:
    """Returns the absolute start and end errors, in seconds, of each word that occurs in both transcripts."""
    matcher = SequenceMatcher(
        None,
        [_normalize_word(word) for word in reference_words],
        [_normalize_word(word.text) for word in predicted_words],
    )
    return [
        np.abs(reference_spans[reference_index + offset] - predicted_words[predicted_index + offset][1:3])
        for reference_index, predicted_index, word_count in matcher.get_matching_blocks()
        for offset in range(word_count)
    ]


def main() -> None:
    """Prints the median timestamp error for the SDK transcript and for the ASR transcript."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sdk", type=Path, help="a directory with the words and labels as .csd files")
    parser.add_argument("cuts", type=Path, help="a CSV file with the columns start, end, video id and clip number")
    parser.add_argument("clips", type=Path, nargs="+")
    args = parser.parse_args()
    sequences = select_sequences(sorted(args.sdk.glob("*.csd")), DEFAULT_OPTIONS, DEFAULT_LABEL_SELECTION)
    extractor = Extractor(pin_revisions(ExtractorSettings()), torch.device("cpu"))
    is_shifted = has_shifted_timestamps(sequences["words"])
    clip_offsets = {(row[2], row[3]): float(row[0]) for row in csv.reader(args.cuts.read_text().splitlines())}
    errors_by_transcript = {"SDK transcript": [], "ASR transcript": []}
    for path in args.clips:
        video_id, clip_number = parse_clip_id(path.stem)
        start, end = sequences["labels"].read_video(video_id).spans[int(clip_number) - 1]
        track = read_word_timestamps(sequences["words"], video_id, is_shifted)
        midpoints = track.spans.mean(1)
        in_clip = (start <= midpoints) & (midpoints < end)
        reference_words = track.values[in_clip].tolist()
        reference_spans = track.spans[in_clip] - clip_offsets[video_id, clip_number]
        with MediaFile(path) as media:
            aligned_words = extractor.align_words(media, reference_words, 0, media.duration)
            speech = DetectedSpeech(media, 0, media.duration)
            windows = [window for section in speech.sections for _, window in speech.read_windows(section)]
        asr_words = [word for words in extractor.transcriber(windows) for word in words]
        for errors, words in zip(errors_by_transcript.values(), (aligned_words, asr_words), strict=True):
            errors.extend(_compute_timestamp_errors(reference_words, reference_spans, words))
    for name, errors in errors_by_transcript.items():
        start_error, end_error = np.median(errors, 0)
        print(f"{name}: median start error {start_error:.3f} s, end error {end_error:.3f} s, over {len(errors)} words")


if __name__ == "__main__":
    with suppress_library_output():
        main()
