"""Conversion of clips to model inputs, shared by training and inference."""

import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import chain
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from transformers import BatchFeature, PreTrainedTokenizerBase, ProcessorMixin

from hf_msa.common.errors import InputError, build_unknown_name_error
from hf_msa.common.feature_ops import (
    align_frames_uniformly,
    impute_missing,
    pad_sequences,
    split_waveform,
    standardize_frames,
)
from hf_msa.common.features import NONVERBAL_MODALITIES, PADDING_VALUES, FeatureSpec, clean_frames, get_valid_frame_mask
from hf_msa.common.locks import get_lock
from hf_msa.common.raw_inputs import WAVEFORM_KIND, WAVEFORM_SAMPLE_RATE, is_raw_kind
from hf_msa.common.text import MASKED_WORD, split_characters, split_words, strip_punctuation
from hf_msa.core.context import format_turn
from hf_msa.core.hub_upload import push_processor
from hf_msa.core.remote_code import get_class_reference, save_code
from hf_msa.media.config import ExtractorSettings, check_publishable

Clip = Mapping[str, Any]  # A dataset row, with keys such as "text", "audio_features" and "vision_features".

MAX_TOKENS = 512
MAX_FRAMES = 20_000
MAX_CONTEXT_WORDS = 96
# For grouping clips by length, this number of frames costs approximately as much as one token.
FRAMES_PER_TOKEN = 32
# The approximate cost in tokens of one frame of a raw input, which passes through a pretrained encoder.
TOKENS_PER_RAW_FRAME = {"audio": 1, "vision": 64}
ALIGNMENT_REQUIRED_MESSAGE = (
    "this model requires one feature frame per word. Use word-aligned data (such as aligned_50.pkl), "
    "train with `--align uniform` to distribute the frames evenly over the words, or train with "
    "`--modalities text` or a model that supports unaligned features"
)
# Placeholder for each transcript word if the text modality is disabled. It never occurs in `own_words`.
PLACEHOLDER_WORD = "0"
# The number of segments per clip with align="uniform" for a model without text; about the mean word count of MOSI.
UNIFORM_SEGMENT_COUNT = 12
_BOOLEAN_INPUT_NAMES = ("word_mask", "utterance_mask")


class TruncationWarning(UserWarning):
    """Reports that clips exceeded `max_tokens` or `max_frames` and were truncated."""


class TokenizedClip(NamedTuple):
    """Holds a clip with tokenized text. Its features remain unprocessed until `MSAProcessor.pad`.

    Attributes:
        clip: The original clip.
        rows: The unpadded text inputs by name, such as "input_ids".
        word_count: The number of word positions before truncation.
        max_frames: The number of frames to which the features are truncated.
        length: The sort key for batching: the larger of the token count and the cost of the frames in tokens.
        truncated: Whether the text or the features exceed the limits of the processor.
        has_known_tokens: Whether the text has a token that is in the tokenizer vocabulary.
        values: The total number of feature values after truncation, excluding raw inputs.
    """

    clip: Clip
    rows: dict[str, list[int]]
    word_count: int
    max_frames: int
    length: int
    truncated: bool
    has_known_tokens: bool
    values: int = 0


class MSAProcessor(ProcessorMixin):
    """Tokenizes text, and imputes, aligns, standardizes and pads audio and vision features.

    Training creates the processor and saves it with the model. Load it with `AutoProcessor.from_pretrained`.

    Args:
        tokenizer: A fast tokenizer.
        features: The training feature metadata by nonverbal modality. Each dict has `kind` (the feature type, or
            None), `mean` and `std` (per feature), and optionally `per_word` (whether the dataset is marked as
            word-aligned) and `follows_words` (whether its frame counts matched its word counts). For waveforms and
            face crops, which the model encodes, `width` and `max_frames` replace `mean` and `std`.
        align: None for unaligned frames, "words" to require one frame per word, or "uniform" to average the frames into
            one segment of equal duration per word.
        words: The result of `MSAModel.own_words`. With `align`, `word_ids` holds 1-based indices into this list.
        static_words: Whether to tokenize for static embeddings: without special tokens and, with `align`, without
            punctuation around words.
        context_utterances: The maximum number of preceding transcripts from a clip's `context` to encode.
        extractor: The `ExtractorSettings` fields if the features were extracted from raw media, otherwise None.
        max_tokens: Text is truncated to this number of tokens.
        max_frames: Unaligned features are truncated to this number of frames.
        languages: The language codes of the training data, or None if unknown.
        character_positions: With `align`, whether each character of a script without spaces, such as Chinese, is a
            separate position. Word-aligned features still have one frame per item of `text.split()`, which is repeated
            for its characters.
        reads_text: False for a model without text. The text and context of a clip then do not affect the outputs.
        context_speakers: Whether each context utterance starts with its speaker, as in "Ann: hello", and the clip's own
            `speaker` follows them.

    Raises:
        InputError: `align` is invalid.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        features: dict[str, dict[str, Any]] | None = None,
        align: str | None = None,
        words: list[str] | None = None,
        static_words: bool = False,
        context_utterances: int = 0,
        extractor: dict[str, Any] | None = None,
        max_tokens: int = MAX_TOKENS,
        max_frames: int = MAX_FRAMES,
        languages: list[str] | None = None,
        character_positions: bool = False,
        reads_text: bool = True,
        context_speakers: bool = False,
    ) -> None:
        super().__init__(tokenizer)
        if align not in (None, "words", "uniform"):
            raise InputError(f"align must be None, 'words' or 'uniform', got {align!r}")
        self.reads_text = reads_text
        self.features = features or {}
        self.align = align
        self.words = words or []
        self.static_words = static_words
        self.context_utterances = context_utterances
        self.context_speakers = context_speakers
        self.extractor = extractor
        self.max_tokens = max_tokens
        self.max_frames = max_frames
        self.languages = languages
        self.character_positions = character_positions
        self._word_ids = {word: word_id for word_id, word in enumerate(self.words, start=1)}
        self._unk_token_id = tokenizer.unk_token_id

    def __call__(
        self,
        text: str | Sequence[str] | None = None,
        audio_features: Any = None,
        vision_features: Any = None,
        context: Any = None,
        audio_kind: str | Sequence[str] | None = None,
        vision_kind: str | Sequence[str] | None = None,
        return_tensors: str | None = "pt",
        *,
        audio: Any = None,
        sampling_rate: int | None = None,
        speaker: Any = None,
        **other_features: Any,
    ) -> BatchFeature:
        """Converts one clip or a batch of clips to model inputs. For a batch, pass lists of equal length.

        Emits a `TruncationWarning` if a clip is truncated.

        Args:
            text: The transcript.
            audio_features: Unnormalized features of shape (frames, feature_dim), or None if absent. NaN and infinity
                are imputed, and frames that contain only zeros and NaN are masked.
            vision_features: Like `audio_features`.
            context: The preceding transcripts, as a string or a list in chronological order.
            audio_kind: The audio feature type, which is checked against the training data. A string applies to all
                clips.
            vision_kind: Like `audio_kind`.
            return_tensors: "pt" for torch tensors, or "np" or None for NumPy arrays.
            audio: For a model with an audio encoder, a mono floating-point waveform of shape (samples,), or None if
                absent. It replaces `audio_features`.
            sampling_rate: The sampling rate of `audio`, which must be 16000.
            speaker: The speaker of the clip, for a model with `context_speakers`.
            **other_features: `{modality}_features` of the model's other modalities, like `audio_features`.

        Returns:
            The padded inputs: `input_ids`, `attention_mask`, and `{modality}_features` and `{modality}_mask` for each
            modality in `features`. With `align`, also `piece_words`, `word_ids` and `word_mask`; without `align` but
            with `context_utterances`, also `utterance_mask`.

        Raises:
            InputError: The lists are empty or differ in length, or the features do not match the training features.
        """
        if audio is not None:
            if audio_features is not None:
                raise InputError("pass either audio or audio_features, not both")
            audio_features = self._split_waveforms(audio, sampling_rate, is_single_text=isinstance(text, str))
        feature_names = [f"{modality}_features" for modality in self.features]
        if unknown_names := other_features.keys() - feature_names:
            raise build_unknown_name_error("processor argument", min(unknown_names), feature_names)
        columns = {"text": text, "audio_features": audio_features, "vision_features": vision_features, **other_features}
        columns = {name: values for name, values in columns.items() if values is not None}
        is_single_clip = isinstance(text, str) or (text is None and any(map(_is_single_clip, columns.values())))
        columns |= {name: value for name, value in (("context", context), ("speaker", speaker)) if value is not None}
        if is_single_clip:
            columns = {name: [values] for name, values in columns.items()}
        lengths = {name: len(values) for name, values in columns.items()}
        if len(set(lengths.values())) != 1 or 0 in lengths.values():
            raise InputError(f"expected one or more clips and the same length for each argument, got lengths {lengths}")
        for name, feature_type in (("audio_kind", audio_kind), ("vision_kind", vision_kind)):
            if isinstance(feature_type, str):
                columns[name] = [feature_type] * max(lengths.values())
            elif feature_type is not None:
                columns[name] = feature_type
        clips = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

        tokenized_clips = self.tokenize(clips)
        truncated_count = sum(clip.truncated for clip in tokenized_clips)
        if truncated_count:
            warnings.warn(self.describe_truncation(truncated_count, len(clips)), TruncationWarning, stacklevel=2)
        return self.pad(tokenized_clips, return_tensors)

    def collate(self, clips: Sequence[Clip]) -> BatchFeature:
        """Converts dataset rows to a batch, as the `data_collator` of a `Trainer` or `collate_fn` of a `DataLoader`.

        Args:
            clips: Dataset rows.

        Returns:
            The model inputs as torch tensors, with `labels` if every clip has a numeric `label`, and then with any
            `encoded_metadata`.

        Raises:
            InputError: The features are invalid, or labeled clips lack a column that the model needs.
        """
        batch = self.pad(self.tokenize(clips))
        labels = [clip.get("label") for clip in clips]
        if any(label is None or isinstance(label, str) for label in labels):
            return batch
        if self.context_utterances and any("video_id" in clip and "context" not in clip for clip in clips):
            raise InputError(
                "this model uses context utterances, but the clips have no `context` column: "
                "load the data with load_data(..., context_utterances=N)"
            )
        # `Trainer` removes the columns that are not named in the signature of `forward`.
        required_columns = [f"{name}_features" for name in self.features if name not in NONVERBAL_MODALITIES]
        for column in [*required_columns, *["speaker"] * self.context_speakers]:
            if not any(column in clip for clip in clips):
                raise InputError(f"the clips have no `{column}` column; with Trainer, set remove_unused_columns=False")
        if all("encoded_metadata" in clip for clip in clips):
            batch["encoded_metadata"] = np.array([clip["encoded_metadata"] for clip in clips], np.float32)
        label_array = np.stack([np.asarray(label) for label in labels])
        if label_array.dtype == float:
            label_array = label_array.astype(np.float32)
        return BatchFeature({**batch, "labels": label_array}, "pt")

    def tokenize(self, clips: Sequence[Clip]) -> list[TokenizedClip]:
        """Runs the preprocessing that is independent of batching, so that its result can be reused across epochs.

        Args:
            clips: Dataset rows.

        Returns:
            One `TokenizedClip` per clip, for `pad`.
        """
        encodings, word_lists = self._encode_clips(clips)
        return list(map(self._build_tokenized_clip, clips, encodings, word_lists))

    def pad(self, clips: Sequence[TokenizedClip], return_tensors: str | None = "pt") -> BatchFeature:
        """Processes the features of tokenized clips and right-pads all inputs to the longest clip.

        Args:
            clips: Results of `tokenize`.
            return_tensors: "pt" for torch tensors, or "np" or None for NumPy arrays.

        Returns:
            The model inputs for one batch.
        """
        padded = {
            name: pad_sequences(values, lengths, self.get_padding_value(name))
            for name, (values, lengths) in self.concatenate_inputs(clips).items()
        }
        return BatchFeature(padded, tensor_type=return_tensors)

    def concatenate_inputs(self, clips: Sequence[TokenizedClip]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Builds the model inputs without padding.

        Args:
            clips: Results of `tokenize`.

        Returns:
            For each input name, the sequences of all clips concatenated along axis 0, and the length of each sequence.
        """
        inputs = {}
        for name in clips[0].rows:
            sequences = [clip.rows[name] for clip in clips]
            dtype = bool if name in _BOOLEAN_INPUT_NAMES else np.int64
            inputs[name] = np.fromiter(chain.from_iterable(sequences), dtype), np.array(list(map(len, sequences)))
        for modality, metadata in self.features.items():
            if modality in self.raw_modalities:
                inputs |= self._concatenate_raw_frames(clips, modality)
                continue
            clip_frames = [
                self._prepare_frames(clip.clip, modality, clip.word_count)[: clip.max_frames] for clip in clips
            ]
            frames = np.concatenate(clip_frames)
            lengths = np.array(list(map(len, clip_frames)))
            mask = get_valid_frame_mask(frames)
            if np.isnan(frames).any():
                frames = np.concatenate([impute_missing(sequence, metadata["mean"]) for sequence in clip_frames])
            frames = standardize_frames(frames, metadata["mean"], metadata["std"]) * mask[:, None]
            inputs[f"{modality}_mask"] = mask, lengths
            inputs[f"{modality}_features"] = frames, lengths
        return inputs

    def get_padding_value(self, name: str) -> int:
        """Returns the value with which a model input is padded.

        Args:
            name: The name of the input.

        Returns:
            The pad token id for "input_ids", -1 for "piece_words", and 0 for other inputs.
        """
        if name == "input_ids":
            return self.tokenizer.pad_token_id or 0
        return PADDING_VALUES.get(name, 0)

    def split_text(self, text: str | None) -> list[list[str]]:
        """Splits a transcript into the units that explanations report: words, or characters in scripts without spaces.

        Args:
            text: A transcript, or None.

        Returns:
            The units of each normalized, whitespace-separated word. These are the positions of a word-level model.
        """
        words = split_words(text, self._has_word_aligned_features)
        if self.character_positions or not self.align:
            return [split_characters(word) for word in words]
        return [[word] for word in words]

    def get_token_word_indices(self, clip: Clip) -> list[int]:
        """Maps the tokens of a clip to the units of `split_text`.

        Args:
            clip: A dataset row.

        Returns:
            The index of each token in the flattened result of `split_text`, or -1 for special and context tokens.
        """
        [encoding], [words] = self._encode_clips([clip])
        if self.align:
            return _get_word_indices(encoding)
        unit_end_offsets = np.cumsum([len(unit) for word in words for unit in split_characters(f"{word} ")])
        return [
            int(unit_end_offsets.searchsorted(end)) if sequence_id == 0 else -1
            for (_, end), sequence_id in zip(encoding.offsets, encoding.sequence_ids, strict=True)
        ]

    def describe_truncation(self, truncated_count: int, clip_count: int) -> str:
        """Formats the message of a `TruncationWarning`.

        Args:
            truncated_count: The number of truncated clips.
            clip_count: The total number of clips.

        Returns:
            A message with both counts and the limits of the processor.
        """
        limits = f"{self.max_tokens} tokens and {self.max_frames} frames"
        for modality in self.raw_modalities:
            limits += f", or {self.features[modality]['max_seconds']:g} seconds of {modality}"
        return f"{truncated_count} of {clip_count} clips were truncated to {limits}"

    @property
    def raw_modalities(self) -> list[str]:
        """The modalities whose input is a waveform or face crops, which an encoder in the model reads."""
        return [modality for modality, metadata in self.features.items() if is_raw_kind(metadata["kind"])]

    def get_feature_spec(self, modality: str) -> FeatureSpec:
        """Describes the training features of a modality.

        Args:
            modality: A key of `features`.

        Returns:
            The feature dimension and the feature type.
        """
        metadata = self.features[modality]
        return FeatureSpec(metadata.get("width") or len(metadata["mean"]), metadata["kind"])

    def get_extractor_settings(self, precomputed_modalities: Sequence[str] = ()) -> ExtractorSettings:
        """Returns the settings that extract the inputs of the model from raw media.

        Args:
            precomputed_modalities: The modalities for which the caller provides features.

        Returns:
            The training settings, with the encoders of modalities that the model does not use set to None.

        Raises:
            InputError: A modality must be extracted, but the model was trained on precomputed features.
        """
        extractable_modalities = NONVERBAL_MODALITIES if self.extractor else ()
        if missing_modalities := self.features.keys() - {*precomputed_modalities, *extractable_modalities}:
            training_features = " and ".join(
                f"{modality} features ({self.get_feature_spec(modality)})" for modality in sorted(missing_modalities)
            )
            raise InputError(
                f"this checkpoint was trained on precomputed {training_features}, which it cannot extract from raw "
                "media. Train on raw clips (hf-msa train --data label.csv, with Raw/ in the same directory), or score "
                "only the transcript: pass it as text, or pass a table with `--media ignore`"
            )
        disabled_encoders: dict[str, Any] = {
            f"{modality}_encoder": None for modality in NONVERBAL_MODALITIES if modality not in self.features
        }
        return ExtractorSettings(**(self.extractor or {}) | disabled_encoders)

    def check_features(self, specs: Mapping[str, FeatureSpec], aligned: bool | None = None) -> None:
        """Checks that features are compatible with the training features.

        Args:
            specs: The specs of the features by modality. Modalities that the model does not use are ignored.
            aligned: Whether the features are word-aligned, or None if unknown.

        Raises:
            InputError: The feature dimension, the feature type or the alignment differs.
        """
        for modality in self.features:
            if modality not in specs:
                continue
            expected = self.get_feature_spec(modality)
            if not expected.is_compatible_with(specs[modality]):
                raise InputError(f"the model expects {modality} features ({expected}), got ({specs[modality]})")
            if self.align == "words" and aligned is False:
                raise InputError(f"the data is not word-aligned, and {ALIGNMENT_REQUIRED_MESSAGE}")
            was_trained_aligned = self.features[modality].get("per_word", aligned)
            if self.align != "words" and aligned is not None and aligned != was_trained_aligned:
                expected_alignment = "unaligned" if aligned else "word-aligned"
                actual_alignment = "word-aligned" if aligned else "unaligned"
                raise InputError(
                    f"the model was trained on {expected_alignment} features, got {actual_alignment} features; "
                    "pass data with the alignment of the training data (see --feature_rows)"
                )

    def check_frame_alignment(self, clips: Sequence[Clip]) -> None:
        """Checks that clips are not word-aligned, as inferred from frame counts, if the training clips were not.

        Args:
            clips: Dataset rows.

        Raises:
            InputError: The clips have one frame per word, but the model was trained on unaligned features.
        """
        for modality, metadata in self.features.items():
            if metadata.get("follows_words") is False and has_one_frame_per_word(clips, modality):
                self.check_features({modality: self.get_feature_spec(modality)}, aligned=True)

    def save_pretrained(self, save_directory: str | PathLike, *args: Any, **kwargs: Any) -> Any:
        """Saves the processor with its code, so that `AutoProcessor` can load it without hf_msa installed.

        Args:
            save_directory: The output directory.
            *args: Passed to `ProcessorMixin.save_pretrained`.
            **kwargs: Passed to `ProcessorMixin.save_pretrained`.

        Returns:
            The result of `ProcessorMixin.save_pretrained`.

        Raises:
            InputError: `push_to_hub=True` is passed. Call `push_to_hub` instead.
        """
        if kwargs.get("push_to_hub"):  # With this option, transformers would create a public repo.
            raise InputError("push_to_hub=True is not supported: call processor.push_to_hub(repo_id)")
        save_code(type(self), save_directory)
        self.auto_map = {"AutoProcessor": get_class_reference(type(self))}
        return super().save_pretrained(save_directory, *args, **kwargs)

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **options: Any) -> str:
        """Uploads the processor and its code to the Hub.

        Args:
            repo_id: The repo id, with or without its namespace.
            private: Only False creates a public repo or accepts an existing public repo.
            **options: `token`, `revision`, and arguments of `HfApi.create_commit`.

        Returns:
            The URL of the commit.

        Raises:
            InputError: The repo is public and `private` is not False, or `extractor` refers to a local model.
        """
        check_publishable(self.extractor)
        return push_processor(self, repo_id, private, **options)

    @property
    def _has_word_aligned_features(self) -> bool:
        return self.align == "words" and bool(self.features)

    def _split_positions(self, text: Any) -> list[str]:
        words = _split_and_normalize_case(text, self._has_word_aligned_features)
        if self.align and self.character_positions and not "".join(words).isascii():
            return [position for word in words for position in split_characters(word)]
        return words

    def _build_tokenized_clip(self, clip: Clip, encoding: Any, words: list[str]) -> TokenizedClip:
        inputs = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask}
        is_truncated = bool(encoding.overflowing)
        has_known_tokens = self._has_known_tokens(encoding, inputs["input_ids"])
        length = max(1, len(encoding))
        raw_modalities = self.raw_modalities
        feature_modalities = [modality for modality in self.features if modality not in raw_modalities]
        if self.align:
            inputs["piece_words"] = _get_word_indices(encoding)
            encoded_words = words[: max(inputs["piece_words"]) + 1] if is_truncated else words
            inputs["word_ids"] = [self._word_ids.get(word.lower(), 0) for word in strip_punctuation(encoded_words)]
            inputs["word_mask"] = [True] * len(encoded_words)
            has_known_tokens = has_known_tokens and any(word.strip(MASKED_WORD) for word in words)
            max_frames = len(encoded_words)
            value_count = max_frames * sum(self.get_feature_spec(modality).width for modality in feature_modalities)
        else:
            if self.context_utterances:
                inputs["utterance_mask"] = [sequence_id != 1 for sequence_id in encoding.sequence_ids]
            shapes = [self._prepare_frames(clip, modality, len(words)).shape for modality in feature_modalities]
            frame_count = max((shape[0] for shape in shapes), default=0)
            max_frames = self.max_frames
            length = max(length, min(frame_count, max_frames) // FRAMES_PER_TOKEN)
            value_count = sum(min(count, max_frames) * feature_dim for count, feature_dim in shapes)
            is_truncated = is_truncated or frame_count > max_frames
        for modality in raw_modalities:
            frame_count = len(self._prepare_frames(clip, modality, len(words)))
            frame_limit = self.features[modality]["max_frames"]
            length = max(length, min(frame_count, frame_limit) * TOKENS_PER_RAW_FRAME[modality])
            is_truncated = is_truncated or frame_count > frame_limit
        return TokenizedClip(clip, inputs, len(words), max_frames, length, is_truncated, has_known_tokens, value_count)

    def _has_known_tokens(self, encoding: Any, input_ids: list[int]) -> bool:
        """Checks the transcript for in-vocabulary tokens. Punctuation between unknown tokens is ignored."""
        if self._unk_token_id not in input_ids:
            return 0 in encoding.sequence_ids
        known_token_ids = [
            token_id
            for token_id, sequence_id in zip(input_ids, encoding.sequence_ids, strict=True)
            if sequence_id == 0 and token_id != self._unk_token_id
        ]
        return any(map(str.isalnum, self.tokenizer.decode(known_token_ids)))

    def _encode_clips(self, clips: Sequence[Clip]) -> tuple[list[Any], list[list[str]]]:
        """Returns the `tokenizers.Encoding` and the word list of each clip."""
        if self.reads_text:
            word_lists = [self._split_positions(clip.get("text")) for clip in clips]
        else:
            word_lists = [self._create_placeholders(clip) for clip in clips]
        if self.align:
            if self.static_words:
                word_lists = [strip_punctuation(words) for words in word_lists]
            word_lists = [words or [""] for words in word_lists]
        if not self.context_utterances:
            return self._run_tokenizer(word_lists), word_lists

        contexts = [self._get_context_words(clip) for clip in clips]
        encodings = self._run_tokenizer(word_lists, contexts)
        for index, context in enumerate(contexts):
            # Drop the older half of the context repeatedly, so that the transcript is truncated only as a last resort.
            while encodings[index].overflowing and context != [""]:
                context = context[(len(context) + 1) // 2 :] or [""]
                [encodings[index]] = self._run_tokenizer([word_lists[index]], [context])
        return encodings, word_lists

    def _create_placeholders(self, clip: Clip) -> list[str]:
        """Returns one placeholder word per position of a word-level model without text."""
        if not self.align:
            return []
        if self.align == "uniform":
            return [PLACEHOLDER_WORD] * UNIFORM_SEGMENT_COUNT
        features = [clip.get(f"{modality}_features") for modality in self.features]
        return [PLACEHOLDER_WORD] * max((len(frames) for frames in features if isinstance(frames, Sized)), default=0)

    def _run_tokenizer(self, *batches: list[list[str]]) -> list[Any]:
        """Tokenizes a batch of word lists, with an optional second batch as the text pairs."""
        texts: list[list[Any]]
        if self.align:
            # Byte-level tokenizers detect the start of a word from its leading space.
            texts = [[[f" {word}" for word in words] for words in batch] for batch in batches]
        else:
            texts = [[" ".join(words) for words in batch] for batch in batches]
        with get_lock(self.tokenizer):  # Each call writes its truncation settings to the shared Rust tokenizer.
            return self.tokenizer(
                *texts,
                is_split_into_words=bool(self.align),
                add_special_tokens=not self.static_words,
                split_special_tokens=True,
                truncation=True,
                max_length=self.max_tokens,
            ).encodings

    def _get_context_words(self, clip: Clip) -> list[str]:
        """Returns the last `MAX_CONTEXT_WORDS` words of the context, or [""] if there are none."""
        context = clip.get("context") if self.reads_text else None
        utterances = []
        if context is not None:
            utterances = [context] if isinstance(context, str) else list(context[-self.context_utterances :])
        if self.context_speakers and self.reads_text and clip.get("speaker"):
            utterances.append(format_turn("", clip["speaker"]))
        words = [word for utterance in utterances for word in _split_and_normalize_case(utterance)]
        return words[-MAX_CONTEXT_WORDS:] or [""]

    def _split_waveforms(self, audio: Any, sampling_rate: int | None, is_single_text: bool) -> Any:
        """Converts the `audio` argument to the equivalent `audio_features` argument."""
        if "audio" not in self.raw_modalities:
            raise InputError(
                "audio requires a model that was trained with --finetune_audio_encoder; pass the waveform to the "
                'pipeline instead, as {"array": samples, "sampling_rate": 16000}'
            )
        if sampling_rate != WAVEFORM_SAMPLE_RATE:
            raise InputError(
                f"sampling_rate must be {WAVEFORM_SAMPLE_RATE}, got {sampling_rate}; resample the waveform, or pass it "
                "to the pipeline, which resamples it"
            )
        is_batch = isinstance(audio, list | tuple) or getattr(audio, "ndim", 0) > 1
        if not is_batch or (len(audio) and isinstance(audio[0], int | float | np.number)):
            return split_waveform(audio)
        if is_single_text and len(audio) != 1:
            raise InputError(f"one text requires one mono waveform, got {len(audio)} waveforms or channels")
        waveforms = [None if waveform is None else split_waveform(waveform) for waveform in audio]
        return waveforms[0] if is_single_text else waveforms

    def _concatenate_raw_frames(self, clips: Sequence[TokenizedClip], modality: str) -> dict[str, tuple]:
        """Returns the mask and the frames of a raw input, which is neither aligned nor standardized."""
        frame_limit = self.features[modality]["max_frames"]
        clip_frames = [self._prepare_frames(clip.clip, modality, clip.word_count)[:frame_limit] for clip in clips]
        frames = np.concatenate(clip_frames)
        lengths = np.array(list(map(len, clip_frames)))
        # A frame of zeros is a pause in a waveform, but a missing face in a video.
        is_waveform = self.features[modality]["kind"] == WAVEFORM_KIND
        mask = np.ones(len(frames), bool) if is_waveform else get_valid_frame_mask(frames)
        return {f"{modality}_mask": (mask, lengths), f"{modality}_features": (frames, lengths)}

    def _prepare_frames(self, clip: Clip, modality: str, position_count: int) -> np.ndarray:
        """Validates and aligns the features of a clip, without truncating or standardizing them."""
        features = clip.get(f"{modality}_features")
        try:
            frames, _ = clean_frames([] if features is None else features)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{modality}_features must be numeric, with the same dimension in every frame; got {features!r:.60}"
            ) from error
        if not frames.size:
            return np.zeros((0, self.get_feature_spec(modality).width), np.float32)
        if frames.ndim != 2:
            raise InputError(f"{modality}_features of a clip must have shape (frames, feature_dim), got {frames.shape}")
        aligned = {"words": True, "frames": False}.get(clip.get("feature_rows", ""))
        self.check_features({modality: FeatureSpec(frames.shape[1], clip.get(f"{modality}_kind"))}, aligned)
        if modality in self.raw_modalities:
            frames[np.isnan(frames)] = 0
            return frames if frames.any() else frames[:0]
        if self.align == "uniform":
            return align_frames_uniformly(frames, position_count)
        if self.align is None:
            return frames[get_valid_frame_mask(frames)]
        if not self.reads_text:
            return frames
        text = clip.get("text") or ""
        word_count = max(1, len(text.split()))
        if get_valid_frame_mask(frames[word_count:]).any():
            raise InputError(
                f"a clip of {word_count} words has {len(frames)} {modality} frames, but {ALIGNMENT_REQUIRED_MESSAGE}"
            )
        frames = frames[:word_count]
        if position_count > word_count:  # Repeat the frame of each word that was split into characters.
            return frames.repeat([len(positions) for positions in self.split_text(text)[: len(frames)]], axis=0)
        return frames


def has_one_frame_per_word(clips: Iterable[Clip], modality: str) -> bool:
    """Infers from frame and word counts whether features are word-aligned.

    Args:
        clips: Dataset rows. Clips without features are ignored.
        modality: "audio" or "vision".

    Returns:
        True if the counts are equal for at least 3 distinct lengths and for more than 90% of the clips. The tolerance
        allows for clips that the source dataset truncated.
    """
    clip_count = 0
    matching_lengths = []
    for clip in clips:
        frames = clip.get(f"{modality}_features")
        if not isinstance(frames, list | np.ndarray) or not len(frames):
            continue
        clip_count += 1
        text = clip.get("text")
        if isinstance(text, str) and len(text.split()) == len(frames):
            matching_lengths.append(len(frames))
    return len(set(matching_lengths)) >= 3 and len(matching_lengths) > 0.9 * clip_count


def _get_word_indices(encoding: Any) -> list[int]:
    """Returns the index of each token's word in the transcript, or -1 for special and context tokens."""
    return [
        word_index if sequence_id == 0 else -1
        for word_index, sequence_id in zip(encoding.word_ids, encoding.sequence_ids, strict=True)
    ]


def _split_and_normalize_case(text: Any, keep_count: bool = False) -> list[str]:
    words = split_words(text, keep_count)
    # MOSI transcripts are uppercase, which a cased tokenizer would split into rare subword tokens.
    return [word.lower() for word in words] if "".join(words).isupper() else words


def _is_single_clip(features: Any) -> bool:
    return len(features) > 0 and np.ndim(features[0]) == 1 and len(features[0]) > 0
