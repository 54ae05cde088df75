"""Data classes for the attribution results that the HTML report displays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

MODALITY_DISPLAY_NAMES = {"text": "words", "audio": "voice", "vision": "face"}


@dataclass
class RecordingExplanation:
    """Holds the file-level prediction and the utterance timeline of a media file.

    Attributes:
        duration_seconds: The duration of the file.
        has_video: Whether the file has a video stream.
        score: The aggregated score, or None if the model abstained.
        reason: The reason for an abstention.
        notes: The warnings from decoding and transcription.
        timeline: The result of each utterance, with the attribution of each modality under `effects`.
        strongest_utterance: The entry of `timeline` whose score is farthest from neutral.
        probabilities: The class probabilities. If set, every score is the probability of the file's top class.
        uncertainty: The `low`, `high` and `confidence` of a calibrated model.
        speakers: The aggregated result of each speaker, by name. Empty if the speakers are unknown.
        poster: A JPEG video frame, which is displayed before playback and if the browser cannot decode the video.
    """

    duration_seconds: float
    has_video: bool
    score: float | None
    reason: str | None
    notes: list[str]
    timeline: list[dict[str, Any]]
    strongest_utterance: dict[str, Any] | None = None
    probabilities: dict[str, float] | None = None
    uncertainty: dict[str, Any] = field(default_factory=dict)
    speakers: dict[str, dict[str, Any]] = field(default_factory=dict)
    poster: bytes | None = None

    @property
    def scored_utterances(self) -> list[dict[str, Any]]:
        """The entries of `timeline` that have a score."""
        return [row for row in self.timeline if row["score"] is not None]

    @property
    def effects(self) -> dict[str, float]:
        """The duration-weighted attribution of each modality in the file. Empty if it has only one modality."""
        total_seconds = sum(row["end"] - row["start"] for row in self.scored_utterances)
        effects: dict[str, float] = {}
        for row in self.scored_utterances:
            weight = (row["end"] - row["start"]) / total_seconds
            for modality, effect in row["effects"].items():
                if effect is not None:
                    effects[modality] = effects.get(modality, 0) + weight * effect
        ordered_effects = {modality: effects[modality] for modality in MODALITY_DISPLAY_NAMES if modality in effects}
        return ordered_effects if len(effects) > 1 else {}


@dataclass
class Explanation:
    """Holds the prediction and the attributions of one clip.

    Attributes:
        model: The display name of the model.
        label_range: The regression range, or None if the score is a probability.
        score: The prediction, or None if the model abstained.
        reason: The reason for an abstention.
        probabilities: The class probabilities. If set, `score` is the probability of the top class.
        label: The ground-truth label, if known.
        uncertainty: The `low`, `high` and `confidence` of a calibrated model.
        truncated: Whether the input exceeded the model's length limits.
        words: Each word, with the score minus the score without that word.
        modalities: The score minus the score without each modality, or None for a modality absent from the clip.
        subsets: The score of each modality subset.
        phrases: The model's key phrases, each with `text`, `note` and `score`.
        phrases_caption: The model's description of its key phrases.
        attention: For each modality, each word with its attention weights over the frames.
        recording: The file-level results. If set, the other fields describe the file's strongest utterance.
        polarity: The predicted label of a regression model, for the recording if there is one. If None, it is
            derived from the sign of the score.
    """

    model: str
    label_range: Sequence[float] | None
    score: float | None
    reason: str | None = None
    probabilities: dict[str, float] | None = None
    label: float | str | None = None
    uncertainty: dict[str, Any] = field(default_factory=dict)
    truncated: bool = False
    words: list[tuple[str, float]] = field(default_factory=list)
    modalities: dict[str, float | None] = field(default_factory=dict)
    subsets: dict[str, float] = field(default_factory=dict)
    phrases: list[dict[str, Any]] = field(default_factory=list)
    phrases_caption: str = ""
    attention: dict[str, list[tuple]] = field(default_factory=dict)
    recording: RecordingExplanation | None = None
    polarity: str | None = None
