"""Whisper on the CTranslate2 runtime: conversion, log-mel features, and the encoder and decoder calls."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from huggingface_hub import constants
from numpy.lib.stride_tricks import sliding_window_view
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.audio_utils import window_function
from transformers.utils import cached_file

from hf_msa.common.errors import InputError
from hf_msa.common.mel import DYNAMIC_RANGE_DECADES, FFT_SIZE, HOP_SAMPLES, MIN_MEL_POWER, build_mel_filters
from hf_msa.common.paths import is_directory
from hf_msa.common.threads import preserve_thread_count
from hf_msa.media.config import SAMPLE_RATE, import_media_library

MAX_INPUT_SECONDS = 30
MAX_NEW_TOKENS = 440  # The decoder has 448 positions, which include the prompt.
STATE_SECONDS = 0.02  # Duration of one encoder state.
_TOKENIZER_FILE = "tokenizer.json"


class Hypothesis(NamedTuple):
    """The decoder's output for one input.

    Attributes:
        token_ids: The text tokens.
        probabilities: The probability of each token.
        boundaries: The start of each token in seconds, followed by the end of the last token.
        no_speech_probability: Whisper's estimate that the input has no speech.
    """

    token_ids: list[int]
    probabilities: list[float]
    boundaries: list[float]
    no_speech_probability: float


def convert_whisper(name: str, revision: str | None = None) -> Path:
    """Converts a transformers Whisper model to CTranslate2's format with int8 weights, unless it is cached.

    Args:
        name: Hub id or local directory of the model.
        revision: A Hub branch, tag or commit.

    Returns:
        The directory of the converted model, in the Hugging Face assets cache.

    Raises:
        InputError: If the model is not a Whisper model, or the cache is read-only.
    """
    config_path = Path(cached_file(name, "config.json", revision=revision))
    model_type = json.loads(config_path.read_bytes()).get("model_type")
    if model_type != "whisper":
        raise InputError(f"transcriber {name} is not a Whisper model: its model_type is {model_type!r}")
    if is_directory(name):
        files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in Path(name).resolve().iterdir()]
        source_id, commit = repr(sorted(files)), None
    else:
        commit = config_path.parent.name
        source_id = f"{name}@{commit}"
    ctranslate2 = import_media_library("ctranslate2")
    cache_directory = Path(constants.HF_ASSETS_CACHE, "hf_msa", "ctranslate2", ctranslate2.__version__)
    model_directory = cache_directory / hashlib.sha256(source_id.encode()).hexdigest()[:32]
    if model_directory.exists():
        return model_directory
    with suppress(OSError):
        cache_directory.mkdir(parents=True, exist_ok=True)
    if not os.access(cache_directory, os.W_OK):
        raise InputError(f"cannot store the converted model {name}; set HF_ASSETS_CACHE to a writable directory")
    with FileLock(model_directory.with_suffix(".lock")), TemporaryDirectory(dir=cache_directory) as temporary_directory:
        if not model_directory.exists():
            output_directory = Path(temporary_directory, "model")
            converter = ctranslate2.converters.TransformersConverter(name, revision=commit)
            converter.convert(str(output_directory), quantization="int8")
            tokenizer = AutoTokenizer.from_pretrained(name, revision=commit, trust_remote_code=False)
            tokenizer.backend_tokenizer.save(str(output_directory / _TOKENIZER_FILE))
            output_directory.rename(model_directory)
    return model_directory


class WhisperRuntime:
    """Runs a Whisper model in int8 on CPU. Each concurrent call uses one core.

    Args:
        name: Hub id or local directory of the model.
        revision: A Hub branch, tag or commit.
        worker_count: The maximum number of concurrent calls.

    Attributes:
        tokenizer: The model's tokenizer.
        is_multilingual: False for an English-only model.

    Raises:
        InputError: If the model is not a Whisper model.
    """

    def __init__(self, name: str, revision: str | None, worker_count: int) -> None:
        directory = convert_whisper(name, revision)
        ctranslate2 = import_media_library("ctranslate2")
        self._to_storage_view = ctranslate2.StorageView.from_array
        with preserve_thread_count():  # `intra_threads` also sets the OpenMP thread count of the calling thread.
            self._model = ctranslate2.models.Whisper(
                str(directory), compute_type="int8", inter_threads=worker_count, intra_threads=1, max_queued_batches=-1
            )
        self.tokenizer = Tokenizer.from_file(str(directory / _TOKENIZER_FILE))
        self.is_multilingual = self._model.is_multilingual
        self._mel_filters = build_mel_filters(self._model.n_mels)

    def supports_language(self, code: str) -> bool:
        """Checks whether the model can transcribe a language.

        Args:
            code: Whisper's code for the language.

        Returns:
            Whether the model has a token for it, or is an English-only model and `code` is "en".
        """
        return self.tokenizer.token_to_id(f"<|{code}|>") is not None if self.is_multilingual else code == "en"

    def compute_log_mel(self, samples: np.ndarray, input_seconds: int) -> np.ndarray:
        """Computes the features of `WhisperFeatureExtractor`, without torch's thread pool or padding to 30 seconds.

        Args:
            samples: Mono waveform at `SAMPLE_RATE`.
            input_seconds: The duration to which `samples` is padded.

        Returns:
            An array of shape (num_mel_bins, 100 * input_seconds).
        """
        padded = np.pad(np.pad(samples, (0, input_seconds * SAMPLE_RATE - len(samples))), FFT_SIZE // 2, "reflect")
        frames = sliding_window_view(padded, FFT_SIZE)[::HOP_SAMPLES][:-1]
        power = np.square(np.abs(np.fft.rfft(frames * window_function(FFT_SIZE).astype(np.float32))))
        # einsum is single-threaded, whereas the threads of a BLAS product would compete with the other workers.
        log_mel = np.log10(np.einsum("fb,bm->mf", power, self._mel_filters).clip(MIN_MEL_POWER))
        return np.ascontiguousarray((log_mel.clip(log_mel.max() - DYNAMIC_RANGE_DECADES) + 4) / 4, np.float32)

    def encode(self, samples: np.ndarray, input_seconds: int) -> np.ndarray:
        """Runs the encoder.

        Args:
            samples: Mono waveform at `SAMPLE_RATE`.
            input_seconds: The duration to which `samples` is padded, at most `MAX_INPUT_SECONDS`.

        Returns:
            The states, of shape (input_seconds / STATE_SECONDS, hidden_size).
        """
        features = self.compute_log_mel(samples, input_seconds)[None]
        return np.array(self._model.encode(self._to_storage_view(features)))[0]

    def detect_language(self, states: np.ndarray) -> dict[str, float]:
        """Identifies the spoken language.

        Args:
            states: The output of `encode`, or a time slice of it.

        Returns:
            The probability of each language, by code.
        """
        if not self.is_multilingual:
            return {"en": 1.0}
        [ranking] = self._model.detect_language(self._to_storage_view(states[None]))
        return {token.strip("<|>"): probability for token, probability in ranking}

    def decode(
        self, states: np.ndarray, durations: Sequence[float], language: str, max_new_tokens: int
    ) -> list[Hypothesis]:
        """Transcribes a batch with greedy search, and computes token timestamps from the cross-attention weights.

        Args:
            states: Stacked outputs of `encode`.
            durations: The duration of each input in seconds, without padding.
            language: The code of the spoken language.
            max_new_tokens: The token limit, at most `MAX_NEW_TOKENS`.

        Returns:
            One hypothesis per input.
        """
        task_tokens = [f"<|{language}|>", "<|transcribe|>"] if self.is_multilingual else []
        prompt = list(map(self.tokenizer.token_to_id, ["<|startoftranscript|>", *task_tokens, "<|notimestamps|>"]))
        # CTranslate2 generates at most max_length / 2 tokens.
        results = self._model.generate(
            self._to_storage_view(states),
            [prompt] * len(states),
            beam_size=1,
            max_length=2 * max_new_tokens,
            return_no_speech_prob=True,
        )
        end_id = self.tokenizer.token_to_id("<|endoftext|>")
        hypotheses = []
        for input_states, duration, result in zip(states, durations, results, strict=True):
            # Special tokens, including timestamps, follow the text tokens in the vocabulary.
            token_ids = [token_id for token_id in result.sequences_ids[0] if token_id < end_id]
            frame_count = max(2, round(duration * SAMPLE_RATE / HOP_SAMPLES))
            # Align each input separately, because a batch would hold the logits of all its tokens.
            [alignment] = self._model.align(
                self._to_storage_view(input_states[None]), prompt[:-1], [token_ids or [0]], frame_count
            )
            token_indices, state_indices = np.array(alignment.alignments).reshape(-1, 2).T
            first_steps = np.searchsorted(token_indices, range(len(token_ids) + 1)).clip(max=len(state_indices) - 1)
            boundaries = (state_indices[first_steps] * STATE_SECONDS).tolist()
            probabilities = alignment.text_token_probs[: len(token_ids)]
            hypotheses.append(Hypothesis(token_ids, probabilities, boundaries, result.no_speech_prob))
        return hypotheses
