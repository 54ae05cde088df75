"""Base config class of all models, and the `setting` field factory."""

import inspect
import math
from dataclasses import field, fields
from typing import Any, ClassVar, get_type_hints

# This import checks the library versions, so it must precede the third-party imports.
from hf_msa.core.requirements import BASE_REQUIREMENTS  # noqa: F401

# isort: split
from huggingface_hub.dataclasses import strict, validated_field
from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from hf_msa.common.compat import InstalledPipelines
from hf_msa.common.errors import InputError, build_unknown_name_error
from hf_msa.common.features import MODALITIES, get_column_modality, sort_modalities
from hf_msa.core.remote_code import IS_BUNDLED

# Version 2 adds classification, and version 3 the features that `select_format_version` lists.
# A checkpoint has the lowest version that supports it.
FORMAT_VERSION = 3
# transformers passes these keyword arguments to a config in addition to its fields.
_TRANSFORMERS_CONFIG_KWARGS = ("attn_implementation", "name_or_path", "num_labels", "output_attentions")


def setting(
    default: Any,
    description: str,
    low: float = -math.inf,
    high: float = math.inf,
    choices: tuple = (),
    *,
    fixed: bool = False,
    inherited: bool = True,
) -> Any:
    """Declares a validated `MSAConfig` field that is also a training flag and a recipe key.

    For example, `hidden_size: int = setting(32, "hidden size of the fusion layer", 1)` adds `--hidden_size`.

    Args:
        default: The default value, which must be JSON-serializable. Use a list for a sequence.
        description: The `--help` text.
        low: The inclusive lower bound of a number, or of each number in a list.
        high: The inclusive upper bound of a number, or of each number in a list.
        choices: The allowed values. If empty, all values are allowed.
        fixed: Whether the value is immutable once the model has trained weights.
        inherited: Whether `--init_from` copies the value from the initial checkpoint.

    Returns:
        A dataclass field.

    Raises:
        InputError: `default` is a tuple.
    """

    def check_value(value: Any) -> None:
        # The `strict` decorator adds the field name to these messages.
        if choices and value not in choices:
            choice_names = ", ".join(str(choice) for choice in choices if choice is not None)
            raise ValueError(f"must be one of {choice_names}, got {value!r}")
        items = value if isinstance(value, list) else [value]
        if not items:
            raise ValueError("must not be empty")
        if any(isinstance(item, int | float) and not low <= item <= high for item in items):
            bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise ValueError(f"must be {bounds}, got {value}")

    if isinstance(default, tuple):
        raise InputError(f"setting default must be a list, because config.json cannot store tuples; got {default}")
    metadata = {"help": description, "fixed": fixed, "inherited": inherited}
    if isinstance(default, list):
        return validated_field(check_value, default_factory=default.copy, metadata=metadata)
    return validated_field(check_value, default=default, metadata=metadata)


def resolve_annotations(cls: type, *names: str) -> None:
    """Evaluates the string annotations (PEP 563) of a class in place. transformers and the flag parser require types.

    Args:
        cls: The class to update.
        *names: The attributes whose annotations to evaluate; all attributes by default.
    """
    annotations = inspect.get_annotations(cls)
    selected_names = names or annotations
    string_annotations = {
        name: annotation
        for name, annotation in annotations.items()
        if isinstance(annotation, str) and name in selected_names
    }
    if string_annotations:
        stub_class = type(cls.__name__, (), {"__annotations__": string_annotations, "__module__": cls.__module__})
        cls.__annotations__ = annotations | get_type_hints(stub_class)


@strict
class MSAConfig(PreTrainedConfig):
    """Stores the configuration that all models share.

    A subclass sets `model_type` and declares its hyperparameters with `setting`. The fields from `dropout` onward are
    such hyperparameters; training derives the preceding fields from the data and the text encoder. The task follows
    the transformers fields `id2label` and `problem_type`: one label is regression, and several labels are
    classification unless `problem_type` is "multi_label_classification", or is "regression" with one label for each of
    `label_columns`.

    Attributes:
        format_version: The checkpoint format: 1 for regression, 2 for other tasks, and 3 with a `neutral_threshold`,
            several regression targets, `feature_widths`, `late_fusion`, or an encoder other than the text encoder.
        modalities: Any of "text", "audio" and "vision", in that order, followed by the keys of `feature_widths`.
        audio_width: The audio feature dimension.
        vision_width: The vision feature dimension.
        feature_widths: The feature dimension of each other modality, or None if there is none.
        metadata_sizes: For each column of `batch.metadata`, its number of categories, or 0 for a numeric column.
        text_config: The config of the text encoder, or None for a model without one.
        audio_config: The config of the speech encoder of a model that reads waveforms, otherwise None.
        vision_config: The config of the image encoder of a model that reads face crops, otherwise None.
        encoder_configs: The serialized config of each submodule of `MSAModel.add_encoder` by name, or None.
        num_pieces: The vocabulary size of the static embedding table, which is used if `static_text` is True.
        embedding_size: The dimension of the static embeddings.
        num_words: The length of `MSAModel.own_words`, plus 1 for the id 0 of all other words.
        summary_token: "first" or "last": the token whose hidden state represents the text.
        label_range: The minimum and maximum of the regression label scale.
        neutral_threshold: A regression score that is less than this distance from the midpoint of `label_range` has
            the label "neutral". If 0, every label is "negative" or "positive".
        label_columns: The label columns of the training table if they were selected explicitly, otherwise None.
        positive_weights: The loss weight of the positive examples of each label, for multi-label classification.
        calibration: Calibration parameters by modality subset, such as "text+audio". None if not calibrated.
        late_fusion: The `weight` of the nonverbal modalities' effect on the output, and the `non_word_token_ids`, which
            do not count as text. None is equivalent to a weight of 1.
        dropout: The dropout probability outside the text encoder.
        modality_dropout: The probability of masking all audio of a training clip, and independently all vision.
        feature_dropout: The dropout probability of the audio and vision features.
        feature_shift: The standard deviation of a random offset per training clip and standardized feature, which
            simulates speaker variation.
        freeze_text_encoder: Whether to freeze the text encoder, so that training can cache its hidden states.
        freeze_audio_encoder: Like `freeze_text_encoder`, for the encoder of `audio_config`.
        freeze_vision_encoder: Like `freeze_text_encoder`, for the encoder of `vision_config`.
        frozen_text_layers: If positive, the embeddings and this number of lower layers of the text encoder are frozen.
        frozen_audio_layers: Like `frozen_text_layers`, for the encoder of `audio_config`.
        frozen_vision_layers: Like `frozen_text_layers`, for the encoder of `vision_config`.
        audio_pooling_layer: The layer of the encoder of `audio_config` after which frames are pooled; 0 for the last.
        regression_loss: "l1" or "mse".
        metrics: The regression metric set, "mosi" or "sims". None selects it from the dataset.

    Raises:
        InputError: A keyword argument is unknown, or `format_version` is newer than this release supports.
    """

    sub_configs_defaults: ClassVar = {
        "text_config": SubConfigSpec(AutoConfig, model_type="bert", optional=True),
        "audio_config": SubConfigSpec(AutoConfig, model_type="whisper", optional=True),
        "vision_config": SubConfigSpec(AutoConfig, model_type="dinov2", optional=True),
    }
    keys_to_ignore_at_inference: ClassVar = ["losses", "new_state"]

    format_version: int = 1
    modalities: list[str] = field(default_factory=lambda: list(MODALITIES))
    audio_width: int = 74
    vision_width: int = 35
    feature_widths: dict | None = None
    metadata_sizes: dict | None = None
    text_config: dict | PreTrainedConfig | None = None
    audio_config: dict | PreTrainedConfig | None = None
    vision_config: dict | PreTrainedConfig | None = None
    encoder_configs: dict | None = None
    num_pieces: int = 30522
    embedding_size: int = 768
    num_words: int = 1
    summary_token: str = "first"
    label_range: list[float | int] = field(default_factory=lambda: [-3.0, 3.0])
    neutral_threshold: float | int = 0.0
    label_columns: list[str] | None = None
    positive_weights: list[float] | None = None
    calibration: dict | None = None
    late_fusion: dict | None = None

    dropout: float | int = setting(0.1, "dropout probability outside the text encoder", 0, 0.99)
    modality_dropout: float | int = setting(
        0.1, "probability of masking all audio of a training clip, and independently all vision", 0, 0.99
    )
    feature_dropout: float | int = setting(0.0, "dropout probability of the audio and vision features", 0, 0.99)
    feature_shift: float | int = setting(
        0.0, "standard deviation of a random offset per training clip and feature, to simulate speaker variation", 0
    )
    freeze_text_encoder: bool = setting(False, "freeze the text encoder and cache its hidden states")
    freeze_audio_encoder: bool = setting(False, "include the audio encoder in the model, but do not train it")
    freeze_vision_encoder: bool = setting(False, "include the vision encoder in the model, but do not train it")
    frozen_text_layers: int = setting(0, "number of lower layers of the text encoder that are not trained", 0)
    frozen_audio_layers: int = setting(0, "number of lower layers of a fine-tuned audio encoder that stay frozen", 0)
    frozen_vision_layers: int = setting(0, "number of lower layers of a fine-tuned vision encoder that stay frozen", 0)
    audio_pooling_layer: int = setting(
        0, "layer of a fine-tuned audio encoder after which frames are pooled to audio_rate; 0 is the last layer", 0
    )
    regression_loss: str = setting("l1", "loss function for regression: l1 or mse", choices=("l1", "mse"))
    metrics: str | None = setting(
        None,
        "regression metric set: mosi or sims; defaults to sims for CH-SIMS",
        choices=(None, "mosi", "sims"),
        inherited=False,
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        resolve_annotations(cls)
        super().__init_subclass__(**kwargs)
        strict(cls)

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"checkpoint has format_version {self.format_version}, but this release supports at most "
                f"{FORMAT_VERSION}: upgrade hf_msa"
            )
        # Unknown keys are accepted in a saved config, where other tools can add them. Elsewhere they indicate typos.
        unknown_names = [name for name in kwargs if name not in _TRANSFORMERS_CONFIG_KWARGS]
        if unknown_names and self.transformers_version is None:
            field_names = [config_field.name for config_field in fields(self)]
            raise build_unknown_name_error(f"{type(self).__name__} field", unknown_names[0], field_names)
        self._resolve_task(kwargs.pop("num_labels", None))
        if "custom_pipelines" in kwargs and not IS_BUNDLED:
            kwargs["custom_pipelines"] = InstalledPipelines(kwargs["custom_pipelines"])
        super().__post_init__(**kwargs)

    def _resolve_task(self, num_labels: int | None) -> None:
        """Sets `id2label`, `label2id`, `problem_type` and `format_version` to consistent values."""
        id2label: Any = self.id2label
        if not id2label or num_labels not in (None, len(id2label)):
            if num_labels is None or num_labels == 1:
                id2label = {0: "sentiment"}
            else:
                id2label = {index: f"LABEL_{index}" for index in range(num_labels)}
        self.id2label: Any = {int(index): name for index, name in id2label.items()}
        self.label2id = {name: index for index, name in self.id2label.items()}
        if self.problem_type != "multi_label_classification":
            has_targets = self.problem_type == "regression" and list(self.label2id) == self.label_columns
            self.problem_type: str = (
                "regression" if len(id2label) == 1 or has_targets else "single_label_classification"
            )
        self.format_version = self.select_format_version()

    def select_format_version(self) -> int:
        """Selects the format version, so that a release that would misinterpret the config rejects it.

        Returns:
            The lowest version that supports the current field values.
        """
        if self.audio_config or self.vision_config or self.encoder_configs or self.feature_widths or self.late_fusion:
            return 3
        if self.problem_type != "regression":
            return 2
        return 3 if self.neutral_threshold or len(self.id2label) > 1 else 1

    @property
    def static_text(self) -> bool:
        """Whether the model uses static word embeddings instead of a transformer. Subclasses can override it."""
        return False

    @property
    def frozen_text(self) -> bool:
        """Whether the text encoder or the static embedding table is frozen during training."""
        return self.freeze_text_encoder

    def validate_data_fields(self) -> None:
        """Validates the fields that are derived from the data. The `strict` decorator calls it after initialization.

        Raises:
            ValueError: `modalities`, `audio_width`, `vision_width`, `label_range` or `neutral_threshold` is invalid.
        """
        other_modalities = [name for name in self.feature_widths or () if get_column_modality(f"{name}_features")]
        known_modalities = sort_modalities([*MODALITIES, *other_modalities])
        if not self.modalities or self.modalities != [name for name in known_modalities if name in self.modalities]:
            raise ValueError(
                f"modalities must be a non-empty ordered subset of {known_modalities}, got {self.modalities}"
            )
        if min(self.audio_width, self.vision_width) < 1:
            raise ValueError(
                f"audio_width and vision_width must be at least 1, got {self.audio_width} and {self.vision_width}"
            )
        if len(self.label_range) != 2 or not self.label_range[0] < self.label_range[1]:
            raise ValueError(f"label_range must be [min, max] with min < max, got {self.label_range}")
        if not 0 <= self.neutral_threshold < math.inf:
            raise ValueError(f"neutral_threshold must be finite and at least 0, got {self.neutral_threshold}")

    def to_dict(self) -> dict[str, Any]:
        """Serializes the config.

        Returns:
            The fields by name, without the `_name_or_path` of each encoder, which can be a local path.
        """
        values = super().to_dict()
        values["format_version"] = self.select_format_version()  # Fields can be assigned after initialization.
        for modality in MODALITIES:
            if encoder_config := values[f"{modality}_config"]:
                encoder_config.pop("_name_or_path", None)
        return values

    def get_encoder_config(self, modality: str) -> Any:
        """Returns the sub-config of the pretrained encoder of a modality.

        Args:
            modality: An item of `modalities`.

        Returns:
            The config, or None if the model reads precomputed features or static embeddings.
        """
        return getattr(self, f"{modality}_config") if modality in MODALITIES else None

    def require_standard_modalities(self) -> None:
        """Rejects modalities other than text, audio and vision. Call it from `build` if the model fixes those three.

        Raises:
            InputError: `modalities` has another modality.
        """
        if others := [modality for modality in self.modalities if modality not in MODALITIES]:
            raise InputError(
                f"{self.model_type} is defined only for text, audio and vision, but the data also has "
                f"{', '.join(others)}; exclude it with --modalities, or choose another --model"
            )

    def sizes(self, name: str) -> dict[str, int]:
        """Converts a per-modality list field to a dict.

        Args:
            name: The name of a field that lists one value each for text, audio and vision.

        Returns:
            The value for each modality in `modalities`.

        Raises:
            InputError: The list does not have length 3, or the model has another modality.
        """
        self.require_standard_modalities()
        values = getattr(self, name)
        if len(values) != len(MODALITIES):
            raise InputError(f"{name} must have length 3 ({', '.join(MODALITIES)}), got {values}")
        return {modality: values[MODALITIES.index(modality)] for modality in self.modalities}

    def width(self, modality: str) -> int:
        """Returns the feature dimension of a modality.

        Args:
            modality: An item of `modalities`.

        Returns:
            The size of the last axis of its `Stream`. For text, this is the hidden size or the static embedding size.
        """
        if modality != "text":
            return {"audio": self.audio_width, "vision": self.vision_width, **(self.feature_widths or {})}[modality]
        return self.embedding_size if self.static_text else self.text_config.hidden_size  # type: ignore[union-attr]
