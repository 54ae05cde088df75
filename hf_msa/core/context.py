"""Dialogue context: the transcripts of the preceding clips of the same video."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from hf_msa.common.errors import InputError

# The label column is excluded, so that context cannot leak labels.
ORDER_COLUMNS = ("dataset", "video_id", "clip_id", "start", "text", "speaker")


def add_context(
    clips: Iterable[Mapping[str, Any]],
    order_rows: Sequence[Mapping[str, Any]] | None,
    utterance_count: int,
    with_speakers: bool = False,
) -> Iterator[Mapping[str, Any]]:
    """Adds a `context` key to each clip that has none.

    Args:
        clips: Dataset rows.
        order_rows: The `ORDER_COLUMNS` of the same clips, in the same order. None if they are not known in advance.
        utterance_count: The maximum number of preceding transcripts per clip.
        with_speakers: Whether to format each transcript with `format_turn`.

    Yields:
        Each clip, with its preceding transcripts in chronological order.

    Raises:
        InputError: `order_rows` is None, and a clip has a `video_id` but no `context`.
    """
    contexts = _collect_preceding_texts(order_rows or (), utterance_count, with_speakers)
    for index, clip in enumerate(clips):
        if "context" in clip:
            yield clip
        elif order_rows is None and "video_id" in clip:
            raise InputError("this model uses context utterances: pass a list or a dataset, or set `context` per clip")
        else:
            yield {"context": contexts.get(index, []), **clip}


def add_context_column(dataset: Any, utterance_count: int, with_speakers: bool) -> Any:
    """Stores the result of `add_context` in a dataset, so that it survives the selection of rows.

    Args:
        dataset: A `datasets.Dataset`.
        utterance_count: The maximum number of preceding transcripts per clip.
        with_speakers: Whether to format each transcript with `format_turn`.

    Returns:
        The dataset with a `context` column.
    """
    rows = select_order_columns(dataset)
    contexts = [clip["context"] for clip in add_context(rows, rows, utterance_count, with_speakers)]
    return dataset.add_column("context", contexts)


def format_turn(text: str, speaker: object) -> str:
    """Formats an utterance of a dialogue.

    Args:
        text: The transcript.
        speaker: The speaker, or None if unknown.

    Returns:
        "speaker: text", or `text` if the speaker is unknown.
    """
    return f"{speaker}: {text}" if speaker else text


def select_order_columns(dataset: Any) -> list[dict[str, Any]]:
    """Reads the `order_rows` argument of `add_context` from a dataset.

    Args:
        dataset: A `datasets.Dataset`.

    Returns:
        Its rows, restricted to the `ORDER_COLUMNS` that it has.
    """
    return dataset.select_columns([name for name in ORDER_COLUMNS if name in dataset.column_names]).to_list()


def _collect_preceding_texts(
    rows: Sequence[Mapping[str, Any]], utterance_count: int, with_speakers: bool
) -> dict[int, list[str]]:
    texts = [format_turn(row.get("text") or "", with_speakers and row.get("speaker")) for row in rows]
    indices_by_video = defaultdict(list)
    for index, row in enumerate(rows):
        if row.get("video_id") is not None:
            indices_by_video[row.get("dataset"), row["video_id"]].append(index)
    contexts = {}
    for indices in indices_by_video.values():
        indices.sort(key=lambda index: _get_sort_key(rows[index]))
        for position, index in enumerate(indices):
            preceding_indices = indices[max(0, position - utterance_count) : position]
            contexts[index] = [texts[preceding] for preceding in preceding_indices]
    return contexts


def _get_sort_key(clip: Mapping[str, Any]) -> tuple[float, str]:
    """Orders clips by `start`, then by `clip_id` in natural order (2 before 10)."""
    padded_clip_id = re.sub(r"\d+", lambda match: match[0].zfill(12), str(clip.get("clip_id", "")))
    return clip.get("start") or 0, padded_clip_id
