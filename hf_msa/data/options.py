"""Options for parsing a data source. Has no heavy imports, to keep `--help` fast."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike, fspath
from typing import Any, Self

from hf_msa.common.errors import InputError
from hf_msa.media.config import ExtractorSettings

MAX_AUDIO_RATE = 50  # The frame rate of the speech encoders.


def _define_option(help: str, default: object = None, **argparse_kwargs: object) -> Any:
    return field(default=default, metadata={"help": help, **argparse_kwargs})


@dataclass(frozen=True)
class SourceOptions:
    """Stores the options for parsing a source. Each field is also a command-line flag.

    The `repr` is part of the conversion cache key, so renaming the class or a field invalidates the cache.

    Attributes:
        dataset_name: The name in results and cards. None uses the name of the source.
        dataset_revision: The branch, tag or commit of a Hub dataset.
        audio_kind: The audio feature type, such as `covarep`.
        vision_kind: The vision feature type, such as `facet`.
        feature_rows: `words` for word-aligned features, or `frames`. None uses the default of the source format.
        label_table: A label.csv with the text of a MulT pickle or the splits of SDK files.
        label_column: The target column, or several columns for a multi-label task or for regression.
        metadata_columns: Other columns of a table to store with each clip.
        task: `regression`, `classes` or `multi-label`. None infers the task from the labels.
        label_range: The bounds of the label scale. None infers them from the labels.
        split_seed: The seed of the automatic split.
        single_split: The split to assign all clips to.
        sdk_audio: The name of the .csd file with the audio features.
        sdk_vision: The name of the .csd file with the vision features.
        media: Whether to `use` or `ignore` the raw media of a table.
        audio_encoder: The Hub id of the speech encoder, `waveform` to store the samples, or `none`.
        audio_depth: The fraction of the speech encoder's layers to run.
        audio_rate: The number of audio feature frames per second.
        vision_encoder: The Hub id of the face image encoder, `faces` to store the crops, or `none`.
        transcriber: The Hub id of the Whisper ASR model.
        aligner: The Hub id of the CTC model for forced alignment.
        piece_tokenizer: The tokenizer that produced `text_bert` in an aligned MMSA pickle.
    """

    dataset_name: str | None = _define_option("dataset name in results and cards (default: the name of the source)")
    dataset_revision: str | None = _define_option("branch, tag or commit of a Hub dataset")
    audio_kind: str | None = _define_option("audio feature type, such as covarep")
    vision_kind: str | None = _define_option("vision feature type, such as facet")
    feature_rows: str | None = _define_option(
        "whether each feature row corresponds to a word or a frame (default: detected for pickles, "
        "words for SDK files, frames for tables)",
        choices=("words", "frames"),
    )
    label_table: str | None = _define_option("label.csv with the text of a MulT pickle or the splits of SDK files")
    label_column: tuple[str, ...] | None = _define_option(
        "target column, or several for a multi-label task or --task regression (default: label or a synonym)",
        nargs="+",
        metavar="NAME",
    )
    metadata_columns: tuple[str, ...] | None = _define_option(
        "other columns of a table to store; in training, a model receives them as batch.metadata",
        nargs="+",
        metavar="NAME",
    )
    task: str | None = _define_option(
        "task type (default: regression for numeric labels, classes for strings, multi-label for several columns)",
        choices=("regression", "classes", "multi-label"),
    )
    label_range: tuple[float, float] | None = _define_option(
        "lower and upper bound of the label scale (default: inferred from the labels)",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
    )
    split_seed: int = _define_option("seed for splitting a table that has no split column", 0, type=int)
    single_split: str | None = _define_option("assign all clips to this split", choices=("train", "validation", "test"))
    sdk_audio: str | None = _define_option("name of the .csd file with the audio features (default: COVAREP)")
    sdk_vision: str | None = _define_option("name of the .csd file with the vision features (default: FACET)")
    media: str = _define_option(
        "whether to use the raw media in a table's media column, its sibling Raw/ directory or MELD's directories",
        "use",
        choices=("use", "ignore"),
    )
    audio_encoder: str | None = _define_option(
        "Hub id of the speech encoder for raw media, none, or waveform to prepare data for --finetune_audio_encoder"
    )
    audio_depth: float | None = _define_option(
        f"fraction of the speech encoder's layers to run (default: {ExtractorSettings.audio_depth})", type=float
    )
    audio_rate: int | None = _define_option(
        f"audio feature frames per second (default: {ExtractorSettings.audio_rate})", type=int
    )
    vision_encoder: str | None = _define_option(
        "Hub id of the face image encoder for raw media, none, or faces to prepare data for --finetune_vision_encoder"
    )
    transcriber: str | None = _define_option("Hub id of the Whisper ASR model for raw media without a transcript")
    aligner: str | None = _define_option("Hub id of the CTC model for forced alignment of raw media")
    piece_tokenizer: str = _define_option(
        "Hub id or directory of the tokenizer that produced text_bert in an aligned MMSA pickle",
        "google-bert/bert-base-uncased",
    )

    def __post_init__(self) -> None:
        if self.audio_depth is not None and not 0 < self.audio_depth <= 1:
            raise InputError(f"audio_depth must be in (0, 1], got {self.audio_depth}")
        if self.audio_rate is not None and not 1 <= self.audio_rate <= MAX_AUDIO_RATE:
            raise InputError(f"audio_rate must be between 1 and {MAX_AUDIO_RATE}, got {self.audio_rate}")

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        """Creates options from parsed command-line arguments.

        Args:
            arguments: The parsed arguments. Missing attributes get their defaults.

        Returns:
            The options.
        """
        return cls.from_values({option.name: getattr(arguments, option.name, option.default) for option in fields(cls)})

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> Self:
        """Creates options from a dictionary, converting sequences to tuples and paths to strings.

        Args:
            values: Values by field name. Unknown keys and None values are ignored.

        Returns:
            The options.

        Raises:
            InputError: If a value is not among the choices of its field.
        """
        kwargs: dict[str, Any] = {}
        for option in fields(cls):
            value = values.get(option.name)
            if value is None:
                continue
            choices = option.metadata.get("choices")
            if choices and value not in choices:
                raise InputError(f"{option.name} must be one of {', '.join(choices)}, got {value!r}")
            if "nargs" in option.metadata:
                item_type = option.metadata.get("type", str)
                value = (value,) if isinstance(value, str) else tuple(map(item_type, value))
            kwargs[option.name] = fspath(value) if isinstance(value, PathLike) else value
        return cls(**kwargs)


@dataclass(frozen=True)
class LabelSelection:
    """Specifies which labels to read from a source.

    Attributes:
        columns: The label columns. None detects them from the source.
        task: The task type. None infers it from the labels.
        required: Whether unparsable labels are an error. If False, they are dropped.
        is_explicit: Whether the user set `columns`. If False, they come from a checkpoint and are only tried first.
        classes: The class names of a checkpoint. Numeric labels that all occur in it are parsed as classes.
    """

    columns: tuple[str, ...] | None = None
    task: str | None = None
    required: bool = True
    is_explicit: bool = False
    classes: tuple[str, ...] = ()

    def has_label_lists(self, columns: Sequence[str] | None) -> bool:
        """Checks whether the label of a clip is a list with one value per column.

        Args:
            columns: The label columns of the source, or None if it has none.

        Returns:
            True for several columns, or for one column if `task` is `multi-label`.
        """
        if not columns:
            return False
        return self.task == "multi-label" or len(columns) > 1

    def apply_options(self, options: SourceOptions) -> "LabelSelection":
        """Overrides this selection with `options.label_column` and `options.task`.

        Args:
            options: The user's options.

        Returns:
            The updated copy.

        Raises:
            InputError: If `classes` is combined with several label columns.
        """
        task = options.task or self.task
        if not options.label_column:
            return replace(self, task=task)
        column_count = len(options.label_column)
        if column_count > 1:
            if options.task == "classes":
                raise InputError(f"--task classes takes one --label_column, got {column_count}")
            task = "regression" if task == "regression" else "multi-label"
        return replace(self, columns=tuple(options.label_column), task=task, is_explicit=True)


@dataclass(frozen=True)
class SourceRequirements:
    """Specifies what a model requires from a source and from its raw media.

    Attributes:
        modalities: The nonverbal modalities to extract.
        word_rows: Whether the model requires word-aligned features.
        settings: Returns a checkpoint's extractor settings; may raise if the checkpoint does not support raw media.
        labels: The labels to read.
        languages: The languages that the model supports. Empty means all languages.
        device: The device of the feature extractor. None selects a GPU if one is available.
        raw_modalities: The modalities to extract as waveforms or face crops, because the model has their encoder.
    """

    modalities: tuple[str, ...] = ("audio", "vision")
    word_rows: bool = False
    settings: Callable[[list[str]], ExtractorSettings] | None = None
    labels: LabelSelection = LabelSelection()
    languages: tuple[str, ...] = ()
    device: str | None = None
    raw_modalities: tuple[str, ...] = ()


DEFAULT_OPTIONS = SourceOptions()
DEFAULT_REQUIREMENTS = SourceRequirements()
DEFAULT_LABEL_SELECTION = LabelSelection()
DEFAULT_LABEL_COLUMNS = ("label",)  # This --label_column value matches any source that has a single label column.
MEDIA_MODEL_OPTIONS = ("audio_encoder", "vision_encoder", "transcriber", "aligner")
# The options that select the encoder of each modality, whether the extractor or the model runs it.
ENCODER_OPTIONS = {"audio": ("audio_encoder", "audio_depth", "audio_rate"), "vision": ("vision_encoder",)}


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds a flag for each field of `SourceOptions`.

    Args:
        parser: The parser to extend.
    """
    group = parser.add_argument_group("data source options")
    for option in fields(SourceOptions):
        group.add_argument(f"--{option.name}", default=option.default, **option.metadata)
