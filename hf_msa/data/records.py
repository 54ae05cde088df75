"""The records that readers produce and the converter consumes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hf_msa.data.parsing import ID_SEPARATOR


@dataclass
class ClipRecord:
    """Stores one parsed clip.

    Attributes:
        location: The location in the source, for error messages.
        split: The split name. Empty if the source has no splits, in which case `AutomaticSplitter` assigns one.
        video_id: The id of the video.
        clip_id: The id of the clip within the video.
        text: The transcript.
        label: A regression label, a class index, or one value per label column. None if the clip is unlabeled.
        features: Arrays of shape `(frames, feature_dim)` by modality. An array may have zero frames.
        span: The start and end time in seconds.
        explicit_id: The id in the source, if it has one.
        non_finite_counts: The number of non-finite feature values that were replaced, by modality.
        has_video: False if `video_id` is only a copy of the clip's id.
        speaker: The speaker id, or None if unknown.
        metadata: The cell of each of `ParsedSource.metadata_columns`, or None if it is empty.
    """

    location: str
    split: str
    video_id: str
    clip_id: str
    text: str
    label: Any = None
    features: dict[str, np.ndarray] = field(default_factory=dict)
    span: tuple[float | None, float | None] | None = None
    explicit_id: str | None = None
    non_finite_counts: Counter[str] = field(default_factory=Counter)
    has_video: bool = True
    speaker: str | None = None
    metadata: dict[str, str | None] = field(default_factory=dict)

    @property
    def id(self) -> str:
        """The unique id: `explicit_id` if set, else `video_id` and `clip_id` joined by `ID_SEPARATOR`."""
        return self.explicit_id or f"{self.video_id}{ID_SEPARATOR}{self.clip_id}"


@dataclass(frozen=True)
class LabelSpec:
    """Describes the labels of a source. The fields are copied to the `CorpusInfo` fields of the same names.

    Attributes:
        task: `regression`, `classes` or `multi-label`.
        label_names: The class names, or the names of several label columns.
        label_columns: The source columns that the labels were read from, if columns were selected.
    """

    task: str = "regression"
    label_names: list[str] = field(default_factory=list)
    label_columns: list[str] | None = None


@dataclass
class ParsedSource:
    """Stores a reader's output: an iterable of clips and the metadata of the source.

    Attributes:
        layout: The name of the source format, for the summary.
        clips: The clips. All have the same modalities, and either all or none have a `span`.
        aligned: Whether the features have one frame per word.
        kinds: The feature type by modality.
        notes: Notes for the summary. Readers may append to it until `clips` is exhausted.
        count: The number of clips, if known in advance.
        extractor: The fields of `ExtractorSettings`, if the source is raw media.
        unreadable: The skipped media files, each with its error.
        reasons: The extractor's reason for producing an empty clip, by clip id.
        has_labels: Whether the source has labels. Test clips may be unlabeled even if True.
        labels: The task and label names.
        has_speakers: Whether the source has a speaker column. Individual clips may have no speaker even if True.
        metadata_columns: The normalized names of the stored columns of `SourceOptions.metadata_columns`.
    """

    layout: str
    clips: Iterable[ClipRecord]
    aligned: bool = False
    kinds: dict[str, str | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    count: int | None = None
    extractor: dict[str, Any] | None = None
    unreadable: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    has_labels: bool = True
    labels: LabelSpec = field(default_factory=LabelSpec)
    has_speakers: bool = False
    metadata_columns: list[str] = field(default_factory=list)

    def set_alignment(self, has_frame_per_word: Iterable[bool]) -> None:
        """Sets `aligned` to whether every clip has one frame per word, and adds a note if not.

        One mismatch makes the dataset unaligned, because the frames of that clip cannot be mapped to its words.

        Args:
            has_frame_per_word: For each clip, whether its frame count equals its word count.
        """
        mismatch_count = sum(not is_match for is_match in has_frame_per_word)
        self.aligned = mismatch_count == 0
        if mismatch_count:
            self.notes.append(f"Stored as unaligned: {mismatch_count} clips do not have one feature row per word.")
