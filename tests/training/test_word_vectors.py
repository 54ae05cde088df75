"""Tests for loading GloVe word vectors."""

import pytest
import torch
from factories import train_model

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.common.errors import InputError
from hf_msa.training import word_vectors
from hf_msa.training.word_vectors import load_glove_vectors

GLOVE_TEXT = "the 1 0\nGood 3 2\n. . . 9 9\ngood 7 7\nawful -1 4\nzany 5 5\n"


def embed_text(path, text, required_words=()):
    tokenizer, embeddings = load_glove_vectors(path, required_words)
    return embeddings[tokenizer(text)["input_ids"]]


@pytest.mark.parametrize(
    "content", [GLOVE_TEXT, "\ufeff" + GLOVE_TEXT.replace("\n", " \r\n"), "6 2\n" + GLOVE_TEXT + "\n"]
)
def test_glove_loader_accepts_bom_crlf_and_header(tmp_path, content):
    (tmp_path / "glove.txt").write_bytes(content.encode())
    embeddings = torch.tensor([[1.0, 0], [3, 2], [9, 9], [-1, 4], [5, 5]])
    embeddings -= embeddings.mean(0)
    expected = torch.cat([embeddings[[0, 1, 3]] / embeddings.std() * 0.5, torch.zeros(1, 2)])
    torch.testing.assert_close(embed_text(tmp_path / "glove.txt", "the GOOD awful unknown"), expected)


def test_rare_words_are_loaded_only_if_required(tmp_path, monkeypatch):
    monkeypatch.setattr(word_vectors, "FREQUENT_WORD_COUNT", 2)
    (tmp_path / "glove.txt").write_text(GLOVE_TEXT)
    assert embed_text(tmp_path / "glove.txt", "good awful zany", {"zany"}).any(1).tolist() == [True, False, True]


@pytest.mark.parametrize("line", ["bad 1", "bad 1 x", "bad 1 nan"])
def test_malformed_line_error_reports_line_number(tmp_path, line):
    (tmp_path / "glove.txt").write_text(f"the 1 0\n{line}\n")
    with pytest.raises(InputError, match="line 2: expected a word and 2 numbers"):
        load_glove_vectors(tmp_path / "glove.txt", ())


def test_qmf_checkpoint_loads_without_glove_file(tmp_path, dataset):
    (tmp_path / "glove.txt").write_text(GLOVE_TEXT)
    train_model("qmf", "no/encoder", dataset, tmp_path / "run", word_vectors=tmp_path / "glove.txt")
    (tmp_path / "glove.txt").unlink()
    model, processor = load_checkpoint(str(tmp_path / "run"))
    assert processor("Awful! film")["input_ids"].tolist() == [[4, 0]]
    assert model.text_encoder.weight.shape == (6, 2)
