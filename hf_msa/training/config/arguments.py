"""Dataclasses for the arguments of a training run."""

import os
import sys
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

from transformers import TrainingArguments
from transformers.integrations import get_available_reporting_integrations

from hf_msa.checkpoints.loading import resolve_revision
from hf_msa.common.errors import InputError
from hf_msa.common.features import NONVERBAL_MODALITIES, parse_modalities
from hf_msa.core import MSAModel
from hf_msa.core.processor import MAX_FRAMES, MAX_TOKENS
from hf_msa.data.options import SourceOptions
from hf_msa.data.source_uri import SAMPLE_DATASET_NAME
from hf_msa.evaluation.missing_inputs import check_missing_rates
from hf_msa.metrics.functional import is_error_metric
from hf_msa.models import DEFAULT_MODEL
from hf_msa.models.registry import MODELS
from hf_msa.tasks import Task
from hf_msa.training.augmentation import AUGMENTATIONS
from hf_msa.training.hardware import has_accelerator, has_cuda, has_native_bf16

_SHARDING_BACKENDS = ("FSDP", "DEEPSPEED", "MEGATRON_LM", "PARALLELISM_CONFIG")
_POSITIVE_FIELDS = ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps")
_NON_NEGATIVE_FIELDS = (
    "learning_rate",
    "encoder_learning_rate",
    "lora_learning_rate",
    "lora_rank",
    "weight_decay",
    "seed",
    "data_seed",
)


def _define_flag(default: Any, description: str) -> Any:
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata={"help": description})
    return field(default=default, metadata={"help": description})


@dataclass
class RunArguments:
    """Selects the model, the data and the preprocessing of a run.

    Attributes:
        model: A built-in model name, or the path of a custom model's .py file.
        data: The data sources: paths, Hub dataset ids or "sample".
        test_data: Other data sources, on which the model is only tested.
        folds: The number of cross-validation folds, or 0 to use the splits of the data.
        fold: The test fold, counted from 1.
        group_column: The column whose values are never divided among folds.
        recipe: The name of a built-in recipe, or the path of a YAML file.
        text_encoder: The Hub id or directory of the pretrained text encoder.
        word_vectors: The path of a GloVe file that replaces the input embeddings of `text_encoder`.
        finetune_audio_encoder: Whether the audio encoder is part of the model, which then reads waveforms.
        finetune_vision_encoder: Whether the vision encoder is part of the model, which then reads face crops.
        modalities: The modalities to train on. None selects all modalities in the data.
        shuffle_features: Whether each clip gets the nonverbal features of another clip of its split.
        select_fusion_weight: Whether to select the late fusion weight on the validation split.
        align: "uniform" to distribute unaligned frames evenly over the words.
        context_utterances: The number of preceding transcripts that the text encoder receives.
        context_speakers: Whether the context includes the names of the speakers.
        init_from: The checkpoint to fine-tune.
        revision: The Hub revision of `init_from`, or of `text_encoder` if `init_from` is None.
        device: The training device. None selects a GPU if one is available.
        license: The license identifier for the model card.
        trust_remote_code: Whether to execute the custom model code in `init_from`.
        language: The language codes of the data. None detects them from the transcripts.
        max_tokens: The length at which text is truncated.
        max_frames: The length at which audio and vision features are truncated.
        max_seconds: The duration at which waveforms and face crops are truncated.
    """

    model: str | None = _define_flag(
        None, f"one of {', '.join(MODELS)} (default: {DEFAULT_MODEL}), or the .py file of a custom model"
    )
    data: list[str] = _define_flag(
        [SAMPLE_DATASET_NAME], "one or more sources that `prepare` accepts, prepared datasets, or Hub dataset ids"
    )
    test_data: list[str] | None = _define_flag(None, "other datasets to test on, for cross-corpus results")
    folds: int = _define_flag(0, "number of cross-validation folds, which replace the splits of the data")
    fold: int = _define_flag(0, "test fold, from 1 to --folds; `compare` trains every fold")
    group_column: str | None = _define_flag(
        None, "column whose values stay within one fold (default: speakers, videos and duplicates)"
    )
    recipe: str | None = _define_flag(
        None, "YAML file, or name of a built-in recipe such as mosi (default), mosei, sims, meld or sample"
    )
    text_encoder: str = _define_flag(
        "google-bert/bert-base-uncased",
        "Hub id or directory of the text encoder; models with static word vectors use only its input embeddings",
    )
    word_vectors: str | None = _define_flag(None, "GloVe text file, for models with static word vectors")
    finetune_audio_encoder: bool = _define_flag(
        False, "include --audio_encoder in the model and fine-tune it on waveforms; requires raw media"
    )
    finetune_vision_encoder: bool = _define_flag(
        False, "include --vision_encoder in the model and fine-tune it on face crops; requires raw media"
    )
    modalities: list[str] | None = _define_flag(
        None, "modalities to use, such as text audio (default: all in the data)"
    )
    shuffle_features: bool = _define_flag(
        False, "control experiment: give each clip the nonverbal features of another clip of its split"
    )
    select_fusion_weight: bool = _define_flag(
        True, "after training, reduce the effect of the nonverbal modalities as far as the validation split allows"
    )
    align: Literal["uniform"] | None = _define_flag(
        None, "distribute unaligned frames evenly over the words, for word-level models"
    )
    context_utterances: int = _define_flag(
        0, "number of preceding transcripts of the same video to pass to the text encoder"
    )
    context_speakers: bool = _define_flag(False, "include the name of each speaker in --context_utterances")
    init_from: str | None = _define_flag(None, "directory or Hub id of a checkpoint to fine-tune")
    revision: str | None = _define_flag(
        None, "branch, tag or commit of --init_from if it is set, otherwise of --text_encoder"
    )
    device: str | None = _define_flag(None, "training device, such as cpu or cuda (default: a GPU if available)")
    license: str | None = _define_flag(None, "license for the model card, such as apache-2.0 or cc-by-nc-4.0")
    trust_remote_code: bool = _define_flag(False, "execute the custom model code of the --init_from checkpoint")
    language: list[str] | None = _define_flag(
        None, "language codes of the data, such as en de (default: detected from the transcripts)"
    )
    max_tokens: int = _define_flag(MAX_TOKENS, "truncate text to this many tokens; truncated clips are counted")
    max_frames: int = _define_flag(
        MAX_FRAMES, "truncate audio and vision features to this many frames; truncated clips are counted"
    )
    max_seconds: float = _define_flag(
        30.0, "truncate the input of a fine-tuned audio or vision encoder to this duration; truncated clips are counted"
    )

    @cached_property
    def pretrained_source(self) -> str:
        """The location of `init_from` at `revision`, or of `text_encoder` if `init_from` is not set."""
        return resolve_revision(self.init_from or self.text_encoder, self.revision)

    @property
    def checkpoint(self) -> str | None:
        """The location of `init_from` at `revision`, if `init_from` is set."""
        return self.init_from and self.pretrained_source

    @property
    def requested_modalities(self) -> list[str]:
        """The lowercase names in `modalities`. Empty if the flag is not set."""
        return parse_modalities(self.modalities or ())


@dataclass
class MSATrainingArguments(TrainingArguments):
    """Extends `TrainingArguments` with the options of `MSATrainer`, and overrides some of its defaults.

    Attributes:
        encoder_learning_rate: The learning rate of the pretrained encoders and word vectors.
        layer_decay: The factor of layer-wise learning rate decay in each pretrained encoder.
        lora_rank: The rank of the pretrained encoders' LoRA adapters. 0 disables LoRA.
        lora_learning_rate: The learning rate of the LoRA adapters.
        average_decay: The per-step decay of the exponential moving average (EMA) of the weights. 0 disables EMA.
        early_stopping_patience: The number of evaluations without improvement before stopping. 0 disables it.
        activation_checkpointing: Whether to recompute the encoders' activations. None enables it with LoRA.
        cuda_graphs: Whether to capture the training step as a CUDA graph where that is supported.
        augment: The names of the waveform augmentations, or "all".
        augment_probability: The probability of applying each augmentation to a training clip.
        missing_protocol: The protocol that removes training and validation inputs, or "none".
        missing_rate: The missing rate of the validation split and, for the "modalities" protocol, of training.
    """

    encoder_learning_rate: float = _define_flag(3e-5, "learning rate of the pretrained encoders and word vectors")
    layer_decay: float = _define_flag(
        1.0, "layer-wise learning rate decay: ratio of each encoder layer's learning rate to that of the next layer"
    )
    lora_rank: int = _define_flag(0, "rank of the encoders' LoRA adapters; 0 fine-tunes all encoder weights")
    lora_learning_rate: float = _define_flag(3e-4, "learning rate of the LoRA adapters")
    average_decay: float = _define_flag(
        0.0, "per-step decay of an EMA of the weights, which is evaluated and saved; 0 disables EMA"
    )
    early_stopping_patience: int = _define_flag(
        3, "stop after this many evaluations without improvement; 0 disables early stopping"
    )
    augment: list[str] | None = _define_flag(
        None, f"waveform augmentations for --finetune_audio_encoder: all, or any of {', '.join(AUGMENTATIONS)}"
    )
    augment_probability: float = _define_flag(0.3, "probability of applying each augmentation to a training clip")
    missing_protocol: Literal["none", "erasure", "modalities"] = _define_flag(
        "none", "train and validate with random tokens and frames (erasure), or entire modalities, removed"
    )
    missing_rate: float = _define_flag(0.5, "rate of --missing_protocol; erasure samples its own rates in training")

    bf16: bool | None = _define_flag(None, "use bf16 mixed precision (default: true if the device has native bf16)")
    activation_checkpointing: bool | None = _define_flag(
        None, "recompute the pretrained encoders' activations to save memory (default: true if --lora_rank is set)"
    )
    cuda_graphs: bool = _define_flag(True, "run single-GPU training steps as CUDA graphs if the model supports it")
    report_to: list[str] = _define_flag(["none"], "experiment trackers, such as tensorboard, wandb or trackio")
    learning_rate: float = _define_flag(1e-3, "learning rate of all parameters outside the pretrained encoders")
    warmup_steps: float = _define_flag(0.1, "number of warmup steps, or the fraction of all steps if less than 1")
    per_device_train_batch_size: int = 32
    per_device_eval_batch_size: int = 32
    optim: str = "adamw_torch_fused"
    train_sampling_strategy: str = "group_by_length"
    eval_strategy: str = "epoch"
    save_strategy: str = "epoch"
    logging_strategy: str = "epoch"
    save_total_limit: int | None = 2
    metric_for_best_model: str = _define_flag(
        "auto",
        "validation metric that selects the checkpoint (default: mae, f1_weighted or weighted_accuracy, by task)",
    )
    restore_callback_states_from_checkpoint: bool = True
    remove_unused_columns: bool = False
    logging_nan_inf_filter: bool = False
    ddp_find_unused_parameters: bool | None = False
    ddp_broadcast_buffers: bool | None = False
    disable_tqdm: bool | None = False

    def __post_init__(self) -> None:
        self._check_supported_options()
        self._check_values()
        self.use_cpu: bool = self.use_cpu or not has_accelerator()
        if self.activation_checkpointing is None:
            # LoRA freezes the encoder's weights, so its activations account for most of the memory.
            self.activation_checkpointing = bool(self.lora_rank)
        if self.bf16 is None:
            has_explicit_precision = self.fp16 or os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no"
            self.bf16 = not has_explicit_precision and has_native_bf16(self.use_cpu)
        # Forked workers share the dataset's memory. Other start methods import torch again and copy the dataset.
        default_start_method = "fork" if sys.platform == "linux" else None
        start_method: str | None = self.dataloader_multiprocessing_context or default_start_method
        self.dataloader_multiprocessing_context: str | None = start_method if self.dataloader_num_workers else None
        if not self.use_cpu and has_cuda():
            self.accelerator_config: Any = self.accelerator_config or {"non_blocking": True}
        super().__post_init__()
        if self.report_to:
            missing_integrations = set(self.report_to) - set(get_available_reporting_integrations())
            if missing_integrations:
                raise InputError(f"report_to includes {min(missing_integrations)}, which is not installed")

    def _check_supported_options(self) -> None:
        for name in ("eval_strategy", "save_strategy"):
            if getattr(self, name) == "no":
                raise InputError(f"{name} cannot be 'no': it is required to select the best checkpoint")
        if self.train_sampling_strategy == "batch_rebalance":
            raise InputError(
                "train_sampling_strategy must be group_by_length, random or sequential, got 'batch_rebalance'"
            )
        launcher_uses_sharding = any(
            os.environ.get(f"ACCELERATE_USE_{backend}", "").lower() == "true" for backend in _SHARDING_BACKENDS
        )
        if launcher_uses_sharding or self.fsdp or self.fsdp_config or self.deepspeed or self.parallelism_config:
            raise InputError(
                "model sharding (FSDP, DeepSpeed, Megatron-LM, parallelism_config) is not supported; "
                "for multi-GPU training with DDP, use `accelerate launch --multi_gpu train.py`"
            )
        if self.resume_from_checkpoint:
            raise InputError(
                "resume_from_checkpoint is not supported; rerun the same command to resume, "
                "or pass --init_from to fine-tune a checkpoint"
            )

    def _check_values(self) -> None:
        for name in _POSITIVE_FIELDS:
            value = getattr(self, name)
            if value < 1:
                raise InputError(f"{name} must be at least 1, got {value}")
        for name in _NON_NEGATIVE_FIELDS:
            value = getattr(self, name)
            if value is not None and not value >= 0:  # the negated comparison also rejects NaN
                raise InputError(f"{name} must be at least 0, got {value}")
        for name in ("dataloader_drop_last", "eval_delay"):
            if getattr(self, name):
                raise InputError(f"{name} is not supported: checkpoint selection requires complete evaluations")
        if not 0 < self.layer_decay <= 1:
            raise InputError(f"layer_decay must be in (0, 1], got {self.layer_decay}")
        if not 0 <= self.average_decay < 1:
            raise InputError(f"average_decay must be in [0, 1), got {self.average_decay}")
        if not 0 <= self.augment_probability <= 1:
            raise InputError(f"augment_probability must be in [0, 1], got {self.augment_probability}")
        if self.missing_protocol != "none":
            check_missing_rates(self.missing_protocol, [self.missing_rate])
        for name in self.augment or ():
            if name not in ("all", *AUGMENTATIONS):
                raise InputError(f"augment must be all, or any of {', '.join(AUGMENTATIONS)}; got {name!r}")
        if self.max_steps <= 0 and self.num_train_epochs <= 0:
            raise InputError(
                f"num_train_epochs or max_steps must be positive, got {self.num_train_epochs} and {self.max_steps}"
            )

    def resolve_best_metric(self, task: Task) -> None:
        """Sets `metric_for_best_model` and `greater_is_better` for a task.

        Args:
            task: The model's task, whose main metric replaces "auto".

        Raises:
            InputError: If the task does not compute the requested metric.
        """
        metric = self.metric_for_best_model.removeprefix("eval_")
        if metric == "auto":
            metric = task.main_metric
        valid_metrics = [*task.metric_names, "loss"]
        if metric not in valid_metrics:
            raise InputError(
                f"metric_for_best_model must be one of {', '.join(valid_metrics)} for this task, got {metric!r}"
            )
        self.metric_for_best_model = metric
        self.greater_is_better = not is_error_metric(metric)

    @property
    def n_gpu(self) -> int:
        """At most 1 per process. With more, the Trainer would scale the batch size and use `DataParallel`."""
        return min(super().n_gpu, 1)

    @property
    def precision(self) -> str:
        """The mixed precision mode, or "fp32" if mixed precision is disabled."""
        return "fp32" if self.mixed_precision == "no" else self.mixed_precision


@dataclass
class Settings:
    """Holds the resolved configuration of a run.

    Attributes:
        run: The model, data and preprocessing arguments.
        source: The options for reading the data source.
        model_class: The model class to train.
        config: The values of the user-settable fields of the model's config.
        training: The Trainer's arguments.
        recipe: The flag values that reproduce the run, as saved in recipe.yaml.
        defaults: The default value of every flag.
    """

    run: RunArguments
    source: SourceOptions
    model_class: type[MSAModel]
    config: dict[str, Any]
    training: MSATrainingArguments
    recipe: dict[str, Any]
    defaults: dict[str, Any]

    @property
    def model_name(self) -> str:
        """The `model_type` of the model's config."""
        return self.model_class.config_class.model_type

    @property
    def raw_modalities(self) -> list[str]:
        """The requested nonverbal modalities whose encoder is part of the model, either trainable or frozen."""
        return [
            modality
            for modality in NONVERBAL_MODALITIES
            if modality in (self.run.requested_modalities or NONVERBAL_MODALITIES)
            and (getattr(self.run, f"finetune_{modality}_encoder") or self.config[f"freeze_{modality}_encoder"])
        ]

    @property
    def immutable_fields(self) -> list[str]:
        """The config fields that cannot change after the weights are initialized."""
        return [entry.name for entry in fields(self.model_class.config_class) if entry.metadata.get("fixed")]
