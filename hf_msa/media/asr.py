"""The automatic speech recognition (ASR) stage: batching, language checks, and retries of failed decodes."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from statistics import fmean

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.common.iteration import batched
from hf_msa.media.languages import describe_unsupported_language
from hf_msa.media.speech_windows import SpeechWindow, concatenate_samples, get_window_seconds, split_window
from hf_msa.media.spoken_language import identify_segment_languages
from hf_msa.media.whisper_runtime import MAX_INPUT_SECONDS, MAX_NEW_TOKENS, Hypothesis, WhisperRuntime
from hf_msa.media.words import Word, merge_tokens, restore_timestamps

MAX_BATCH_SECONDS = 80  # The decoder's cross-attention cache grows with the padded duration of a batch.
FAILED_DECODE_REASON = "the speech could not be transcribed"
# The encoder input is padded to a multiple of INPUT_STEP_SECONDS instead of to 30 seconds. The length depends only on
# the window, so that a transcript is independent of its batch. Whisper repeats itself on inputs below the minimum.
INPUT_STEP_SECONDS = 5
MIN_INPUT_SECONDS = 10
MIN_TRAILING_SILENCE_SECONDS = 1
# These exceed any speaking rate. Indic scripts need several tokens per character.
MAX_ENGLISH_TOKENS_PER_SECOND = 10
MAX_TOKENS_PER_SECOND = 36
MIN_MEAN_LOG_PROBABILITY = -1.0
NO_SPEECH_THRESHOLD = 0.6
MAX_NOISE_WORD_COUNT = 4  # A failed decode with more words is reported, even if Whisper detects no speech.
MAX_REPEAT_COUNT = 7
MAX_UNALIGNED_WORD_COUNT = 3  # More consecutive words without a duration are not in the audio.
MIN_SPLIT_SECONDS = 4  # A shorter segment is not split after a failed decode.
MIN_OMITTED_SECONDS = 1  # Speech of this duration that receives no word is decoded again.
_REPETITION_PATTERN = re.compile(rf"(.{{1,12}}?)\1{{{MAX_REPEAT_COUNT}}}", re.DOTALL)


class Transcriber:
    """Transcribes speech with a Whisper model. Never translates, because translation can invert the sentiment.

    Args:
        name: Hub id or local directory of the Whisper model.
        languages: Codes of the supported languages. If empty, every language is transcribed.
        worker_count: The number of batches that are processed concurrently, each on one core.
        revision: A Hub branch, tag or commit.

    Raises:
        InputError: If the model is not a Whisper model, or supports none of `languages`.
    """

    def __init__(self, name: str, languages: Sequence[str], worker_count: int = 1, revision: str | None = None) -> None:
        self.runtime = WhisperRuntime(name, revision, worker_count)
        self.worker_count = worker_count
        self.languages = [code for code in languages if self.runtime.supports_language(code)]
        if languages and not self.languages:
            raise InputError(
                f"transcriber {name} does not support the training language {languages[0]!r}; "
                "choose another --transcriber"
            )

    def __call__(self, windows: Sequence[SpeechWindow], batch_size: int | None = None) -> list[list[Word]]:
        """Transcribes windows from any recordings and channels. Thread-safe.

        Args:
            windows: The speech, from `pack_windows`.
            batch_size: Maximum windows per decoder batch, in addition to the limit of `MAX_BATCH_SECONDS`.

        Returns:
            The words of each window. Speech in an unsupported language, and speech that fails to decode after all
            retries, is a `Word` with a `reason`.
        """
        indices_by_seconds = defaultdict(list)
        for index, window in enumerate(windows):
            indices_by_seconds[_get_input_seconds(window)].append(index)
        # Give each worker several batches, longest first, so that the workers finish at the same time.
        balanced_size = math.ceil(len(windows) / (2 * self.worker_count))
        batch_size = min(batch_size or balanced_size, balanced_size)
        words_by_index: dict[int, list[Word]] = {}
        executor = ThreadPoolExecutor(self.worker_count)
        try:
            futures = {
                indices: executor.submit(self._transcribe_batch, [windows[index] for index in indices], input_seconds)
                for input_seconds in sorted(indices_by_seconds, reverse=True)
                for indices in batched(
                    indices_by_seconds[input_seconds], min(batch_size, round(MAX_BATCH_SECONDS / input_seconds))
                )
            }
            for indices, future in futures.items():
                words_by_index.update(zip(indices, future.result(), strict=True))
        finally:
            executor.shutdown(cancel_futures=True)
        return [words_by_index[index] for index in range(len(windows))]

    def _transcribe_batch(self, windows: list[SpeechWindow], input_seconds: int) -> list[list[Word]]:
        states = [self.runtime.encode(concatenate_samples(window), input_seconds) for window in windows]
        transcripts: list[list[Word]] = [[] for _ in windows]
        indices_by_language = defaultdict(list)
        for index, window in enumerate(windows):
            languages = identify_segment_languages(self.runtime, window, states[index], self.languages)
            if len(set(languages)) == 1 and self._is_supported(languages[0]):
                indices_by_language[languages[0]].append(index)
            else:
                transcripts[index] = self._transcribe_by_language(window, languages)
        for language, indices in indices_by_language.items():
            batch = [windows[index] for index in indices]
            decoded = self._decode_batch(batch, [states[index] for index in indices], language, input_seconds)
            for index, words in zip(indices, decoded, strict=True):
                transcripts[index] = self._complete_transcript(windows[index], words, language)
        return transcripts

    def _is_supported(self, language: str) -> bool:
        return not self.languages or language in self.languages

    def _transcribe_by_language(self, window: SpeechWindow, languages: list[str]) -> list[Word]:
        """Decodes each language separately: Whisper translates or omits speech that is not in the prompt's."""
        words = []
        for language, pairs in groupby(zip(window, languages, strict=True), lambda pair: pair[1]):
            segments = [segment for segment, _ in pairs]
            if self._is_supported(language):
                words += self._transcribe_window(segments, language)
            else:
                words += _build_abstentions(
                    segments, describe_unsupported_language("the speech", language, self.languages)
                )
        return words

    def _transcribe_window(self, window: SpeechWindow, language: str) -> list[Word]:
        input_seconds = _get_input_seconds(window)
        states = self.runtime.encode(concatenate_samples(window), input_seconds)
        [words] = self._decode_batch([window], [states], language, input_seconds)
        return self._complete_transcript(window, words, language)

    def _complete_transcript(self, window: SpeechWindow, words: list[Word] | None, language: str) -> list[Word]:
        """Retries a failed decode, and the segments that a successful one omitted."""
        if words is None:
            return self._retry_decode(window, language)
        starts = {word.start for word in words}  # The first word of a segment has the start of the segment.
        for has_words, group in groupby(window, lambda segment: segment.start in starts):
            segments = list(group)
            speech_seconds = sum(segment.end - segment.start for segment in segments)
            if has_words or speech_seconds < MIN_OMITTED_SECONDS or len(segments) == len(window):
                continue
            index = sum(word.start < segments[0].start for word in words)
            # A number that is spoken with pauses is one word, which covers several segments.
            if not any(re.search(r"\d\d", word.text) for word in words[max(0, index - 1) : index + 1]):
                words = [*words[:index], *self._transcribe_window(segments, language), *words[index:]]
        return words

    def _retry_decode(self, window: SpeechWindow, language: str) -> list[Word]:
        """Decodes the halves of a long window, or a short one with Whisper's full padding."""
        if get_window_seconds(window) > 2 * MIN_SPLIT_SECONDS:
            return [word for part in split_window(window) for word in self._transcribe_window(part, language)]
        states = self.runtime.encode(concatenate_samples(window), MAX_INPUT_SECONDS)
        [words] = self._decode_batch([window], [states], language, _get_input_seconds(window))
        if words is not None:
            return self._complete_transcript(window, words, language)
        if len(window) > 1 or get_window_seconds(window) > MIN_SPLIT_SECONDS:
            return [word for part in split_window(window) for word in self._transcribe_window(part, language)]
        return _build_abstentions(window, FAILED_DECODE_REASON)

    def _decode_batch(
        self, windows: list[SpeechWindow], states: list[np.ndarray], language: str, max_seconds: int
    ) -> list[list[Word] | None]:
        """Returns the words of each window, or None if its decode failed."""
        token_rate = MAX_ENGLISH_TOKENS_PER_SECOND if language == "en" else MAX_TOKENS_PER_SECOND
        max_new_tokens = min(MAX_NEW_TOKENS, token_rate * max_seconds)
        durations = list(map(get_window_seconds, windows))
        hypotheses = self.runtime.decode(np.stack(states), durations, language, max_new_tokens)
        transcripts: list[list[Word] | None] = []
        for window, hypothesis in zip(windows, hypotheses, strict=True):
            words = merge_tokens(hypothesis, self.runtime.tokenizer)
            has_failed = len(hypothesis.token_ids) >= max_new_tokens or is_failed_decode(hypothesis, words)
            if has_failed:
                is_noise = hypothesis.no_speech_probability > NO_SPEECH_THRESHOLD and len(words) <= MAX_NOISE_WORD_COUNT
                transcripts.append([] if is_noise and len(hypothesis.token_ids) < max_new_tokens else None)
            else:
                transcripts.append(restore_timestamps(words, window))
        return transcripts


def is_failed_decode(hypothesis: Hypothesis, words: Sequence[Word]) -> bool:
    """Detects an empty or improbable transcript, a repetition loop, and words that are not in the audio.

    Args:
        hypothesis: The decoder's output.
        words: The result of `merge_tokens` for it.

    Returns:
        Whether the hypothesis must not be scored.
    """
    if not any(re.search(r"\w", word.text) for word in words):
        return True
    if fmean(math.log(max(probability, 1e-6)) for probability in hypothesis.probabilities) < MIN_MEAN_LOG_PROBABILITY:
        return True
    # With one character per token, a regular expression finds repeated token sequences.
    if _REPETITION_PATTERN.search("".join(map(chr, hypothesis.token_ids))):
        return True
    runs = groupby(words, lambda word: word.end == word.start)
    return any(is_unaligned and len(list(run)) > MAX_UNALIGNED_WORD_COUNT for is_unaligned, run in runs)


def _get_input_seconds(window: SpeechWindow) -> int:
    step_count = math.ceil((get_window_seconds(window) + MIN_TRAILING_SILENCE_SECONDS) / INPUT_STEP_SECONDS)
    return min(max(step_count * INPUT_STEP_SECONDS, MIN_INPUT_SECONDS), MAX_INPUT_SECONDS)


def _build_abstentions(window: SpeechWindow, reason: str) -> list[Word]:
    return [Word("", segment.start, segment.end, reason=reason) for segment in window]
