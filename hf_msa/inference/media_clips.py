"""Conversion of the pipeline's media inputs to clips, through the extraction stages."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

from hf_msa.common.errors import InputError
from hf_msa.common.features import get_column_modality
from hf_msa.core.context import format_turn
from hf_msa.extraction.extractor import Extractor
from hf_msa.extraction.recording import MediaRequest
from hf_msa.extraction.stages import ExtractionEvent, extract_batches

# The keys that an utterance result copies from its clip.
UTTERANCE_KEYS = ("start", "end", "text", "speaker", "transcript_confidence", "notes")


class ExtractedClip(dict):
    """A clip from the extractor. Its `reason` causes abstention, unlike a `reason` column in user input."""


def extract_media_clips(
    extractor: Extractor,
    inputs: Iterable[Any],
    context_size: int,
    context_speakers: bool,
    batch_size: int | None,
    on_utterance: Callable[[float], object] | None,
) -> Iterator[Iterator[ExtractionEvent]]:
    """Runs `extract_batches`, and adds the dialogue context and any provided features to each clip.

    Args:
        extractor: The extraction models.
        inputs: Media, or dicts with `media` and any of `text`, `start`, `end`, `context` and features. Provided
            features replace the extracted ones, and make the file one clip.
        context_size: The number of preceding utterances that the model reads.
        context_speakers: Whether each of them starts with its speaker.
        batch_size: Passed to `extract_batches`.
        on_utterance: Called with the end time of each clip.

    Yields:
        The events of each batch, whose clips are `ExtractedClip` objects.
    """
    if batch_size is not None and batch_size < 0:
        raise InputError(f"batch_size must be at least 1, got {batch_size}")
    pending_files: deque[tuple[dict[str, Any], deque[str]]] = deque()

    def build_request(media: Any) -> MediaRequest:
        source = media if isinstance(media, Mapping) and "media" in media else {"media": media}
        for key in ("start", "end"):
            if not isinstance(source.get(key), Real | None):
                raise InputError(f"{key} must be a number of seconds, got {source[key]!r:.40}")
        features = {key: value for key, value in source.items() if get_column_modality(key) and value is not None}
        context = source.get("context") or []
        pending_files.append((features, deque([context] if isinstance(context, str) else context, context_size)))
        start = source.get("start") or 0 if features else source.get("start")
        return MediaRequest(source["media"], source.get("text"), start, source.get("end"))

    def complete_event(event: ExtractionEvent) -> ExtractionEvent:
        if event.clip is None:
            pending_files.popleft()
            return event
        features, context = pending_files[0]
        clip = ExtractedClip(event.clip | features, context=list(context))
        context.append(format_turn(clip["text"], context_speakers and clip.get("speaker")))
        if on_utterance:
            on_utterance(clip["end"])
        return ExtractionEvent(clip)

    for events in extract_batches(extractor, map(build_request, inputs), batch_size):
        yield map(complete_event, events)
