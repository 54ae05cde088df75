"""Runs the stages from files to clips in batches: decoding and VAD, ASR, then segmentation and features."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from hf_msa.common.errors import MediaError
from hf_msa.common.memory import release_free_memory
from hf_msa.extraction.extractor import Extractor
from hf_msa.extraction.recording import MediaRequest, Recording
from hf_msa.extraction.speech import ChannelWindow
from hf_msa.media.decoding import probe_duration
from hf_msa.media.speech_windows import get_window_seconds
from hf_msa.media.words import Word

# These limits of a batch bound the memory, and the work that an interruption loses.
MAX_BATCH_FILES = 32
MAX_BATCH_MEDIA_SECONDS = 1000
MAX_BATCH_SPEECH_SECONDS = 700


class ExtractionEvent(NamedTuple):
    """A clip, or the end of a file. Events are in request order.

    Attributes:
        clip: The next clip, or None if the file has no more clips.
        error: At the end of a file, why it is unreadable. Its earlier clips are then incomplete.
    """

    clip: dict[str, Any] | None
    error: MediaError | None = None


class _Section(NamedTuple):
    recording: Recording
    windows: list[ChannelWindow]
    is_last: bool


def extract_batches(
    extractor: Extractor, requests: Iterable[MediaRequest], batch_size: int | None = None
) -> Iterator[Iterator[ExtractionEvent]]:
    """Extracts the clips of many files. The clips of a file do not depend on the other files.

    Args:
        extractor: The extraction models.
        requests: The files, which are consumed lazily.
        batch_size: The maximum number of files that are open together, and of windows in a decoder batch.

    Yields:
        The events of each ASR batch. Features are extracted lazily, so exhaust each iterator before the next one.

    Raises:
        InputError: If a model cannot be loaded, or in-memory media is invalid.
    """
    for request_batch in _batch_requests(requests, min(batch_size or MAX_BATCH_FILES, MAX_BATCH_FILES)):
        with ExitStack() as stack:
            recordings = [stack.enter_context(Recording(request, extractor)) for request in request_batch]
            _open_recordings(recordings, extractor.worker_count)
            for sections in _batch_sections(recordings):
                yield _transcribe_sections(extractor, sections, batch_size)


def _batch_requests(requests: Iterable[MediaRequest], max_count: int) -> Iterator[list[MediaRequest]]:
    batch = []
    seconds = 0.0
    for request in requests:
        batch.append(request)
        if request.end is not None:
            seconds += request.end - (request.start or 0)
        elif isinstance(request.media, str | PathLike):
            seconds += probe_duration(Path(request.media))
        if len(batch) == max_count or seconds >= MAX_BATCH_MEDIA_SECONDS:
            yield batch
            batch, seconds = [], 0
    if batch:
        yield batch


def _open_recordings(recordings: Sequence[Recording], worker_count: int) -> None:
    cancel_event = Event()
    with ThreadPoolExecutor(worker_count) as executor:
        try:
            list(executor.map(lambda recording: recording.open(cancel_event), recordings))
        finally:
            cancel_event.set()


def _batch_sections(recordings: Sequence[Recording]) -> Iterator[list[_Section]]:
    batch = []
    speech_seconds = 0.0
    for recording in recordings:
        for section_number, frames in enumerate(recording.sections, 1):
            section = _Section(recording, recording.read_windows(frames), section_number == len(recording.sections))
            batch.append(section)
            speech_seconds += sum(get_window_seconds(window) for _, window in section.windows)
            if speech_seconds >= MAX_BATCH_SPEECH_SECONDS:
                yield batch
                batch, speech_seconds = [], 0
    if batch:
        yield batch


def _transcribe_sections(
    extractor: Extractor, sections: list[_Section], batch_size: int | None
) -> Iterator[ExtractionEvent]:
    windows = [window for section in sections for _, window in section.windows]
    transcripts: Iterator[list[Word]] = iter(())
    if windows:
        release_free_memory()
        transcripts = iter(extractor.transcriber(windows, batch_size))
        release_free_memory()
    for recording, section_windows, is_last in sections:
        channels = [channel for channel, _ in section_windows]
        yield from map(ExtractionEvent, recording.build_clips(channels, [next(transcripts) for _ in channels], is_last))
        if is_last:
            yield ExtractionEvent(None, recording.error)
