"""Language codes (as defined by Whisper) and language identification for text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from hf_msa.common.errors import build_unknown_name_error
from hf_msa.common.locks import get_lock
from hf_msa.common.text import import_dependency

MIN_CORPUS_FRACTION = 0.1  # A language with a smaller fraction of the corpus is not recorded as a training language.
MIN_TEXT_BYTES = 20  # Language identification is unreliable for shorter text.
MAX_TEXT_CHARACTERS = 5000
MIN_ENGLISH_STOPWORD_FRACTION = 0.08
_ENGLISH_STOPWORD_PATTERN = re.compile(r"\b(the|and|you|that|this|with|it|they|but|not|what|from|very|really)\b")
_LANGUAGE_CODE_ALIASES = {
    # Dialects and alternative codes.
    **{"jv": "jw", "nb": "no", "wuu": "zh", "yue": "zh", "ary": "ar", "arz": "ar", "pcm": "en", "iw": "he"},
    # ISO 639-2 codes that the first three letters of the English name do not resolve.
    **{"deu": "de", "fra": "fr", "zho": "zh", "jpn": "ja", "nld": "nl", "ell": "el", "ces": "cs", "fas": "fa"},
    **{"ron": "ro", "rum": "ro", "slk": "sk", "slv": "sl", "srp": "sr", "hrv": "hr", "mal": "ml", "msa": "ms"},
}


@cache
def get_language_names() -> dict[str, str]:
    """Lists the languages that Whisper supports.

    Returns:
        The English name of each language, by code.
    """
    # This import is deferred because it is slow and rarely needed.
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    return {code: name.title() for code, name in LANGUAGES.items()}


def get_language_code(name: str) -> str | None:
    """Normalizes a language name or tag.

    Args:
        name: A code, tag or English name, such as `de`, `de-AT`, `ger`, `deu` or `German`.

    Returns:
        Whisper's code for the language, or None if it is unknown.
    """
    primary_tag = re.split(r"[-_]", name.lower())[0]
    language_names = get_language_names()
    code = _LANGUAGE_CODE_ALIASES.get(primary_tag, primary_tag)
    if code in language_names:
        return code
    for code, language_name in language_names.items():
        if primary_tag in (language_name.lower(), language_name.lower()[:3]):
            return code
    return None


def parse_language_codes(names: Iterable[str]) -> list[str]:
    """Normalizes user-provided language names.

    Args:
        names: Values that `get_language_code` accepts.

    Returns:
        The unique codes, in input order.

    Raises:
        InputError: If a name is unknown.
    """
    codes = []
    for name in names:
        code = get_language_code(name)
        if code is None:
            raise build_unknown_name_error("language", name, map(str.lower, get_language_names().values()))
        codes.append(code)
    return list(dict.fromkeys(codes))


def describe_unsupported_language(subject: str, code: str, languages: Sequence[str]) -> str:
    """Formats the `reason` for abstaining on input in an unsupported language.

    Args:
        subject: Description of the input, such as "the speech".
        code: Code of the detected language.
        languages: Codes of the training languages.

    Returns:
        A message that names the detected language and the training languages.
    """
    names = get_language_names()
    training_languages = " and ".join(names.get(language, language) for language in languages)
    return f"{subject} is in {names.get(code, code)}, and the model was trained on {training_languages}"


def detect_language(text: str) -> str | None:
    """Identifies the language of a text.

    Args:
        text: The text. Only the first `MAX_TEXT_CHARACTERS` characters are used.

    Returns:
        The language code, or None if the text is too short or ambiguous.
    """
    text = text[:MAX_TEXT_CHARACTERS].lower()
    if len(text.encode(errors="replace")) < MIN_TEXT_BYTES:
        return None
    # This fast path for English avoids loading the language identifier, which takes about 1 second.
    stopwords = _ENGLISH_STOPWORD_PATTERN.findall(text)
    if len(set(stopwords)) > 1 and len(stopwords) >= MIN_ENGLISH_STOPWORD_FRACTION * len(text.split()):
        return "en"
    code, probability = _load_identifier().classify(text)
    return get_language_code(code) if probability > 0.5 else None


def detect_corpus_languages(texts: Sequence[str]) -> list[str]:
    """Identifies the languages of a corpus from an evenly spaced sample.

    Args:
        texts: The transcripts of the corpus.

    Returns:
        Codes of the languages with at least `MIN_CORPUS_FRACTION` of the identified texts, most frequent first.
    """
    texts = texts[:: max(1, len(texts) // 500)]
    counts = Counter(filter(None, map(detect_language, texts)))
    if counts.total() < 0.5 * len(texts):
        # Most texts are too short to identify individually, so identify their concatenation.
        code = detect_language(" ".join(texts))
        return [code] if code else []
    return [code for code, count in counts.most_common() if count >= MIN_CORPUS_FRACTION * counts.total()]


def infer_tokenizer_languages(tokenizer: Any) -> list[str]:
    """Infers the languages of a checkpoint that records none from its vocabulary.

    Args:
        tokenizer: The checkpoint's tokenizer.

    Returns:
        ["en"] if the vocabulary is English-only, and otherwise an empty list.
    """
    with get_lock(tokenizer):  # tokenize() disables truncation on the shared Rust tokenizer.
        english_token_count = len(tokenizer.tokenize(" wonderful although disappointing"))
        non_english_token_count = len(tokenizer.tokenize(" wunderbar aunque décevant"))
    is_english_only = english_token_count == 3 and non_english_token_count > 6 and len(tokenizer) < 100_000
    return ["en"] if is_english_only else []


def rank_languages(text: str) -> dict[str, float]:
    """Estimates the probability of each language.

    Args:
        text: The text to identify.

    Returns:
        Probabilities of at least 1e-4, by language code. A dialect's probability is added to its language's.
    """
    probabilities: dict[str, float] = {}
    for label, probability in _load_identifier().rank(text):
        if probability < 1e-4:
            break
        code = _LANGUAGE_CODE_ALIASES.get(label, label)
        probabilities[code] = probabilities.get(code, 0) + probability
    return probabilities


@cache
def _load_identifier() -> Any:
    langid = import_dependency("py3langid.langid")
    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
