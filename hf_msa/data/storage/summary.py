"""Collects dataset statistics during conversion and formats them for the console and the dataset card."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.data.parsing import format_examples
from hf_msa.data.records import ClipRecord
from hf_msa.data.schema import SPLITS, CorpusInfo

MAX_LISTED_FILES = 10


def raise_for_unreadable_files(file_errors: Sequence[str]) -> None:
    """Reports skipped media files. Commands call this last, so that they finish their work but exit with an error.

    Args:
        file_errors: The path and error of each skipped file.

    Raises:
        InputError: If `file_errors` is not empty.
    """
    if not file_errors:
        return
    details = "; ".join(file_errors[:MAX_LISTED_FILES])
    if len(file_errors) > MAX_LISTED_FILES:
        details += f"; and {len(file_errors) - MAX_LISTED_FILES} more"
    raise InputError(f"skipped unreadable media files ({len(file_errors)}): {details}")


class DatasetStatistics:
    """Accumulates statistics over the clips of a conversion.

    Attributes:
        clip_counts: The number of clips by split.
        sequence_lengths: The word or frame count of each clip, by modality.
        non_finite_counts: The number of non-finite feature values by modality.
        split_indices: For each clip, the index of its split in `SPLITS`.
        labels: The labels of all labeled clips.
        splits_by_video: The splits in which each video occurs.
        splits_by_speaker: The splits in which each speaker occurs.
    """

    def __init__(self) -> None:
        self.clip_counts: Counter[str] = Counter()
        self.sequence_lengths: dict[str, list[int]] = defaultdict(list)
        self.non_finite_counts: Counter[str] = Counter()
        self.split_indices: list[int] = []
        self.labels: list[Any] = []
        self.splits_by_video: dict[str, set[str]] = defaultdict(set)
        self.splits_by_speaker: dict[str, set[str]] = defaultdict(set)

    def add_clip(self, clip: ClipRecord) -> None:
        """Updates the statistics with one clip.

        Args:
            clip: A cleaned clip with its split assigned.
        """
        self.clip_counts[clip.split] += 1
        self.split_indices.append(SPLITS.index(clip.split))
        self.splits_by_video[clip.video_id].add(clip.split)
        if clip.speaker:
            self.splits_by_speaker[clip.speaker].add(clip.split)
        self.sequence_lengths["text"].append(len(clip.text.split()))
        for modality, frames in clip.features.items():
            self.sequence_lengths[modality].append(len(frames))
        self.non_finite_counts.update(clip.non_finite_counts)
        if clip.label is not None:
            self.labels.append(clip.label)

    def get_split_sizes(self) -> dict[str, int]:
        """Returns the sizes of the non-empty splits.

        Returns:
            The number of clips by split name, in the order of `SPLITS`.
        """
        return {split: self.clip_counts[split] for split in SPLITS if self.clip_counts[split]}

    def format_summary(self, info: CorpusInfo, layout: str, notes: list[str]) -> str:
        """Formats the statistics.

        Args:
            info: The dataset metadata.
            layout: The name of the source format.
            notes: Notes to append, one per line.

        Returns:
            A two-column plain-text table.
        """
        split_sizes = ", ".join(f"{split} {count:,}" for split, count in self.get_split_sizes().items())
        lines = [
            ("source", f"{info.name} ({layout})"),
            ("sha256", str(info.sha256)),
            ("clips", f"{self.clip_counts.total():,}: {split_sizes}"),
            ("videos", _format_split_overlap(self.splits_by_video, max_examples=20)),
            ("text", self._format_lengths("text", "words")),
        ]
        if info.has_speakers:
            lines.append(("speaker", _format_split_overlap(self.splits_by_speaker, max_examples=5)))
        for modality, spec in info.features.items():
            lines += [
                (modality, f"{spec}, {'aligned to words' if info.aligned else 'unaligned'}"),
                ("", self._format_lengths(modality, "rows")),
                ("", f"{self.non_finite_counts[modality]:,} non-finite values stored as missing (NaN)"),
            ]
        lines.append(("labels", self._format_labels(info)))
        lines.extend(("note", note) for note in notes)
        return "\n".join(f"{title:7} {' '.join(text.split())}" for title, text in lines)

    def _format_lengths(self, modality: str, unit: str) -> str:
        lengths = np.array(self.sequence_lengths[modality])
        return (
            f"{lengths.sum():,} {unit}, median {np.median(lengths):g} per clip, max {lengths.max():,}; "
            f"{(lengths == 0).sum():,} clips have none"
        )

    def _format_labels(self, info: CorpusInfo) -> str:
        if info.label_names and not info.label_range:
            labels = np.array(self.labels)
            counts = labels.sum(0) if labels.ndim == 2 else np.bincount(labels, minlength=len(info.label_names))
            entries = [f"{name} {count:,.0f}" for name, count in zip(info.label_names, counts, strict=True)]
            return f"{info.task}: {format_examples(entries, 20)}"
        if info.label_range is None:
            return "none, so this dataset is for prediction only"
        low, high = info.label_range
        scale = "an unknown scale" if info.scale == "unknown" else f"a scale of {low:g} to {high:g}"
        values = np.ravel(self.labels or 0)
        text = f"{values.min():g} to {values.max():g}, on {scale}"
        unlabeled_count = self.clip_counts.total() - len(self.labels)
        if unlabeled_count:
            text += f"; {unlabeled_count:,} clips have none"
        return text


def _format_split_overlap(splits_by_id: dict[str, set[str]], max_examples: int) -> str:
    """Formats the number of ids, and lists those that occur in more than one split."""
    overlapping_ids = [group_id for group_id, splits in splits_by_id.items() if len(splits) > 1]
    return f"{len(splits_by_id):,}; in two splits: {format_examples(overlapping_ids, max_examples) or 'none'}"
