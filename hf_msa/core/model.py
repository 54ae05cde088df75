"""Base class of all models: input validation, text encoding, loss computation and training hooks."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import AutoConfig, PreTrainedModel, PreTrainedTokenizerBase, ProcessorMixin
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_msa.acceleration.patching import optimize_for_inference
from hf_msa.common.errors import InputError, build_unknown_name_error
from hf_msa.common.features import NONVERBAL_MODALITIES
from hf_msa.common.permissions import apply_umask
from hf_msa.core.alignment import align_stream_uniformly
from hf_msa.core.batch import Batch, Metadata, Scored, Stream
from hf_msa.core.checkpoint_source import CheckpointSourceMixin
from hf_msa.core.configuration import MSAConfig, resolve_annotations
from hf_msa.core.late_fusion import fuse_outputs, mask_nonverbal_inputs
from hf_msa.core.output_hooks import record_attentions, record_hidden_states
from hf_msa.core.pooling import FirstToken
from hf_msa.core.pretrained_encoders import PretrainedEncodersMixin
from hf_msa.core.serialization import push_model, save_checkpoint_copy, save_model_code
from hf_msa.core.text_cache import SharedTextStates, TensorSnapshot
from hf_msa.core.text_masking import clear_masked_tokens, remove_text
from hf_msa.encoders.text import (
    EmbeddingTransform,
    WordVectors,
    build_text_encoder,
    encode_tokens,
    find_summary_token,
    load_text_encoder,
    pool_subword_states,
)
from hf_msa.tasks import Task, build_task

_PASSTHROUGH_INPUT_NAMES = ("labels", "text_states", "word_ids", "piece_words", "state", "clip_index")
_INPUT_NAMES = (
    "input_ids",
    "token_type_ids",
    "attention_mask",
    "utterance_mask",
    "word_mask",
    "encoded_metadata",
    "complete_inputs",
    "missing_rates",
    *_PASSTHROUGH_INPUT_NAMES,
)


@dataclass
class MSAOutput(SequenceClassifierOutput):
    """Holds the output of `MSAModel.forward`.

    Attributes:
        loss: The task loss plus the auxiliary losses, or None without labels.
        logits: Shape (batch, task.width). For regression, these are scores on the label scale.
        hidden_states: If requested, the outputs of `model.encoders` in modality order, then the input of `model.head`.
        attentions: If requested, the attention weights by module name.
        losses: The auxiliary losses by name, or None if there are none.
        new_state: The updated per-clip training state, or None if there is none.
    """

    losses: dict[str, Tensor] | None = None
    new_state: dict[str, Tensor] | None = None


class MSAModel(PretrainedEncodersMixin, CheckpointSourceMixin, PreTrainedModel):
    """Provides input handling, the pretrained encoders, the task loss and serialization for all models.

    A subclass annotates `config` with its `MSAConfig` subclass and implements `build` and `score`. It can also override
    the training hooks, which are called in this order: `own_words`, `start_from_words`, `pretrain`, `start_state` and
    `fit_statistics`.

    By convention, the input layers of each modality are `self.encoders[modality]` and the output layers are
    `self.head`. `output_hidden_states` records these modules, and `--init_from` reinitializes them if they are
    incompatible with the new features or task.

    Args:
        config: The model configuration.
        text_encoder: A pretrained text encoder. If None, a randomly initialized encoder is built from `config`.

    Attributes:
        citation: A BibTeX entry for the model card.
        word_level: Whether every modality is word-aligned, with one time step per word.
        replayable: Whether `score` can be captured in a CUDA graph: it must not read tensor values on the host or use
            Python state or Python randomness. An inherited value is ignored.
        edits_embeddings: Whether `score` passes `edit_embeddings` to `encode_text`. If True, training does not cache
            the hidden states of a frozen text encoder.
        reads_complete_inputs: Whether training with `--missing_protocol` sets `batch.complete`.
        undecayed: Name prefixes of the parameters that are excluded from weight decay.
        reads_text: If False, `unpack` removes the text from every batch. Defaults to whether text is a modality.
    """

    config: MSAConfig
    citation: ClassVar[str] = ""
    word_level: ClassVar[bool] = False
    replayable: ClassVar[bool] = False
    edits_embeddings: ClassVar[bool] = False
    reads_complete_inputs: ClassVar[bool] = False
    undecayed: ClassVar[tuple[str, ...]] = ()
    accepts_loss_kwargs = True
    _supports_sdpa = True
    supports_gradient_checkpointing = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        resolve_annotations(cls, "config")
        super().__init_subclass__(**kwargs)

    def __init__(self, config: MSAConfig, text_encoder: PreTrainedModel | None = None) -> None:
        has_text = "text" in config.modalities
        if has_text and not config.static_text and config.text_config is None:
            config.text_config = AutoConfig.for_model("bert")
        super().__init__(config)
        self.text_encoder: Any
        if has_text and config.static_text:
            text_encoder = WordVectors(config)
        elif has_text:
            text_encoder = text_encoder or build_text_encoder(config.text_config)
        self.register_encoders(text_encoder)
        self.feature_dropout = nn.Dropout(config.feature_dropout)
        self.reads_text = has_text
        self.build(config)
        self.validate_encoders()
        for layer in self.modules():
            if isinstance(layer, FirstToken):
                layer.summary_token = config.summary_token
        self._make_buffers_persistent()
        self._is_constructing = True
        self.post_init()
        self._is_constructing = False
        self.train()

    @classmethod
    def from_text_encoder(cls, name: str, **settings: Any) -> Self:
        """Builds a model with a pretrained text encoder and newly initialized other layers.

        Args:
            name: The Hub id or local directory of the text encoder.
            **settings: Config fields.

        Returns:
            The model, in training mode.
        """
        encoder = load_text_encoder(name)
        settings = {"summary_token": find_summary_token(encoder)} | settings
        # Copy the config: a parent config resets the attention implementation of its sub-configs, which would make the
        # encoder ignore attention masks.
        return cls(cls.config_class(text_config=deepcopy(encoder.config), **settings), encoder)

    @classmethod
    def from_word_vectors(cls, vectors: Tensor, **settings: Any) -> Self:
        """Builds a model with pretrained static embeddings. The config must have `static_text`.

        Args:
            vectors: The embedding table, of shape (vocabulary_size, embedding_size).
            **settings: Config fields.

        Returns:
            The model, in training mode.
        """
        model = cls(cls.config_class(num_pieces=len(vectors), embedding_size=vectors.shape[1], **settings))
        if "text" in model.config.modalities:
            model.text_encoder.weight.detach().copy_(vectors)
        return model

    # Subclasses must implement these methods.

    def build(self, config: Any) -> None:
        """Creates the layers of the model, except its modalities' encoders. The last has `self.task.width` outputs.

        Values that this method assigns to parameters and buffers are preserved, and all buffers are saved.

        Args:
            config: The model configuration.
        """
        raise NotImplementedError

    def score(self, batch: Batch) -> Tensor | Scored:
        """Computes the outputs for a batch. The output for a clip must not depend on padding or on other clips.

        Args:
            batch: The validated inputs.

        Returns:
            Outputs of shape (batch, task.width): scores in [-3, 3] for regression, and logits for other tasks. To add
            auxiliary losses or update per-clip state, wrap them in `Scored`.
        """
        raise NotImplementedError

    # Subclasses can override these training hooks, which are listed in call order.

    @classmethod
    def own_words(cls, tokenizer: PreTrainedTokenizerBase) -> list[str]:
        """Defines the word vocabulary of a model that has per-word parameters.

        Args:
            tokenizer: The tokenizer of the run.

        Returns:
            Lowercase words; empty by default. `batch.word_ids` holds 1-based indices into this list.
        """
        return []

    def start_from_words(self, words: list[str]) -> None:
        """Initializes the per-word parameters of a new model. Does nothing by default.

        Args:
            words: The result of `own_words`.
        """

    def pretrain(self, fit: Callable[["MSAModel", int], None]) -> None:
        """Runs a pretraining stage before the first training step. Does nothing by default.

        Args:
            fit: `fit(model, epochs)` trains any `MSAModel` on the training data of the run.
        """

    def start_state(self, labels: Tensor) -> dict[str, Tensor]:
        """Initializes per-clip training state, which `score` reads as `batch.state`.

        Args:
            labels: The labels of all training clips.

        Returns:
            Tensors by name, each indexed by training clip along axis 0; empty by default.
        """
        return {}

    def fit_statistics(self, batches: Iterable[Mapping[str, Tensor]]) -> None:
        """Computes statistics of the training data at the end of a run. Does nothing by default.

        Args:
            batches: The processor outputs for batches of training clips.
        """

    # Subclasses call these members from `build` and `score`.

    @property
    def task(self) -> Task:
        """The task of the config, which defines the output size (`task.width`), the loss and the metrics."""
        return build_task(self.config)

    @property
    def nonverbal(self) -> list[str]:
        """The modalities of the model other than text."""
        return [modality for modality in self.config.modalities if modality != "text"]

    def encode_text(self, batch: Batch, edit_embeddings: EmbeddingTransform | None = None) -> Tensor:
        """Runs the text encoder, or returns its cached hidden states if the inputs are unmodified.

        Args:
            batch: The batch to encode.
            edit_embeddings: Transforms the (batch, tokens, hidden_size) input of the first encoder layer. A model that
                passes it should set `edits_embeddings`.

        Returns:
            The last hidden states, of shape (batch, tokens, config.width("text")).
        """
        is_cache_valid = batch.text_snapshot and batch.text_snapshot.matches(batch.input_ids, batch.token_mask)
        if batch.text_states is not None and is_cache_valid and edit_embeddings is None:
            return batch.text_states.to(self.dtype)
        if batch.shared_text_states and edit_embeddings is None:
            encode = partial(encode_tokens, self.text_encoder)
            return batch.shared_text_states.encode_once(encode, batch.input_ids, batch.token_mask).to(self.dtype)
        return encode_tokens(self.text_encoder, batch.input_ids, batch.token_mask, edit_embeddings).to(self.dtype)

    def streams(self, batch: Batch) -> dict[str, Stream]:
        """Returns the masked sequence of each modality of the model.

        Args:
            batch: The batch to encode.

        Returns:
            The (values, mask) pairs in the order of `modalities`. The text values are the hidden states of the
            encoder: one per token or, for a `word_level` model, the mean over the tokens of each word.
        """
        if "text" not in self.config.modalities:
            return dict(batch.frames)
        states = self.encode_text(batch)
        mask = batch.utterance_mask
        if batch.word_mask is not None and batch.piece_words is not None:
            states = pool_subword_states(states, batch.piece_words, batch.word_mask.shape[1])
            mask = batch.word_mask
        return {"text": (states, mask), **batch.frames}

    def summaries(self, batch: Batch) -> dict[str, Tensor]:
        """Computes the pooled representation of each modality.

        Args:
            batch: The batch to encode.

        Returns:
            The result of `self.encoders[modality](values, mask)` for each item of `streams(batch)`.
        """
        return {modality: self.encoders[modality](*stream) for modality, stream in self.streams(batch).items()}

    # Users of a model call these members.

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        audio_features: Tensor | None = None,
        vision_features: Tensor | None = None,
        encoded_metadata: Tensor | None = None,
        # `Trainer` removes dataset columns that are not in this signature, and `processor.collate` requires these.
        text: None = None,
        context: None = None,
        video_id: None = None,
        audio_kind: None = None,
        vision_kind: None = None,
        feature_rows: None = None,
        **inputs: Any,
    ) -> MSAOutput:
        """Computes the logits, and the loss if `labels` is passed, for the output of `MSAProcessor`.

        A call in training mode clears `config.calibration` and `config.late_fusion`, which are valid only for the
        weights that they were fitted on.

        Args:
            input_ids: Token ids of shape (batch, tokens).
            attention_mask: Shape (batch, tokens); nonzero at valid tokens. By default, all tokens are valid.
            labels: Shape (batch,) for regression and classification, or (batch, num_labels) for multi-label tasks.
            num_items_in_batch: The number of label elements in the entire optimizer step. `Trainer` passes it to scale
                the loss for gradient accumulation.
            output_attentions: Whether to return attention weights. Defaults to the config value.
            output_hidden_states: Whether to return hidden states. Defaults to the config value.
            return_dict: If False, the output is converted to a tuple.
            audio_features: Standardized features of shape (batch, frames, config.audio_width), or None if absent.
                For a model with an audio encoder, 20 ms frames of the waveform, of shape (batch, frames, 320).
            vision_features: Standardized features of shape (batch, frames, config.vision_width), or None if absent.
                For a model with a vision encoder, flattened face crops.
            encoded_metadata: Shape (batch, len(config.metadata_sizes)). It is ignored without `labels`.
            text: Must be None. Declared so that `Trainer` passes this dataset column to `MSAProcessor.collate`.
            context: Must be None; see `text`.
            video_id: Must be None; see `text`.
            audio_kind: Must be None; see `text`.
            vision_kind: Must be None; see `text`.
            feature_rows: Must be None; see `text`.
            **inputs: The other processor outputs: `audio_mask`, `vision_mask`, `utterance_mask`, `word_mask`,
                `word_ids`, `piece_words`, and `{modality}_features` and `{modality}_mask` of any other modality.

        Returns:
            An `MSAOutput` with `logits` of shape (batch, task.width).

        Raises:
            InputError: The inputs are invalid for this model, or `score` returns a tensor with an invalid shape.
        """
        if any(column is not None for column in (text, context, video_id, audio_kind, vision_kind, feature_rows)):
            raise InputError(
                "forward received raw dataset columns instead of processor outputs; "
                "pass data_collator=processor.collate to the Trainer"
            )
        if self.training and (self.config.calibration or self.config.late_fusion):
            self.config.calibration = self.config.late_fusion = None
        batch = self.unpack(
            input_ids=input_ids,
            attention_mask=attention_mask,
            labels=labels,
            audio_features=audio_features,
            vision_features=vision_features,
            encoded_metadata=encoded_metadata,
            **inputs,
        )
        task = self.task
        late_fusion = self.config.late_fusion or {}
        text_outputs = self._score_text_only(batch) if late_fusion else None
        if output_attentions is None:
            output_attentions = self.config.output_attentions
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        with (
            record_attentions(self) if output_attentions else nullcontext() as attentions,
            record_hidden_states(self) if output_hidden_states else nullcontext() as recorded_states,
        ):
            result = self.score(batch)
        if isinstance(result, Tensor):
            result = Scored(result)
        self._check_score_shapes(result, expected_shape=(input_ids.shape[0], task.width))

        if text_outputs is not None:
            result.outputs = fuse_outputs(
                result.outputs, text_outputs, batch.input_ids, batch.utterance_mask, late_fusion
            )
        logits = task.logits(result.outputs)
        loss = None
        if labels is not None:
            loss = task.loss(logits, labels) + sum(result.losses.values())
            if num_items_in_batch is not None:
                loss = loss * labels.numel() / num_items_in_batch
        hidden_states: Any = recorded_states
        if recorded_states:
            hidden_states = tuple(state for state in recorded_states if state is not None)
        output = MSAOutput(loss, logits, hidden_states, attentions, result.losses or None, result.new_state or None)
        return output.to_tuple() if return_dict is False else output

    def unpack(self, **inputs: Any) -> Batch:
        """Validates the processor output and converts it to the argument of `score`.

        It runs the audio and vision encoders, if the model has them. In training mode, it also applies
        `modality_dropout`, `feature_shift` and `feature_dropout`.

        Args:
            **inputs: The output of `MSAProcessor`, optionally with `labels`.

        Returns:
            The batch, with masked inputs cleared. An absent modality has a fully masked stream.

        Raises:
            InputError: An input name is unknown, or the inputs do not match the config.
        """
        self._check_input_names(inputs)
        input_ids = inputs["input_ids"]
        masks = {name: mask.bool() for name, mask in inputs.items() if name.endswith("_mask") and mask is not None}
        token_mask = masks.get("attention_mask")
        if token_mask is None:
            token_mask = torch.ones_like(input_ids, dtype=torch.bool)
        word_mask = masks.get("word_mask") if self.word_level else None
        if self.word_level and word_mask is None:
            raise InputError("word_mask is required for a word-level model; use the processor saved with the model")
        frames = {
            modality: self._prepare_stream(modality, inputs, masks.get(f"{modality}_mask"), word_mask)
            for modality in self.nonverbal
        }
        passthrough_inputs: dict[str, Any] = {name: inputs.get(name) for name in _PASSTHROUGH_INPUT_NAMES}
        utterance_mask = masks["utterance_mask"] & token_mask if "utterance_mask" in masks else token_mask
        batch = Batch(input_ids, token_mask, utterance_mask, frames, word_mask=word_mask, **passthrough_inputs)
        if batch.labels is not None and inputs.get("encoded_metadata") is not None:
            columns = zip((self.config.metadata_sizes or {}).items(), inputs["encoded_metadata"].unbind(1), strict=True)
            batch.metadata = Metadata({name: values.long() if size else values for (name, size), values in columns})
        if inputs.get("complete_inputs"):
            batch.complete = self.unpack(**inputs["complete_inputs"])
            batch.missing_rates = dict(zip(self.config.modalities, inputs["missing_rates"].unbind(1), strict=True))
        if not self.reads_text:
            return remove_text(batch)
        pad_token_id = getattr(self.config.text_config, "pad_token_id", None) or 0
        batch = clear_masked_tokens(batch, max(pad_token_id, 0))
        if batch.text_states is not None:
            batch.text_snapshot = TensorSnapshot(batch.input_ids, batch.token_mask)
        return batch

    def train(self, mode: bool = True) -> Self:
        """Sets the training mode. A frozen encoder remains in eval mode, without gradients.

        Args:
            mode: True for training mode, False for eval mode.

        Returns:
            The model.
        """
        super().train(mode)
        # Freeze on every call, because `from_pretrained` sets `requires_grad=True` on all parameters.
        self.freeze_encoders()
        return self

    def encode_text_in_bf16(self) -> None:
        """Casts only the text encoder to bfloat16 in place. See `encode_in_bf16`."""
        encoder = getattr(self, "text_encoder", None)
        if isinstance(encoder, PreTrainedModel):
            encoder.bfloat16()

    def fixed_weights(self) -> AbstractContextManager[None]:
        """Optimizes the model for inference: prepacked oneDNN weights on CPU, CUDA graphs on GPU.

        Returns:
            A context manager that enables the optimizations. Do not modify the weights inside the context.
        """
        return optimize_for_inference(self)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the layers that `build` creates, which can differ from that of the pretrained encoders."""
        encoders = self.pretrained_encoders
        for name, module in self.named_children():
            if name in encoders:
                continue
            parameter = next(module.parameters(), None)
            if parameter is not None:
                return parameter.dtype
        return super().dtype

    def save_pretrained(self, save_directory: str | PathLike, *args: Any, **kwargs: Any) -> None:
        """Saves the weights, the config, and the code of the model and its pipeline.

        Args:
            save_directory: The output directory.
            *args: Passed to `PreTrainedModel.save_pretrained`.
            **kwargs: Passed to `PreTrainedModel.save_pretrained`.

        Raises:
            InputError: `push_to_hub=True` is passed. Call `push_to_hub` instead.
        """
        if kwargs.get("push_to_hub"):
            raise InputError(
                "push_to_hub=True is not supported: call model.push_to_hub(repo_id), which also uploads the processor "
                "and the model card"
            )
        save_model_code(self, save_directory)
        super().save_pretrained(save_directory, *args, **kwargs)
        apply_umask(*Path(save_directory).glob("model*.safetensors"))

    def save_with_processor(self, save_directory: str | PathLike, processor: ProcessorMixin, **options: Any) -> None:
        """Saves a complete checkpoint, including the processor and the Inference Endpoints handler.

        The results and the model card of the source checkpoint are copied if the weights are unchanged.

        Args:
            save_directory: The output directory.
            processor: The processor of the model.
            **options: Passed to `save_pretrained`.
        """
        save_checkpoint_copy(self, processor, save_directory, **options)

    def push_to_hub(self, repo_id: str, *, processor: ProcessorMixin | None = None, **options: Any) -> str:
        """Uploads a self-contained checkpoint to the Hub. A new repo is private by default.

        Args:
            repo_id: The repo id, with or without its namespace.
            processor: The processor to upload. Defaults to the processor of the source checkpoint.
            **options: `private`, `token`, `license`, `revision`, and arguments of `HfApi.create_commit`.

        Returns:
            The URL of the commit.

        Raises:
            InputError: There is no processor, the repo is public and `private` is not False, or an edit on the Hub
                conflicts with a local change.
        """
        return push_model(self, processor, repo_id, **options)

    def _score_text_only(self, batch: Batch) -> Tensor:
        """Scores `batch` without its nonverbal inputs. The next call of `score` on `batch` reuses the text states."""
        batch.shared_text_states = SharedTextStates()
        result = self.score(mask_nonverbal_inputs(batch))
        batch.shared_text_states.is_second_pass = True
        return result if isinstance(result, Tensor) else result.outputs

    def _check_input_names(self, names: Iterable[str]) -> None:
        modalities = dict.fromkeys([*NONVERBAL_MODALITIES, *self.nonverbal])
        suffixes = ("features", "mask", "states")
        valid_names = [*_INPUT_NAMES, *(f"{modality}_{suffix}" for modality in modalities for suffix in suffixes)]
        for name in names:
            if name not in valid_names:
                raise build_unknown_name_error("input", name, valid_names)

    def _check_score_shapes(self, result: Scored, expected_shape: tuple[int, int]) -> None:
        if result.outputs.shape != expected_shape:
            raise InputError(
                f"{type(self).__name__}.score must return shape {expected_shape}, got {tuple(result.outputs.shape)}"
            )
        for name, loss in result.losses.items():
            if loss.ndim:
                raise InputError(f"loss {name!r} must be a scalar mean over the batch, got shape {tuple(loss.shape)}")

    def _prepare_stream(
        self, modality: str, inputs: Mapping[str, Any], mask: Tensor | None, word_mask: Tensor | None
    ) -> Stream:
        """Validates, encodes, augments and masks the features of one nonverbal modality."""
        config = self.config
        input_ids = inputs["input_ids"]
        features = inputs.get(f"{modality}_features")
        feature_dim = self.get_input_width(modality)
        if features is None:
            # With one masked frame every layer still runs, so that no DDP process skips a gradient all-reduce.
            features = torch.zeros(input_ids.shape[0], 1, feature_dim, device=input_ids.device)
            mask = features[..., 0].bool()
        if features.shape[-1] != feature_dim:
            raise InputError(f"{modality}_features must have feature dimension {feature_dim}, got {features.shape[-1]}")
        if mask is None:
            mask = features.new_ones(features.shape[:2]).bool()
        if encoder := self.raw_input_encoders.get(modality):
            features, mask = encoder(features, mask, inputs.get(f"{modality}_states"))
            if word_mask is not None:
                features, mask = align_stream_uniformly(features, mask, word_mask)
        features = features.to(self.dtype)
        if word_mask is not None:
            # Pad to the number of words, because trailing words can have no features.
            padding_length = word_mask.shape[1] - mask.shape[1]
            if padding_length < 0:
                raise InputError(
                    f"{modality}_features must have one frame per word, got {mask.shape[1]} frames for "
                    f"{word_mask.shape[1]} words; use the processor saved with the model"
                )
            features = pad(features, (0, 0, 0, padding_length))
            mask = pad(mask, (0, padding_length))
        if self.training:
            if config.modality_dropout and len(config.modalities) > 1:
                mask = mask & (torch.rand(len(mask), 1, device=mask.device) >= config.modality_dropout)
            if config.feature_shift:
                features = features + config.feature_shift * torch.randn_like(features[:, :1])
            features = self.feature_dropout(features)
        return features.where(mask[..., None], 0), mask

    def _make_buffers_persistent(self) -> None:
        """Adds all buffers to the state dict, because transformers leaves unsaved buffers uninitialized on load."""
        encoders = self.pretrained_encoders  # transformers initializes the buffers of its own models.
        for module_name, module in self.named_modules():
            if module_name.partition(".")[0] in encoders:
                continue
            for name, buffer in list(module.named_buffers(recurse=False)):
                module.register_buffer(name, buffer, persistent=True)

    def _init_weights(self, module: nn.Module) -> None:
        # The PyTorch default initialization works better for these small layers than the transformers std of 0.02.
        reset_parameters = getattr(module, "reset_parameters", None)
        if not reset_parameters:
            return
        # torch layers are initialized by their constructors, and a second reset would discard values set in `build`.
        is_initialized = self._is_constructing and reset_parameters.__module__.startswith("torch.")
        if not is_initialized:
            reset_parameters()
