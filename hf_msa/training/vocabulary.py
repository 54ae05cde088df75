"""Checks that a tokenizer's vocabulary covers the training text."""

from collections.abc import Sequence

from tokenizers.models import WordLevel
from transformers import PreTrainedTokenizerBase

from hf_msa.common.errors import InputError
from hf_msa.common.text import split_characters, split_words, strip_punctuation
from hf_msa.media.languages import get_language_names, infer_tokenizer_languages

SAMPLED_CLIP_COUNT = 500
MAX_UNKNOWN_FRACTION = 0.5
MAX_UNKNOWN_FRACTION_WORD_VECTORS = 0.9  # a word-level vocabulary can be a small lexicon


def use_character_positions(tokenizer: PreTrainedTokenizerBase, texts: Sequence[str]) -> bool:
    """Decides whether a word-level model splits scripts without spaces, such as Chinese, into characters.

    Args:
        tokenizer: The model's tokenizer.
        texts: The training transcripts.

    Returns:
        False only if `texts` is already segmented into words that are mostly single entries of the vocabulary.
    """
    words = [word for word in _sample_words(texts) if len(split_characters(word)) > 1]
    token_ids = tokenizer.convert_tokens_to_ids(words)
    return sum(token_id not in (None, tokenizer.unk_token_id) for token_id in token_ids) <= len(words) / 2


def check_vocabulary(
    tokenizer: PreTrainedTokenizerBase, name: str, texts: Sequence[str], languages: Sequence[str]
) -> None:
    """Checks that `tokenizer` can represent the training text.

    Args:
        tokenizer: The model's tokenizer.
        name: The encoder, checkpoint or word vector file that `tokenizer` comes from.
        texts: The training transcripts.
        languages: The language codes of `texts`, most frequent first.

    Raises:
        InputError: If the vocabulary is English and the text is not, or if too many words are out of vocabulary.
    """
    advice = (
        "use a --text_encoder pretrained on that language, or a multilingual one such as FacebookAI/xlm-roberta-base"
    )
    language = None
    if languages and languages[0] != "en":
        language = get_language_names().get(languages[0], languages[0])
    # Byte-level and alphabetic vocabularies encode any language without unknown tokens, so check the language too.
    if language and infer_tokenizer_languages(tokenizer) == ["en"]:
        raise InputError(
            f"the training text is in {language}, but the vocabulary of {name} is English: {advice}. "
            "If the text is English, pass --language en"
        )
    words = _sample_words(texts)
    if use_character_positions(tokenizer, texts):
        words = [unit for word in words for unit in split_characters(word)]
    if not words or tokenizer.unk_token_id is None:
        return
    token_ids = tokenizer(strip_punctuation(words), add_special_tokens=False)["input_ids"]
    unknown_fraction = sum(set(ids) == {tokenizer.unk_token_id} for ids in token_ids) / len(words)
    is_word_level = isinstance(tokenizer.backend_tokenizer.model, WordLevel)
    limit = MAX_UNKNOWN_FRACTION_WORD_VECTORS if is_word_level else MAX_UNKNOWN_FRACTION
    if unknown_fraction > limit:
        message = (
            f"{unknown_fraction:.0%} of the words in the training text are not in the vocabulary of {name} "
            f"(limit: {limit:.0%})"
        )
        if language:
            message += f". The text is in {language}: {advice}"
        raise InputError(message)


def _sample_words(texts: Sequence[str]) -> list[str]:
    sample = texts[:: max(1, len(texts) // SAMPLED_CLIP_COUNT)]
    words = (word.lower() for text in sample for word in strip_punctuation(split_words(text)))
    return [word for word in words if any(map(str.isalpha, word))]
