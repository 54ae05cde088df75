"""Prediction rows for media files: one per utterance, per speaker or per file."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from tqdm.auto import tqdm

from hf_msa.common.errors import MediaError
from hf_msa.data.readers.media_cache import get_input_files
from hf_msa.evaluation.journal import Journal
from hf_msa.evaluation.prediction import build_row
from hf_msa.inference.aggregation import group_by_speaker, summarize_speech
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.tasks import Result

logger = logging.getLogger(__name__)

RowUnit = Literal["utterance", "speaker", "file"]


def score_media(
    pipeline: MSAPipeline,
    sources: Sequence[tuple[str, Path]],
    error_messages: list[str],
    row_unit: RowUnit,
    journal: Journal,
) -> Iterator[dict[str, Any]]:
    """Runs inference on media files, and continues after files that cannot be decoded.

    Args:
        pipeline: A pipeline that supports media input.
        sources: Each video or audio file, after the input argument that selected it.
        error_messages: A list to which the error of each unreadable file is appended.
        row_unit: What one row summarizes.
        journal: Provides the results of unchanged files that an interrupted run finished, and stores new results.

    Yields:
        The prediction rows, in the order of `sources`.
    """
    files = [path for _, path in sources]
    keys = [_get_file_state(path, pipeline.extractor.languages) for path in files]
    pending_files = [path for path, key in zip(files, keys, strict=True) if not journal.count_records(key)]
    if len(pending_files) < len(files):
        logger.info(f"Resuming: {len(files) - len(pending_files)} of {len(files)} files are already scored")
    new_results = pipeline.score_recordings(pending_files)
    progress_bar = tqdm(sources, unit="file")
    pipeline.on_utterance = lambda seconds: progress_bar.set_postfix_str(f"{seconds:.0f} s", refresh=False)
    try:
        for (source, path), key in zip(progress_bar, keys, strict=True):
            result = next(journal.read_records(key), None)
            if result is None:
                result = next(new_results)
                if isinstance(result, MediaError):
                    error_messages.append(str(result))
                    logger.warning(str(result))
                    continue
                journal.write_record(key, result)
            notes = result.get("notes", [])
            reasons = (utterance.get("reason") for utterance in result["utterances"])
            for message in filter(None, dict.fromkeys([*notes, *reasons])):
                logger.warning(f"{path}: {message}")
            for row in _select_results(pipeline, result, row_unit):
                yield build_row(row, pipeline.model.task) | {
                    "id": str(path),
                    "notes": "; ".join(notes) or None,
                    "source": source,
                }
    finally:
        pipeline.on_utterance = None


def _get_file_state(path: Path, languages: Sequence[str]) -> list[tuple]:
    """Returns the path, size and modification times of a media file and of its sidecar files."""
    state: list[tuple] = [(str(path),)]
    for file in get_input_files(path, languages):
        with suppress(OSError):  # Extraction reports a file that has been deleted.
            stat = file.stat()
            state.append((str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return state


def _select_results(pipeline: MSAPipeline, result: Result, row_unit: RowUnit) -> list[Result]:
    utterances = result["utterances"]
    if row_unit == "utterance":
        return utterances
    if row_unit == "file":
        return [result | _merge_transcripts(utterances)]
    return [
        pipeline.aggregate_utterances(group)
        | summarize_speech(group)
        | _merge_transcripts(group)
        | {"speaker": speaker}
        for speaker, group in group_by_speaker(utterances).items()
    ]


def _merge_transcripts(utterances: list[Result]) -> Result:
    confidences = [
        utterance["transcript_confidence"]
        for utterance in utterances
        for _ in utterance["text"].split()
        if utterance["transcript_confidence"] is not None
    ]
    return {
        "start": utterances[0]["start"],
        "end": max(utterance["end"] for utterance in utterances),
        "text": " ".join(utterance["text"] for utterance in utterances if utterance["text"]),
        "transcript_confidence": round(fmean(confidences), 3) if confidences else None,
    }
