"""The common schema that all data sources are converted to."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from datasets import Array2D, ClassLabel, DatasetDict, Features, List, Value

from hf_msa.common.features import FeatureSpec

SPLITS = ("train", "validation", "test")
SENTIMENT_RANGE = (-3.0, 3.0)
METADATA_PREFIX = "metadata_"
STANDARD_COLUMNS = ("id", "video_id", "clip_id", "text", "speaker", "start", "end")


@dataclass(frozen=True)
class CorpusInfo:
    """Stores dataset-level metadata. The field names are keys of the manifest.

    Attributes:
        name: The name in results and cards. Never a local path.
        features: The feature specification of each nonverbal modality.
        aligned: Whether feature frame i corresponds to word i of `text.split()`.
        label_range: The bounds of the label scale. None unless the dataset has regression labels.
        scale: The origin of `label_range`. If `unknown`, the range only encloses the labels.
        synthetic: Whether the data is synthetic.
        sha256: The checksum of the source.
        timed: Whether clips have `start` and `end` columns, in seconds from the start of the video.
        hub_id: The Hub id, if the dataset was loaded from the Hub.
        extractor: The fields of `ExtractorSettings`, if the features were extracted from raw media.
        unreadable: The media files that the conversion skipped.
        notes: The notes of the conversion summary.
        task: `regression`, `classes` or `multi-label`.
        label_names: The class names, or the names of several label columns.
        label_columns: The source columns that the labels were read from, if columns were selected.
        has_speakers: Whether clips have a `speaker` column, which is None for unknown speakers.
        split_error: The reason that the automatic split is unusable for training, if any.
        metadata_columns: The names of other source columns, which are stored as strings under `METADATA_PREFIX`.
    """

    name: str
    features: dict[str, FeatureSpec] = field(default_factory=dict)
    aligned: bool = False
    label_range: tuple[float, float] | None = SENTIMENT_RANGE
    scale: Literal["stated", "inferred", "unknown"] = "stated"
    synthetic: bool = False
    sha256: str | None = None
    timed: bool = False
    hub_id: str | None = None
    extractor: dict[str, Any] | None = None
    unreadable: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    task: str = "regression"
    label_names: list[str] = field(default_factory=list)
    label_columns: list[str] | None = None
    has_speakers: bool = False
    split_error: str | None = None
    metadata_columns: list[str] = field(default_factory=list)

    @property
    def has_labels(self) -> bool:
        """Whether the dataset has a `label` column."""
        return bool(self.label_range or self.label_names)


@dataclass(frozen=True)
class Corpus:
    """Stores a loaded dataset and its metadata.

    Attributes:
        splits: The clips of each split.
        info: The dataset-level metadata.
        unreadable: The skipped media files that the current command must report.
        parquet_files: The Parquet files that back `splits`.
        files: The input files that the corpus was loaded from.
        order: For each source row, the index of its split in `SPLITS`.
        reasons: The extractor's reason for producing an empty clip, by clip id.
        split_seed: The seed of the automatic split. None unless the source is a table without explicit splits.
        trained_on: The number of test clips whose labels were dropped because they overlap the training data.
        is_regrouped: See `AutomaticSplitter.is_regrouped`.
        in_sample_ids: The ids of the clips that the checkpoint was trained or calibrated on.
        test_corpora: The corpora of `--test_data`, each with only a test split.
        unshuffled: The corpus before `--shuffle_features`, whose clips leakage detection must record.
    """

    splits: DatasetDict
    info: CorpusInfo
    unreadable: list[str] = field(default_factory=list)
    parquet_files: list[Path] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    order: list[int] | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    split_seed: int | None = None
    trained_on: int = 0
    is_regrouped: bool = False
    in_sample_ids: frozenset[str] = frozenset()
    test_corpora: list["Corpus"] = field(default_factory=list)
    unshuffled: "Corpus | None" = None


def build_features(info: CorpusInfo) -> Features:
    """Builds the column schema of a loaded corpus.

    A clip without a modality has zero frames in that column. A dataset without a modality has no column for it.

    Args:
        info: The dataset metadata.

    Returns:
        The `datasets` schema.
    """
    features = {name: Value("string") for name in ("id", "video_id", "clip_id", "text")}
    for modality, spec in info.features.items():
        features[f"{modality}_features"] = Array2D((None, spec.width), "float32")
    if info.has_labels:
        features["label"] = build_label_feature(info)
    if info.timed:
        features |= {"start": Value("float64"), "end": Value("float64")}
    if info.has_speakers:
        features["speaker"] = Value("string")
    features |= {METADATA_PREFIX + name: Value("string") for name in info.metadata_columns}
    return Features(features)


def build_label_feature(info: CorpusInfo) -> Any:
    """Builds the type of the `label` column.

    Args:
        info: The dataset metadata.

    Returns:
        A `ClassLabel` for classification, a float32 list for several label columns, and otherwise a float32.
    """
    if info.task == "classes":
        return ClassLabel(names=info.label_names)
    if info.label_names:
        return List(Value("float32"))
    return Value("float32")


def get_feature_type_columns(info: CorpusInfo) -> dict[str, str]:
    """Returns the constant columns that record the feature types and alignment.

    They are stored in every row, so that the pipeline can reject incompatible features in rows that were loaded
    directly with `load_dataset`.

    Args:
        info: The dataset metadata.

    Returns:
        The value of each column, by column name.
    """
    columns = {f"{modality}_kind": spec.kind for modality, spec in info.features.items() if spec.kind}
    if info.features:
        columns["feature_rows"] = "words" if info.aligned else "frames"
    return columns


def build_stored_features(info: CorpusInfo) -> Features:
    """Builds the column schema of the Parquet files.

    Args:
        info: The dataset metadata.

    Returns:
        The schema of `build_features`, plus the feature type columns.
    """
    return Features(build_features(info) | dict.fromkeys(get_feature_type_columns(info), Value("string")))
