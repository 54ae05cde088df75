"""Loads static word vectors from a GloVe file or from the input embeddings of a text encoder."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoModel, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from hf_msa.common.errors import InputError

# GloVe files are sorted by frequency. After this many words, load only those that occur in the training text.
FREQUENT_WORD_COUNT = 100_000
EMBEDDING_STD = 0.5


def load_encoder_vectors(name: str) -> torch.Tensor:
    """Loads the input embeddings of a text encoder. A word's vector is the mean of its subword embeddings.

    Args:
        name: The Hub id or directory of the encoder.

    Returns:
        The standardized embeddings, of shape (vocab_size, embedding_dim).
    """
    encoder = AutoModel.from_pretrained(name, dtype=torch.float32, use_kernels=False, trust_remote_code=False)
    return _standardize_embeddings(encoder.get_input_embeddings().weight.detach())


def load_glove_vectors(path: Path, required_words: Collection[str]) -> tuple[PreTrainedTokenizerBase, torch.Tensor]:
    """Loads word vectors from a text file in GloVe, fastText or word2vec format.

    Args:
        path: The file, with one word and its vector per line.
        required_words: Lowercase words to load even if they are not among the first `FREQUENT_WORD_COUNT`.

    Returns:
        A lowercasing word-level tokenizer, and the standardized embeddings of shape (vocab_size, embedding_dim).
        Out-of-vocabulary words map to index 0, which holds the mean vector.

    Raises:
        InputError: If a line is malformed, or if the file has fewer than 2 vectors.
    """
    vectors: dict[str, np.ndarray] = {}
    embedding_dim = 0
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        for line_number, line in enumerate(file, start=1):
            # fastText and word2vec files start with a header of the vocabulary size and the dimension.
            is_header = line_number == 1 and line.replace(" ", "").strip().isdigit()
            if is_header or not line.strip():
                continue
            embedding_dim = embedding_dim or len(line.split()) - 1
            word = line.split(maxsplit=1)[0].lower()
            if word in vectors or (len(vectors) >= FREQUENT_WORD_COUNT and word not in required_words):
                continue
            try:
                # Some GloVe tokens contain spaces, so split the line from the right.
                token, *values = line.rsplit(maxsplit=embedding_dim)
                vector = np.array(values, dtype=np.float32)
                if not embedding_dim or len(vector) != embedding_dim or not np.isfinite(vector).all():
                    raise ValueError(line)
            except ValueError as error:
                raise InputError(
                    f"{path}, line {line_number}: expected a word and {embedding_dim or 'one or more'} numbers, "
                    f"got {line.strip()!r:.60}"
                ) from error
            vectors.setdefault(token.strip().lower(), vector)
    if len(vectors) < 2:
        raise InputError(f"{path}: expected at least 2 word vectors, got {len(vectors)}")

    vocabulary = {word: index for index, word in enumerate(["[UNK]", *vectors])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    embeddings = _standardize_embeddings(torch.from_numpy(np.stack(list(vectors.values()))))
    embeddings = torch.cat([torch.zeros(1, embedding_dim), embeddings])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]"), embeddings


def _standardize_embeddings(embeddings: torch.Tensor) -> torch.Tensor:
    """Centers and rescales to `EMBEDDING_STD`, so that one learning rate suits sources whose scales differ by 10x."""
    centered = embeddings - embeddings.mean(0)
    return EMBEDDING_STD * centered / centered.std()
