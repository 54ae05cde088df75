"""Mapping from the subword tokens in MMSA's `text_bert` to whitespace-separated words."""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from hf_msa.common.errors import InputError
from hf_msa.common.paths import exists
from hf_msa.data.parsing import format_one_line


def load_tokenizer(name: str) -> Tokenizer:
    """Loads a tokenizer with padding and truncation disabled.

    Args:
        name: A Hub model id or a local directory that contains tokenizer.json.

    Returns:
        The tokenizer.

    Raises:
        InputError: If tokenizer.json cannot be downloaded or parsed.
    """
    try:
        local_path = Path(name, "tokenizer.json")
        tokenizer_file = str(local_path) if exists(local_path) else hf_hub_download(name, local_path.name)
        tokenizer = Tokenizer.from_file(tokenizer_file)
    except Exception as error:  # The tokenizers library raises the base Exception class.
        raise InputError(
            f"cannot load the tokenizer.json of {name}, which is required to merge subword tokens; pass a directory "
            f"that contains it with --piece_tokenizer ({format_one_line(error)})"
        ) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def group_subwords_by_word(
    tokenizer: Tokenizer, text: str, token_ids: list[int], may_be_truncated: bool
) -> list[np.ndarray] | None:
    """Groups token indices by the word of `text` that they belong to.

    Args:
        tokenizer: The tokenizer that produced `token_ids`.
        text: The transcript.
        token_ids: The token ids, without special tokens.
        may_be_truncated: Whether `token_ids` may cover only a prefix of `text`.

    Returns:
        The indices into `token_ids` for each covered word, or None if `token_ids` does not match `text`.
    """
    words = text.split()
    encoding = tokenizer.encode(words, is_pretokenized=True, add_special_tokens=False)
    expected_ids = encoding.ids[: len(token_ids)] if may_be_truncated else encoding.ids
    if token_ids != expected_ids:
        return None
    word_indices = np.array(encoding.word_ids[: len(token_ids)], dtype=int)
    word_count = len(words) if len(token_ids) == len(encoding.ids) else word_indices.max(initial=-1) + 1
    return [np.flatnonzero(word_indices == word_index) for word_index in range(word_count)]
