"""Spoken language identification for each segment of an ASR input."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hf_msa.media.speech_windows import SpeechWindow, concatenate_samples, get_segment_offsets, get_window_seconds
from hf_msa.media.whisper_runtime import MAX_INPUT_SECONDS, STATE_SECONDS, WhisperRuntime

# The expected language is accepted at this probability even if it is not the top prediction, because language
# identification is unreliable on accented speech.
MIN_LANGUAGE_PROBABILITY = 0.1
MIN_GROUP_SECONDS = 3  # Shorter segments are identified together with their neighbors.
MIN_SHORT_SPEECH_PROBABILITY = 0.7  # Another language needs this probability if the whole window is shorter.


def identify_segment_languages(
    runtime: WhisperRuntime, window: SpeechWindow, states: np.ndarray, supported_languages: Sequence[str]
) -> list[str]:
    """Identifies the language of each segment, which detects code-switching inside a window.

    Args:
        runtime: The Whisper model.
        window: The segments.
        states: The encoder states of the window.
        supported_languages: The codes that are preferred if the evidence is weak. If empty, none is preferred.

    Returns:
        One language code per segment.
    """
    offsets = get_segment_offsets(window)
    boundaries = [0]
    for index, offset in enumerate(offsets):
        if min(offset - offsets[boundaries[-1]], offsets[-1] - offset) >= MIN_GROUP_SECONDS:
            boundaries.append(index)
    groups = list(pairwise([*boundaries, len(window)]))
    group_probabilities = [
        runtime.detect_language(states[int(offsets[start] / STATE_SECONDS) : int(offsets[end] / STATE_SECONDS)])
        for start, end in groups
    ]
    seconds_by_language: dict[str, float] = defaultdict(float)
    for (start, end), probabilities in zip(groups, group_probabilities, strict=True):
        for language, probability in probabilities.items():
            seconds_by_language[language] += probability * (offsets[end] - offsets[start])
    expected_language = max(supported_languages or list(seconds_by_language), key=seconds_by_language.__getitem__)

    languages = []
    confirmed_languages: set[str] = set()
    for (start, end), probabilities in zip(groups, group_probabilities, strict=True):
        language = _select_language(probabilities, expected_language, window[start:end])
        if language not in (expected_language, *confirmed_languages):
            # A slice of the states is unreliable, so confirm a mismatch by encoding these segments alone.
            group_states = runtime.encode(concatenate_samples(window[start:end]), MAX_INPUT_SECONDS)
            language = _select_language(runtime.detect_language(group_states), expected_language, window[start:end])
            confirmed_languages.add(language)
        languages += [language] * (end - start)
    return languages


def _select_language(probabilities: dict[str, float], expected_language: str, segments: SpeechWindow) -> str:
    best_language = max(probabilities, key=probabilities.__getitem__)
    is_short = get_window_seconds(segments) < MIN_GROUP_SECONDS
    is_uncertain = is_short and probabilities[best_language] < MIN_SHORT_SPEECH_PROBABILITY
    if is_uncertain or probabilities[expected_language] >= MIN_LANGUAGE_PROBABILITY:
        return expected_language
    return best_language
