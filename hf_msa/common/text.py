"""Text normalization, and splitting into words and characters."""

import importlib
import re
from functools import cache
from types import ModuleType
from typing import Any

from hf_msa.common.errors import InputError

# This placeholder replaces a masked word, so that word-aligned features remain aligned.
MASKED_WORD = "\N{ZERO WIDTH SPACE}"
# Scripts written without spaces between words: Thai and Lao, Myanmar, Khmer, kana, and Han.
_UNSPACED_SCRIPT_RANGES = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
)
# Punctuation and combining marks match \W, so they stay attached to the adjacent character.
_CHARACTER_UNIT_PATTERN = re.compile(rf"\W*+(?:[{_UNSPACED_SCRIPT_RANGES}]\W*|[^{_UNSPACED_SCRIPT_RANGES}]+)?")
_PUNCTUATION_PATTERN = rf"(?:[^\w{_UNSPACED_SCRIPT_RANGES}]|_)"
_EDGE_PUNCTUATION_PATTERN = re.compile(rf"^{_PUNCTUATION_PATTERN}+|(?<!{_PUNCTUATION_PATTERN}){_PUNCTUATION_PATTERN}+$")


def normalize_text(text: str) -> str:
    """Repairs mojibake, HTML entities, curly quotes and control characters with ftfy.

    Args:
        text: A transcript.

    Returns:
        The normalized text. Full-width punctuation is kept, because Chinese and Japanese encoders are trained on it.
    """
    if text.isascii() and text.isprintable() and not ("&" in text and ";" in text):
        return text  # ftfy would return this text unchanged.
    # Remove lone surrogates, which JSON can encode but tokenizers reject.
    text = text.encode(errors="ignore").decode()
    return import_dependency("ftfy").fix_text(text, fix_character_width=False)


def split_words(text: Any, keep_count: bool = False) -> list[str]:
    """Normalizes `text` and splits it on whitespace.

    Args:
        text: A transcript, or None.
        keep_count: Whether to return exactly one item per item of `text.split()`, for word-aligned features.

    Returns:
        The normalized words.
    """
    if text is None:
        return []
    if not isinstance(text, str):
        raise InputError(f"text must be a string, got {text!r:.60}")
    normalized = normalize_text(text)
    words = normalized.split()
    if keep_count and normalized != text and len(words) != len(text.split()):
        return [_normalize_word(word) for word in text.split()]
    return words


def has_unspaced_script(text: str) -> bool:
    """Checks for a script that is written without spaces, such as Chinese.

    Args:
        text: Any text.

    Returns:
        Whether any character belongs to such a script.
    """
    return bool(re.search(f"[{_UNSPACED_SCRIPT_RANGES}]", text))


def split_characters(word: str) -> list[str]:
    """Splits a word before each character of a script that is written without spaces, such as Chinese.

    Args:
        word: Text without whitespace.

    Returns:
        Substrings that concatenate to `word`. A run of other scripts is not split, and each `MASKED_WORD` of a
        masked word is one substring.
    """
    if word.isascii():
        return [word]
    if not word.strip(MASKED_WORD):
        return list(word)
    return list(filter(None, _CHARACTER_UNIT_PATTERN.findall(word)))


def strip_punctuation(words: list[str]) -> list[str]:
    """Removes leading and trailing punctuation, whose embeddings would otherwise be averaged into the word vector.

    Args:
        words: Words without whitespace.

    Returns:
        The stripped words. A word that consists only of punctuation is unchanged.
    """
    return [word if word.isalnum() else _EDGE_PUNCTUATION_PATTERN.sub("", word) or word for word in words]


@cache
def import_dependency(module_name: str) -> ModuleType:
    """Imports a text library lazily. A static import would make `AutoModel` require it to load a checkpoint.

    Args:
        module_name: The module's dotted name, whose first component is the package's name on PyPI.

    Returns:
        The module.
    """
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        raise InputError(f"processing this text requires the {package} package: pip install {package}") from error


def _normalize_word(word: str) -> str:
    # Normalization can insert whitespace (from "&nbsp;") or delete the whole word (a control character).
    return "_".join(normalize_text(word).split()) or MASKED_WORD
