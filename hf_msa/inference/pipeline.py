"""The `multimodal-sentiment` pipeline: batched inference on text, features and raw media."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from os import PathLike
from typing import Any

import torch
from transformers import Pipeline

from hf_msa.acceleration.patching import disable_tf32, patch_cpu_kernels
from hf_msa.common.errors import InputError, MediaError, build_unknown_name_error
from hf_msa.common.iteration import batched
from hf_msa.common.locks import get_lock
from hf_msa.core.capabilities import SupportsSubsets
from hf_msa.core.context import add_context, select_order_columns
from hf_msa.core.processor import Clip, TokenizedClip, TruncationWarning
from hf_msa.extraction.extractor import Extractor
from hf_msa.extraction.stages import ExtractionEvent
from hf_msa.inference.aggregation import (
    EMPTY_INPUT_REASON_PREFIX,
    compute_mean_result,
    group_by_speaker,
    summarize_speech,
)
from hf_msa.inference.batching import batch_by_length, iterate_sort_windows
from hf_msa.inference.inputs import is_plain_dataset, to_clips, to_rows
from hf_msa.inference.language_check import LanguageCheck
from hf_msa.inference.media_clips import UTTERANCE_KEYS, ExtractedClip, extract_media_clips
from hf_msa.inference.request_validation import open_request
from hf_msa.media.config import ExtractorSettings
from hf_msa.media.in_memory import is_in_memory
from hf_msa.media.languages import infer_tokenizer_languages
from hf_msa.tasks import Result, Task

UTTERANCE_WINDOW_SIZE = 512  # The number of utterances that are sorted by length and scored together.
MIN_BATCHES_FOR_PREPACKING = 8  # With fewer batches, copying the weights costs more than prepacking saves.
MIN_TOKEN_LIMIT = 3
DEFAULT_CALL_OPTIONS = {
    "subsets": False,
    "abstain": True,
    "output_hidden_states": False,
    "truncation": True,
    "max_length": None,
}
_IGNORED_OPTIONS = ("padding", "num_workers")  # Accepted for compatibility with other pipelines; they affect no score.


class MSAPipeline(Pipeline):
    """Predicts sentiment or emotion from text, audio and vision. Threads can share an instance.

    A clip is one of:

    - a string of text;
    - media: a file path, the bytes of a file, or a waveform as `{"array": samples, "sampling_rate": 16000}`;
    - a dict with any of `text`, `context` (the preceding utterances), `speaker`, and `{modality}_features` such as
      `audio_features`, of shape (num_frames, feature_dim);
    - a dict with `media` and any of `text`, `start` and `end`, where times are in seconds.

    The result for a clip is a dict with these keys:

    - `label`: the polarity (regression; `neutral` only if the checkpoint has a neutral band), the
      class name (classification) or a list of names (multi-label).
    - `score`: the prediction on the scale of the training labels (regression), or else the highest probability.
    - `probabilities`: the probability of each label name. Not present for regression.
    - `scores`: for regression with several targets, the prediction of each. The other keys describe the first target.
    - `truncated`: whether the clip exceeded the model's length limits.
    - `reason`: why the pipeline abstains, if the clip has no usable modality or is in an unsupported language.
      `label`, `score` and the other predictions are then None, unless `abstain=False`.
    - `confidence`: on a calibrated checkpoint, the probability that `label` is correct. For multi-label, the
      probability of each label name.
    - `low`, `high`: on a calibrated regression checkpoint, the bounds of the prediction interval.
    - `modalities`: on a calibrated checkpoint, the modalities present in the clip, which select the calibration.
    - `subsets`: with `subsets=True`, the prediction for each subset of the modalities, under keys such as
      `text+audio`.
    - `hidden_states`: with `output_hidden_states=True`, the input vector of the prediction head.
    - `utterances`: for media, the result of each utterance, with its `start`, `end`, `text`, `speaker` and
      `transcript_confidence`. The top-level prediction is their duration-weighted mean; `subsets` and `hidden_states`
      appear only in the utterances.
    - `speakers`: for media, the mean result of each known speaker, with the talk time in `seconds`, the
      `utterance_count` and the `timeline`.
    - `notes`: for media, any warnings about the file, such as corrupt packets or unused subtitles.

    Args:
        *args: Passed to `transformers.Pipeline`. The first is the model.
        transcriber: Hub id of a Whisper model that overrides the checkpoint's ASR model.
        aligner: Hub id of a CTC model that overrides the checkpoint's forced alignment model.
        **kwargs: Arguments of `transformers.Pipeline`, such as `processor` and `device`, and defaults for
            `batch_size` and the other options of `__call__`.

    Attributes:
        on_batch: Optional progress callback, called with the clip count of each completed batch.
        on_utterance: Optional progress callback, called with the end time in seconds of each extracted utterance.

    Raises:
        InputError: If the processor's feature dimensions do not match the model's, or an option is unknown.

    Example:
        ```python
        scorer = transformers.pipeline("multimodal-sentiment", model="out/checkpoint", trust_remote_code=True)
        scorer("the acting was wonderful")  # {"label": "positive", "score": 1.4, "truncated": False}
        ```
    """

    _load_processor = True
    _load_tokenizer = False
    _load_image_processor = False
    _load_video_processor = False
    _load_feature_extractor = False

    def __init__(self, *args: Any, transcriber: str | None = None, aligner: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.batch_size = kwargs.get("batch_size")
        self.on_batch: Callable[[int], object] | None = None
        self.on_utterance: Callable[[float], object] | None = None
        option_overrides = {name: kwargs[name] for name in DEFAULT_CALL_OPTIONS if kwargs.get(name) is not None}
        self.options = DEFAULT_CALL_OPTIONS | option_overrides
        model_overrides = {"transcriber": transcriber, "aligner": aligner}
        self.extractor_overrides = {field: model_id for field, model_id in model_overrides.items() if model_id}
        self._check_feature_dims()

    def _check_feature_dims(self) -> None:
        features = getattr(self.processor, "features", {})
        for modality in self.model.nonverbal:
            actual_dim = self.processor.get_feature_spec(modality).width if modality in features else None
            expected_dim = self.model.get_input_width(modality)
            if actual_dim != expected_dim:
                raise InputError(
                    f"the processor does not match the model: {modality} feature dimension is {actual_dim}, expected "
                    f"{expected_dim}; copy processor_config.json from the model's checkpoint"
                )

    def __call__(self, inputs: Any, batch_size: int | None = None, subsets: bool | None = None, **options: Any) -> Any:
        """Scores one or more clips. An option that is omitted or None keeps its value from the constructor.

        Args:
            inputs: A clip, or a list, dataset, DataFrame or generator of clips.
            batch_size: Maximum clips per batch. Defaults to 128 on CPU and 1024 on GPU. It also limits the batches of
                media files and of ASR inputs.
            subsets: Whether to add `subsets` to each result. Requires `has_subsets`. Defaults to False.
            **options: Any of the following.

                - `abstain` (default True): if False, a clip with a `reason` is still scored.
                - `output_hidden_states` (default False): whether to add `hidden_states` to each result.
                - `truncation` (default True): if False, a clip that exceeds the length limits raises `InputError`.
                - `max_length`: a token limit lower than the processor's. Must be at least 3.

        Returns:
            A result dict for a single clip, a list of results for a list, dataset or DataFrame, and a generator of
            results for a generator. Results are in input order; the class docstring lists their keys.

        Raises:
            InputError: If a clip or an option is invalid, or a media file cannot be read.
        """
        if isinstance(inputs, str | PathLike | Mapping) or is_in_memory(inputs):
            return self([inputs], batch_size, subsets, **options)[0]
        if not isinstance(inputs, Sized):
            return self.stream(inputs, batch_size, subsets, **options)
        results = list(self.stream(inputs, batch_size, subsets, **options))
        truncated_count = sum(result["truncated"] for result in results)
        if truncated_count:
            processor = self._get_processor(self._resolve_options(options)["max_length"])
            message = processor.describe_truncation(truncated_count, len(results))
            warnings.warn(message, TruncationWarning, stacklevel=2)
        return results

    def stream(
        self, inputs: Any, batch_size: int | None = None, subsets: bool | None = None, **options: Any
    ) -> Iterator[Result]:
        """Scores clips lazily, in bounded memory. Unlike `__call__`, it emits no `TruncationWarning`.

        Args:
            inputs: A list, dataset, DataFrame or generator of clips.
            batch_size: Maximum clips per batch.
            subsets: Whether to add `subsets` to each result.
            **options: The options of `__call__`.

        Yields:
            The result of each clip, in input order.

        Raises:
            InputError: If a clip or an option is invalid, or a media file cannot be read.
        """
        options = self._resolve_options(options | {"subsets": subsets})
        if options["subsets"] and not self.has_subsets:
            raise InputError(
                f"subsets is not supported: model type {self.model.config.model_type!r} does not score subsets of "
                "the modalities"
            )
        processor = self._get_processor(options["max_length"])
        for is_media, clips in groupby(self.to_clips(inputs), lambda clip: clip.get("media") is not None):
            if is_media:
                for result in self.score_recordings(clips, batch_size, **options):
                    if isinstance(result, MediaError):
                        raise result
                    yield result
            else:
                for window in iterate_sort_windows(clips):
                    processor.check_frame_alignment(window)
                    yield from self._score_clips(processor.tokenize(window), batch_size or self.batch_size, options)

    def _score_clips(self, clips: list[TokenizedClip], batch_size: int | None, options: dict[str, Any]) -> list[Result]:
        truncation = options["truncation"]
        if truncation in (False, "do_not_truncate") and any(clip.truncated for clip in clips):
            raise InputError(
                f"a clip exceeds the model's length limits (max_length={options['max_length']}, "
                f"max_tokens={self.processor.max_tokens}, max_frames={self.processor.max_frames}) "
                f"and truncation={truncation!r}"
            )
        on_cpu = self.device.type == "cpu"
        batches = list(batch_by_length([clip.length for clip in clips], batch_size, on_cpu))
        should_prepack = on_cpu and len(batches) >= MIN_BATCHES_FOR_PREPACKING
        results: dict[int, Result] = {}
        with (
            get_lock(self.model),  # The patches below and the hooks of a forward pass modify the shared model.
            self.model.fixed_weights() if should_prepack else patch_cpu_kernels(self.model),
            disable_tf32(self.model),
        ):
            for indices in batches:
                batch_results = self.run_single([clips[index] for index in indices], {}, options, options)
                results.update(zip(indices, batch_results, strict=True))
                if self.on_batch:
                    self.on_batch(len(indices))
        return [results[index] for index in range(len(clips))]

    def score_recordings(
        self, inputs: Iterable[Any], batch_size: int | None = None, **options: Any
    ) -> Iterator[Result | MediaError]:
        """Scores media files lazily, with batches that span files, and continues after an unreadable file.

        Args:
            inputs: Values that `utterances` accepts.
            batch_size: Maximum files, ASR inputs and clips per batch.
            **options: The options of `__call__`.

        Yields:
            For each file in order, its result or the error that makes it unreadable.

        Raises:
            InputError: If an option is invalid, or the checkpoint cannot extract its features from raw media.
        """
        if isinstance(inputs, str | PathLike | Mapping) or is_in_memory(inputs):
            inputs = [inputs]
        utterances: list[Result] = []
        for utterance, error in self._score_media(inputs, batch_size, options):
            if utterance is None:
                yield error or self.aggregate_utterances(utterances)
                utterances = []
            else:
                utterances.append(utterance)

    def utterances(
        self, media: Any, subsets: bool | None = None, batch_size: int | None = None, **options: Any
    ) -> Iterator[Result]:
        """Scores the utterances of a media file lazily.

        Args:
            media: A path, the bytes of a file, a waveform dict, or a dict with `media` and any of `text`, `start`
                and `end`. A time range is one utterance, as is a file of up to 30 seconds with `text`.
            subsets: Whether to add `subsets` to each result.
            batch_size: Maximum ASR inputs and clips per batch.
            **options: The options of `__call__`.

        Yields:
            The result of each utterance in order of `start`, with `end`, `text`, `speaker`, `transcript_confidence`
            and any `notes`.

        Raises:
            InputError: If the media cannot be read, or the checkpoint cannot extract its features from raw media.
        """
        yield from _unwrap_events(self._score_media([media], batch_size, options | {"subsets": subsets}))

    def extract_clips(self, media: Any) -> Iterator[Clip]:
        """Extracts the text and features of each utterance of a media file, without scoring them.

        Args:
            media: The same as for `utterances`. If a dict also has `audio_features` or `vision_features`, they
                replace the extracted features and the file is not segmented.

        Yields:
            Clips with the keys of an utterance, `context` and features, and any `reason`.

        Raises:
            InputError: If the media cannot be read, or the checkpoint cannot extract its features from raw media.
        """
        for events in self._extract_batches([media], self.batch_size):
            yield from _unwrap_events(events)

    def _extract_batches(self, inputs: Iterable[Any], batch_size: int | None) -> Iterator[Iterator[ExtractionEvent]]:
        context_options = (self.processor.context_utterances, self.processor.context_speakers)
        return extract_media_clips(self.extractor, inputs, *context_options, batch_size, self.on_utterance)

    def _score_media(
        self, inputs: Iterable[Any], batch_size: int | None, options: dict[str, Any]
    ) -> Iterator[ExtractionEvent]:
        """Yields the extraction events, with each clip replaced by its result."""
        for events in self._extract_batches(inputs, batch_size or self.batch_size):
            for window in batched(events, UTTERANCE_WINDOW_SIZE):
                results = self.stream([event.clip for event in window if event.clip], batch_size, **options)
                for clip, error in window:
                    utterance = clip and {key: clip[key] for key in UTTERANCE_KEYS if key in clip} | next(results)
                    yield ExtractionEvent(utterance, error)

    def answer(self, request: Any) -> Any:
        """Handles a request from an untrusted client. Size limits apply, and no path or URL is opened.

        Args:
            request: `{"inputs": ..., "parameters": ...}`. `inputs` is a clip or a list of clips, with media as
                base64, bytes or a waveform dict. The optional `parameters` are `subsets`, `abstain`, `truncation`
                and `max_length`.

        Returns:
            A result dict, or a list of them if `inputs` is a list.

        Raises:
            InputError: If the request is malformed or too large.
        """
        with open_request(request, self.model.nonverbal) as (inputs, options):
            return self(inputs, **options)

    def aggregate_utterances(self, utterances: list[Result]) -> Result:
        """Computes the result of a media file as the duration-weighted mean of its scored utterances.

        Args:
            utterances: All the results that `utterances` yields for one file.

        Returns:
            A result with `utterances`, `speakers` and any `notes`. It has a `reason` and no score if no utterance was
            scored, or if more of the speech is unscored than scored.
        """
        result = self._compute_mean_result(utterances)
        notes = [note for utterance in utterances for note in utterance.get("notes", ())]
        if notes:
            result["notes"] = list(dict.fromkeys(notes))
        speakers = {
            speaker: self._compute_mean_result(group) | summarize_speech(group)
            for speaker, group in group_by_speaker(utterances).items()
            if speaker is not None
        }
        return result | {"speakers": speakers, "utterances": utterances}

    def _compute_mean_result(self, utterances: list[Result]) -> Result:
        task = self.model.task
        return compute_mean_result(utterances, task, partial(self._build_result, task))

    @cached_property
    def extractor(self) -> Extractor:
        """The feature extractor for raw media, created on first access."""
        return Extractor(self.get_extractor_settings(), self.device, self.languages)

    def get_extractor_settings(self, provided_modalities: Sequence[str] = ()) -> ExtractorSettings:
        """Returns the settings with which features are extracted from raw media.

        Args:
            provided_modalities: Modalities whose features the caller supplies, so that they need no extraction.

        Returns:
            The checkpoint's settings, with the `transcriber` and `aligner` overrides of the constructor.

        Raises:
            InputError: If the model requires features that cannot be extracted from raw media.
        """
        return replace(self.processor.get_extractor_settings(provided_modalities), **self.extractor_overrides)

    @property
    def languages(self) -> list[str]:
        """The codes of the training languages. Empty if they are unknown, which disables the language checks."""
        if self.processor.languages is None:
            return infer_tokenizer_languages(self.processor.tokenizer)
        return self.processor.languages

    @cached_property
    def _language_check(self) -> LanguageCheck:
        return LanguageCheck(self.languages, self.processor.tokenizer)

    @property
    def has_subsets(self) -> bool:
        """Whether the model supports `subsets=True`."""
        return isinstance(self.model, SupportsSubsets)

    def to_clips(self, inputs: Any) -> Iterable[Clip]:
        """Converts inputs to clip dicts, without decoding media.

        Args:
            inputs: A list, dataset, DataFrame or generator of clips.

        Returns:
            One dict per input, with `context` added if the model uses preceding utterances.
        """
        inputs = to_rows(inputs)
        clips = to_clips(inputs, self.model.nonverbal)
        if not self.processor.context_utterances:
            return clips
        order_rows: Any = None
        if isinstance(inputs, Sized) and is_plain_dataset(inputs):
            order_rows = select_order_columns(inputs)
        elif isinstance(inputs, Sized):
            clips = order_rows = list(clips)
        return add_context(clips, order_rows, self.processor.context_utterances, self.processor.context_speakers)

    def save_pretrained(self, save_directory: str | PathLike, **options: Any) -> None:
        """Saves a complete checkpoint, including the processor, which the inherited method omits.

        Args:
            save_directory: The output directory.
            **options: Passed to the model's `save_with_processor`.
        """
        self.model.save_with_processor(save_directory, self.processor, **options)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Uploads a complete checkpoint to the Hugging Face Hub.

        Args:
            repo_id: The repository, as `namespace/name`.
            **options: Passed to the model's `push_to_hub`. A new repository is private unless `private=False`.

        Returns:
            The URL that the model's `push_to_hub` returns.
        """
        return self.model.push_to_hub(repo_id, processor=self.processor, **options)

    def _sanitize_parameters(self, **parameters: Any) -> tuple[dict, dict, dict]:
        forward_parameters = {}
        for name, value in parameters.items():
            if name in _IGNORED_OPTIONS:
                continue
            if name not in DEFAULT_CALL_OPTIONS:
                valid_names = ["batch_size", *DEFAULT_CALL_OPTIONS]
                raise build_unknown_name_error(f"option (valid options: {', '.join(valid_names)}):", name, valid_names)
            if value is not None:
                forward_parameters[name] = value
        return {}, forward_parameters, {}

    def _resolve_options(self, call_options: dict[str, Any]) -> dict[str, Any]:
        _, overrides, _ = self._sanitize_parameters(**call_options)
        return self.options | overrides

    def _get_processor(self, max_length: int | None) -> Any:
        """Returns the processor, or a copy whose token limit is at most `max_length`."""
        if max_length is None:
            return self.processor
        if max_length < MIN_TOKEN_LIMIT:
            raise InputError(f"max_length must be at least {MIN_TOKEN_LIMIT}, got {max_length}")
        processor = copy(self.processor)
        processor.max_tokens = min(processor.max_tokens, max_length)
        return processor

    def get_inference_context(self) -> Any:
        """Returns `torch.inference_mode`, the context of the forward pass."""
        return torch.inference_mode

    def preprocess(self, clips: list[TokenizedClip]) -> dict[str, Any]:
        """Pads a batch of tokenized clips, and records each clip's modalities and abstention reason."""
        batch = self.processor.pad(clips)
        is_present = {modality: batch[f"{modality}_mask"].any(1).tolist() for modality in self.model.nonverbal}
        is_present["text"] = [clip.has_known_tokens for clip in clips]
        modalities = [
            [modality for modality in self.model.config.modalities if is_present[modality][index]]
            for index in range(len(clips))
        ]
        metadata = _BatchMetadata(
            truncated=[clip.truncated for clip in clips],
            reasons=list(map(self._get_abstention_reason, clips, modalities)),
            modalities=modalities,
        )
        return {"batch": batch, "metadata": metadata}

    def _get_abstention_reason(self, tokenized_clip: TokenizedClip, present_modalities: list[str]) -> str | None:
        clip = tokenized_clip.clip
        if isinstance(clip, ExtractedClip) and clip.get("reason"):
            return clip["reason"]
        text = clip.get("text") or ""
        if reason := self._get_language_reason(text):
            return reason
        if present_modalities:
            return None
        # With no modality present, the model's output would be only its bias.
        missing_inputs = []
        if "text" in self.model.config.modalities:
            missing_inputs.append("no word that the tokenizer knows" if text.strip() else "no words")
        missing_inputs += [f"no {modality}" for modality in self.model.nonverbal]
        return f"{EMPTY_INPUT_REASON_PREFIX}: {', '.join(missing_inputs)}"

    def _get_language_reason(self, text: str) -> str | None:
        if "text" not in self.model.config.modalities:
            return None
        return self._language_check.get_abstention_reason(text)

    def _forward(
        self, inputs: dict[str, Any], subsets: bool | str, output_hidden_states: bool, **_: Any
    ) -> dict[str, Any]:
        batch = inputs.pop("batch")
        task = self.model.task
        subset_logits = self.model.subset_scores(rescale=subsets != "literal", **batch) if subsets else {}
        subset_values = {
            name: task.activate_logits(logits.view(len(logits), -1)) for name, logits in subset_logits.items()
        }
        outputs = inputs | {"subsets": subset_values}
        # The subset of all modalities is the model's prediction.
        full_subset = "+".join(self.model.config.modalities)
        if subset_values and not output_hidden_states and not self.model.config.late_fusion:
            outputs["values"] = subset_values[full_subset]
            return outputs
        model_output = self.model(**batch, output_hidden_states=output_hidden_states or None)
        outputs["values"] = task.activate_logits(model_output.logits)
        if subset_values:
            subset_values[full_subset] = outputs["values"]
        if output_hidden_states:
            outputs["hidden_states"] = model_output.hidden_states[-1]
        return outputs

    def postprocess(self, outputs: dict[str, Any], abstain: bool, **_: Any) -> list[Result]:
        """Converts the outputs of a batch to one result per clip, applying calibration and abstention."""
        if not outputs["values"].isfinite().all():
            raise InputError("the model output contains NaN or infinity; the checkpoint's weights are corrupt")
        task = self.model.task
        metadata = outputs["metadata"]
        subset_values = {name: values.tolist() for name, values in outputs["subsets"].items()}
        results = []
        for index, (values, reason) in enumerate(zip(outputs["values"].tolist(), metadata.reasons, strict=True)):
            should_abstain = abstain and reason is not None
            modalities = metadata.modalities[index]
            calibration = self._get_calibration(modalities)
            prediction = None if should_abstain else _calibrate_values(task, values, calibration)
            result = self._build_result(task, prediction, modalities)
            result["truncated"] = metadata.truncated[index]
            if reason:
                result["reason"] = reason
            if subset_values and should_abstain:
                result["subsets"] = dict.fromkeys(subset_values)
            elif subset_values:
                result["subsets"] = {
                    name: task.format_values(_calibrate_values(task, batch_values[index], calibration))
                    for name, batch_values in subset_values.items()
                }
            if "hidden_states" in outputs:
                result["hidden_states"] = outputs["hidden_states"][index].tolist()
            results.append(result)
        return results

    def _get_calibration(self, modalities: list[str]) -> Any:
        """Returns the calibration parameters that were fitted for `modalities`, or None."""
        return (self.model.config.calibration or {}).get("+".join(modalities))

    def _build_result(self, task: Task, values: Any, modalities: list[str]) -> Result:
        """Formats `values` (None for an abstention), adding the uncertainty keys on a calibrated checkpoint."""
        result = task.build_result(values)
        if self.model.config.calibration is None:
            return result
        calibration = self._get_calibration(modalities)
        if values is not None and calibration:
            uncertainty = task.compute_uncertainty(values, calibration)
        else:
            uncertainty = dict.fromkeys(task.uncertainty_keys)
        return result | uncertainty | {"modalities": modalities}


@dataclass
class _BatchMetadata:
    """Per-clip metadata. `Pipeline` would traverse plain lists twice when it moves tensors between devices."""

    truncated: list[bool]
    reasons: list[str | None]
    modalities: list[list[str]]


def _unwrap_events(events: Iterable[ExtractionEvent]) -> Iterator[dict[str, Any]]:
    for clip, error in events:
        if error:
            raise error
        if clip:
            yield clip


def _calibrate_values(task: Task, values: Any, calibration: Any) -> Any:
    return task.apply_calibration(values, calibration) if calibration else values
