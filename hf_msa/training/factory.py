"""Builds the model and the processor of a run from its settings and training data."""

from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from torch import nn
from transformers import AutoTokenizer

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.common.arrow import iterate_clips
from hf_msa.common.errors import InputError
from hf_msa.common.feature_ops import compute_column_statistics
from hf_msa.common.features import NONVERBAL_MODALITIES, sort_modalities
from hf_msa.common.raw_inputs import is_raw_kind
from hf_msa.common.sequence_length import get_max_tokens
from hf_msa.common.text import split_characters, split_words, strip_punctuation
from hf_msa.core.model import MSAModel
from hf_msa.core.processor import ALIGNMENT_REQUIRED_MESSAGE, MSAProcessor, has_one_frame_per_word
from hf_msa.data.schema import Corpus
from hf_msa.encoders.text import WordVectors
from hf_msa.media.languages import detect_corpus_languages, parse_language_codes
from hf_msa.training.config.arguments import RunArguments, Settings
from hf_msa.training.data import build_label_config
from hf_msa.training.raw_input_encoders import RawInputEncoderLoader, describe_raw_input
from hf_msa.training.trainer.lora import select_adaptable_encoders
from hf_msa.training.vocabulary import check_vocabulary, use_character_positions
from hf_msa.training.warm_start import transfer_weights
from hf_msa.training.word_vectors import load_encoder_vectors, load_glove_vectors


def build_model_and_processor(settings: Settings, corpus: Corpus) -> tuple[MSAModel, MSAProcessor, list[str]]:
    """Builds the initial model and the processor of a run.

    Args:
        settings: The run's settings.
        corpus: The corpus, whose train split determines the labels, feature dimensions and normalization statistics.

    Returns:
        The model, its processor, and the names of the layers that were reinitialized instead of being loaded from
        `init_from`. The list is empty if `init_from` is not set.

    Raises:
        InputError: If the settings are incompatible with the model, the data or the initial checkpoint.
    """
    run = settings.run
    model_class = settings.model_class
    if run.max_tokens < 3:
        raise InputError(f"max_tokens must be at least 3, got {run.max_tokens}")
    if run.max_frames < 1:
        raise InputError(f"max_frames must be at least 1, got {run.max_frames}")
    modalities, features = fit_features(run, corpus)
    has_text = "text" in modalities
    config = settings.config | build_label_config(settings, corpus) | {"modalities": modalities}
    config |= _get_width_fields(features)
    encoder_loader = RawInputEncoderLoader(settings, corpus, features)
    has_static_text = model_class.config_class(**settings.config).static_text
    _check_text_flags(settings, has_static_text)
    align = _resolve_alignment(run, corpus.info.aligned or not features) if model_class.word_level else None
    texts = corpus.splits["train"]["text"][:]
    languages = parse_language_codes(run.language) if run.language else detect_corpus_languages(texts)
    processor_kwargs: dict[str, Any] = {
        "features": features,
        "align": align,
        "static_words": has_static_text,
        "context_utterances": run.context_utterances,
        "context_speakers": run.context_speakers and run.context_utterances > 0 and corpus.info.has_speakers,
        "max_frames": run.max_frames,
        "reads_text": has_text,
        "extractor": corpus.info.extractor,
        "languages": languages or None,
    }

    def configure_tokenization(tokenizer: Any) -> None:
        if has_text:
            check_vocabulary(tokenizer, run.word_vectors or run.pretrained_source, texts, languages)
        processor_kwargs["character_positions"] = bool(align) and use_character_positions(tokenizer, texts)

    if run.init_from:
        initial_model, initial_processor = load_checkpoint(run.pretrained_source, model_class)
        _check_immutable_fields(settings, config, initial_model)
        config |= encoder_loader.load_backbones(initial_model.config)
        merged_config = initial_model.config.to_dict() | config | {"calibration": None, "late_fusion": None}
        model = model_class(type(initial_model.config).from_dict(merged_config))
        tokenizer = initial_processor.tokenizer
        configure_tokenization(tokenizer)
        all_languages = [*languages, *(initial_processor.languages or ())]
        processor_kwargs["languages"] = list(dict.fromkeys(all_languages)) or None
        max_tokens = _resolve_max_tokens(run, model, tokenizer)
        processor = MSAProcessor(tokenizer, words=initial_processor.words, max_tokens=max_tokens, **processor_kwargs)
        reinitialized_layers = transfer_weights(initial_model, initial_processor, model, processor)
        pretrained_names = encoder_loader.initialize_encoders(model, processor)
        _check_encoder_optimizations(settings, model)
        return model, processor, [name for name in reinitialized_layers if name not in pretrained_names]

    if run.word_vectors:
        corpus_words = {word.lower() for text in texts for word in split_words(text)}
        required_words = {unit for word in corpus_words for unit in strip_punctuation([word, *split_characters(word)])}
        tokenizer, vectors = load_glove_vectors(Path(run.word_vectors), required_words)
    else:
        tokenizer = _load_tokenizer(run.pretrained_source)
    configure_tokenization(tokenizer)
    words = model_class.own_words(tokenizer) if has_text else []
    config["num_words"] = 1 + len(words)
    config |= encoder_loader.load_backbones()
    if not has_text:
        model = model_class(model_class.config_class(**config))
    elif has_static_text:
        if not run.word_vectors:
            vectors = load_encoder_vectors(run.pretrained_source)
        model = model_class.from_word_vectors(vectors, **config)
    else:
        model = model_class.from_text_encoder(run.pretrained_source, **config)
    model.start_from_words(words)
    max_tokens = _resolve_max_tokens(run, model, tokenizer)
    processor = MSAProcessor(tokenizer, words=words, max_tokens=max_tokens, **processor_kwargs)
    encoder_loader.initialize_encoders(model, processor)
    _check_encoder_optimizations(settings, model)
    return model, processor, []


def fit_features(run: RunArguments, corpus: Corpus) -> tuple[list[str], dict[str, dict[str, Any]]]:
    """Selects the modalities to train on, and computes normalization statistics on the train split.

    Args:
        run: The run's arguments, which can restrict the modalities.
        corpus: The training corpus.

    Returns:
        The modalities, and the processor's `features` argument: the feature type, alignment and normalization
        statistics of each nonverbal modality.

    Raises:
        InputError: If the train split lacks a requested modality, or has no modality at all.
    """
    train_split = corpus.splits["train"]
    requested = run.requested_modalities
    features: dict[str, dict[str, Any]] = {}
    for modality, spec in corpus.info.features.items():
        if requested and modality not in requested:
            continue
        if is_raw_kind(spec.kind):
            if metadata := describe_raw_input(corpus, modality, run.max_seconds):
                features[modality] = metadata
        elif statistics := _compute_feature_statistics(train_split, modality):
            follows_words = has_one_frame_per_word(next(iterate_clips(train_split, 1024)), modality)
            features[modality] = {"kind": spec.kind, "per_word": corpus.info.aligned, "follows_words": follows_words}
            features[modality] |= statistics
    available = set(features)
    if any(text.strip() for text in train_split["text"]):
        available.add("text")
    selected = requested or available or ["text"]
    if missing := [modality for modality in selected if modality not in available]:
        raise InputError(f"the training split of {corpus.info.name} has no {' and no '.join(missing)}")
    return sort_modalities(selected), features


def _get_width_fields(features: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Returns the config fields for the dimensions of precomputed features."""
    widths = {name: len(metadata["mean"]) for name, metadata in features.items() if "mean" in metadata}
    fields = {f"{name}_width": widths.pop(name) for name in NONVERBAL_MODALITIES if name in widths}
    for name in widths:
        if hasattr(nn.ModuleDict(), name):  # Models use modality names as the keys of a ModuleDict.
            raise InputError(f"torch reserves the name {name!r}; rename the column {name}_features")
    return fields | {"feature_widths": widths or None}


def _compute_feature_statistics(train_split: Dataset, modality: str) -> dict[str, list[float]] | None:
    column = f"{modality}_features"
    batches = iterate_clips(train_split.select_columns(column))
    return compute_column_statistics(np.concatenate([clip[column] for clip in clips]) for clips in batches)


def _check_immutable_fields(settings: Settings, config: dict[str, Any], initial_model: MSAModel) -> None:
    for name in settings.immutable_fields:
        expected = getattr(initial_model.config, name)
        if config[name] != expected:
            raise InputError(
                f"--{name} cannot differ from the --init_from checkpoint: expected {expected!r}, "
                f"got {config[name]!r}; remove the flag"
            )


def _check_text_flags(settings: Settings, has_static_text: bool) -> None:
    run = settings.run
    model_name = settings.model_name
    if run.context_utterances < 0:
        raise InputError(f"--context_utterances must be at least 0, got {run.context_utterances}")
    if run.context_utterances and has_static_text:
        raise InputError(
            f"--context_utterances requires a contextual encoder, but {model_name} is configured with static word "
            "vectors"
        )
    if run.word_vectors and not has_static_text:
        raise InputError(
            f"--word_vectors requires a model with static word vectors, but {model_name} is configured with a "
            "contextual encoder"
        )


def _check_encoder_optimizations(settings: Settings, model: MSAModel) -> None:
    model_name = settings.model_name
    if settings.training.lora_rank and not select_adaptable_encoders(model):
        raise InputError(f"--lora_rank requires a trainable encoder, but {model_name} is configured without one")
    has_encoder = any(not isinstance(encoder, WordVectors) for encoder in model.pretrained_encoders.values())
    if settings.training.activation_checkpointing and not has_encoder:
        raise InputError(
            f"--activation_checkpointing requires a pretrained encoder, but {model_name} is configured without one"
        )


def _resolve_alignment(run: RunArguments, is_aligned: bool) -> str | None:
    if not is_aligned and not run.align:
        raise InputError(f"the data is not word-aligned, and {ALIGNMENT_REQUIRED_MESSAGE}")
    return "words" if is_aligned else run.align


def _resolve_max_tokens(run: RunArguments, model: MSAModel, tokenizer: Any) -> int:
    if model.config.static_text:  # static word vectors have no position embeddings that limit the length
        return run.max_tokens
    return get_max_tokens(model.config.text_config, min(run.max_tokens, tokenizer.model_max_length))


def _load_tokenizer(name: str) -> Any:
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # `tokenizers` raises the base Exception class
        raise InputError(
            f"cannot load the text encoder {name!r} or its tokenizer: {str(error).splitlines()[0]}"
        ) from error
