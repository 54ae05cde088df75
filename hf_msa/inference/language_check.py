"""Detects text in a language that the model was not trained on."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hf_msa.common.text import normalize_text
from hf_msa.media.languages import (
    describe_unsupported_language,
    get_language_names,
    infer_tokenizer_languages,
    rank_languages,
)

MAX_CHECKED_CHARACTERS = 2000  # Only a prefix of this length is checked.
MAX_BYTES_PER_FUNCTION_WORD = 80
MAX_SHORT_TEXT_WORDS = 3
MIN_VOCABULARY_FRACTION = 0.8
# Token ids ascend with rarity, and the rarer tokens of an English vocabulary include foreign words.
FREQUENT_TOKEN_FRACTION = 0.5
MIN_NON_LATIN_FRACTION = 1 / 3
# Abstaining requires the summed probability of the training languages to be at most MAX_SUPPORTED_PROBABILITY,
# or at most the detected language's probability divided by MIN_PROBABILITY_RATIO.
MAX_SUPPORTED_PROBABILITY = 0.02
MIN_PROBABILITY_RATIO = 10
# Minimum probability of the detected language. It is higher for Latin script, where names and slang cause false
# positives.
MIN_LATIN_PROBABILITY = 0.35
MIN_TWO_WORD_PROBABILITY = 0.7
MIN_NON_LATIN_PROBABILITY = 0.1

# These function words are frequent in English and rare in other languages.
_FUNCTION_WORD_PATTERN = re.compile(
    r"\b(?:the|and|you|your|that|this|with|it|its|they|their|there|but|not|what|from|very|really|were|have|would|she"
    r"|my|our|just|about|when|because|of)\b"
)
_WORD_PATTERN = re.compile(r"[^\W\d_]+")
_NON_LATIN_LETTER_PATTERN = re.compile(
    r"[^\W\d_\x00-\u036f\u1d00-\u2bff\ufb00-\ufb06\uff00-\uff5e\U0001d400-\U0001d7ff]"
)
_URL_OR_TAG_PATTERN = re.compile(r"https?://\S+|www\.\S+|[@#]\w+", re.ASCII)


class LanguageCheck:
    """Detects unsupported languages in text, favoring precision over recall.

    Text with English function words or vocabulary bypasses the language identifier, which is slow to load.

    Args:
        languages: The codes of the model's training languages. If empty, every text is accepted.
        tokenizer: The model's tokenizer.
    """

    def __init__(self, languages: Sequence[str], tokenizer: Any) -> None:
        self.languages = languages
        self.tokenizer = tokenizer

    def get_abstention_reason(self, text: str) -> str | None:
        """Checks the language of one transcript.

        Args:
            text: The transcript, before normalization.

        Returns:
            The reason to abstain, which names the language, or None if the text can be scored.
        """
        if not self.languages:
            return None
        code = self._detect_unsupported_language(text[:MAX_CHECKED_CHARACTERS])
        return describe_unsupported_language("the text", code, self.languages) if code else None

    def _detect_unsupported_language(self, text: str) -> str | None:
        if "en" in self.languages and _has_english_function_words(text):
            return None
        text = _URL_OR_TAG_PATTERN.sub(" ", normalize_text(text))
        words = _WORD_PATTERN.findall(text.lower())
        min_probability = _get_min_probability(text, words)
        if min_probability is None or self._is_in_english_vocabulary(words):
            return None
        probabilities = rank_languages(text.lower())
        supported_probability = sum(probabilities.pop(code, 0) for code in self.languages)
        # The language identifier often assigns short French and Italian text to Latin ("la").
        latin_probability = probabilities.pop("la", 0)
        candidate_codes = [code for code in probabilities if code in get_language_names()]
        code = max(candidate_codes, key=probabilities.__getitem__, default=None)
        if code is None or probabilities[code] + latin_probability < min_probability:
            return None
        max_supported_probability = MAX_SUPPORTED_PROBABILITY
        if len(words) > MAX_SHORT_TEXT_WORDS:  # For a short text, slang gives similar probability ratios.
            max_supported_probability = max(max_supported_probability, probabilities[code] / MIN_PROBABILITY_RATIO)
        return code if supported_probability <= max_supported_probability else None

    def _is_in_english_vocabulary(self, words: list[str]) -> bool:
        return sum(word in self._english_vocabulary for word in words) >= MIN_VOCABULARY_FRACTION * len(words)

    @cached_property
    def _english_vocabulary(self) -> frozenset[str]:
        if "en" not in self.languages or infer_tokenizer_languages(self.tokenizer) != ["en"]:
            return frozenset()
        vocabulary = self.tokenizer.get_vocab()
        max_token_id = FREQUENT_TOKEN_FRACTION * len(vocabulary)
        words = (token.lstrip("Ġ▁").lower() for token, token_id in vocabulary.items() if token_id < max_token_id)
        return frozenset(filter(str.isascii, words))


def _has_english_function_words(text: str) -> bool:
    """Checks the number and density of English function words. One may be part of a title in another language."""
    function_words = _FUNCTION_WORD_PATTERN.findall(text.lower())
    is_short = text.isascii() and len(text.split()) <= MAX_SHORT_TEXT_WORDS
    if len(set(function_words)) < 2 and not is_short:
        return False
    return len(function_words) > len(text.encode(errors="ignore")) // MAX_BYTES_PER_FUNCTION_WORD


def _get_min_probability(text: str, words: list[str]) -> float | None:
    """Returns the detection threshold for `text`, or None if it is too short or is only a proper name."""
    if non_latin_letters := _NON_LATIN_LETTER_PATTERN.findall(text):
        # Isolated non-Latin letters are usually an emoticon or a name, and would dominate the identifier's estimate.
        is_main_script = len(non_latin_letters) >= MIN_NON_LATIN_FRACTION * sum(map(len, words))
        return MIN_NON_LATIN_PROBABILITY if is_main_script and len(set(non_latin_letters)) > 1 else None
    word_count = len(set(words))
    if word_count < 2 or (word_count <= 4 and text.istitle()):
        return None
    return MIN_TWO_WORD_PROBABILITY if word_count == 2 else MIN_LATIN_PROBABILITY
