"""Segmentation of one speaker's timestamped words into utterances."""

import re
from collections.abc import Iterable, Iterator

from hf_msa.media.words import Word

MAX_UTTERANCE_SECONDS = 15.0
MIN_PAUSE_SECONDS = 1.0  # A pause of this length ends an utterance that has no final punctuation.
# The pause that is required between the parts of a number, and where word timestamps are imprecise.
MIN_LONG_PAUSE_SECONDS = 3.0
_SENTENCE_END_PATTERN = re.compile(r"[.?!\u2026\u3002\uff01\uff1f\u0964\u061f][\"'\u201d\u2019\u300d)]*$")
_TITLE_PATTERN = re.compile(r"\W*(?:mr|mrs|ms|dr|prof|st|vs|e\.g|i\.e|approx)\.", re.IGNORECASE)
_INITIAL_PATTERN = re.compile(r"\W*[A-HJ-Z]\.")
# These end a sentence only before a capital letter: "a.m.", "etc.", and an ellipsis.
_AMBIGUOUS_END_PATTERN = re.compile(r"(?:\.[^\W\d]\.|\b(?:etc|inc|ltd)\.|\.\.|\u2026)$", re.IGNORECASE)
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve (?:thir|four|fif|six|seven|eigh|nine)teen "
    "(?:twen|thir|for|fif|six|seven|eigh|nine)ty hundred thousand million billion point percent dollars? cents? "
    "euros? pounds?"
)
_NUMBER_PATTERN = re.compile(rf"\d|[$\u20ac\u00a3%]|\b(?:{'|'.join(_NUMBER_WORDS.split())})\b", re.IGNORECASE)


def segment_utterances(words: Iterable[Word], min_pause_seconds: float = MIN_PAUSE_SECONDS) -> Iterator[list[Word]]:
    """Splits words at sentence ends, speaker changes and pauses, and limits utterances to `MAX_UTTERANCE_SECONDS`.

    Args:
        words: The words of one stream, in order.
        min_pause_seconds: The shortest pause that ends an utterance.

    Yields:
        The words of each utterance. All of them have the same `speaker` and `reason`.
    """
    utterance: list[Word] = []
    for word in words:
        if utterance and _is_utterance_boundary(utterance[-1], word, min_pause_seconds):
            yield utterance
            utterance = []
        utterance.append(word)
        while len(utterance) > 1 and word.end - utterance[0].start > MAX_UTTERANCE_SECONDS:
            index = max(range(1, len(utterance)), key=lambda index: _score_boundary(utterance, index))
            yield utterance[:index]
            utterance = utterance[index:]
    if utterance:
        yield utterance


def is_sentence_boundary(text: str, next_text: str) -> bool:
    """Checks whether a sentence ends between two words.

    Args:
        text: A word with its punctuation.
        next_text: The following word.

    Returns:
        False unless `text` has final punctuation that does not belong to an abbreviation.
    """
    text, next_text = text.strip(), next_text.strip()
    if not _SENTENCE_END_PATTERN.search(text) or _TITLE_PATTERN.fullmatch(text) or _INITIAL_PATTERN.fullmatch(text):
        return False
    if _AMBIGUOUS_END_PATTERN.search(text):
        return next_text[:1].isupper()
    return not (text == "No." and next_text[:1].isdigit())


def _is_utterance_boundary(word: Word, next_word: Word, min_pause_seconds: float) -> bool:
    if (word.speaker, word.reason) != (next_word.speaker, next_word.reason):
        return True
    if word.speaker is None and word.channel != next_word.channel:
        return True
    if is_sentence_boundary(word.text, next_word.text):
        return True
    if _is_inside_number(word, next_word):
        min_pause_seconds = MIN_LONG_PAUSE_SECONDS
    return next_word.start - word.end >= min_pause_seconds


def _is_inside_number(word: Word, next_word: Word) -> bool:
    return bool(_NUMBER_PATTERN.search(word.text) and _NUMBER_PATTERN.search(next_word.text))


def _score_boundary(words: list[Word], index: int) -> tuple[bool, bool, float, int]:
    """Ranks a split before `words[index]`: outside a number, after a third of the limit, at a comma or pause, late."""
    word, next_word = words[index - 1 : index + 1]
    is_long_enough = word.end - words[0].start >= MAX_UTTERANCE_SECONDS / 3
    pause_seconds = next_word.start - word.end + 0.5 * word.text.endswith((",", ";", ":", "\uff0c", "\u3001"))
    return not _is_inside_number(word, next_word), is_long_enough, round(pause_seconds, 1), index
