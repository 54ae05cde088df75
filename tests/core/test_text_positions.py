"""Tests of text normalization and of character positions in scripts without spaces."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from datasets import DatasetDict
from factories import build_flags
from transformers import AutoModel, AutoTokenizer, BertTokenizer

from hf_msa.common.errors import InputError
from hf_msa.core.processor import MSAProcessor
from hf_msa.data.sample import make_sample
from hf_msa.evaluation.attribution import explain_clip
from hf_msa.evaluation.modality_masking import mask_modalities
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.testing import TEST_SPLIT_SIZES
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.factory import build_model_and_processor

CHINESE_TEXT = "我很喜欢这部电影"
SEGMENTED_TEXT = "我 很 喜欢 这部 电影"
AUDIO_FEATURE_METADATA = {"audio": {"kind": None, "mean": [0.0], "std": [1.0]}}


def write_encoder(directory, source_encoder, tokens):
    """Copies the weights of `source_encoder`, with a vocabulary of `tokens`."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *tokens]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    AutoModel.from_pretrained(source_encoder).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def chinese_encoder(encoder, tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("chinese"), encoder, [*CHINESE_TEXT, ",", "\N{FULLWIDTH COMMA}"])


def build_pipeline(name, encoder, text, **settings):
    """Builds an untrained model for the word-aligned sample, with `text` as every transcript."""
    corpus = make_sample(TEST_SPLIT_SIZES)
    train = corpus.splits["train"].remove_columns("text").add_column("text", [text] * TEST_SPLIT_SIZES["train"])
    torch.manual_seed(0)
    run_settings = parse_settings(build_flags(name, encoder, use_cpu=True, **settings))
    model, processor, _ = build_model_and_processor(run_settings, replace(corpus, splits=DatasetDict(train=train)))
    return MSAPipeline(model.eval(), processor=processor)


@pytest.mark.parametrize("align", [None, "words"])
@pytest.mark.parametrize("text", ["isn\x92t", "isnâ€™t", "isn\u2019t", "isn&#39;t", "ISN\x92T"])
def test_mojibake_is_tokenized_as_clean_text(encoder, align, text):
    processor = MSAProcessor(AutoTokenizer.from_pretrained(encoder), align=align, context_utterances=1)
    torch.testing.assert_close(dict(processor(text, context=text)), dict(processor("isn't", context="isn't")))


def test_full_width_punctuation_is_preserved(chinese_encoder):
    processor = MSAProcessor(AutoTokenizer.from_pretrained(chinese_encoder))
    tokens = processor.tokenizer.convert_ids_to_tokens(processor("我\N{FULLWIDTH COMMA}")["input_ids"][0])
    assert tokens[2] == "\N{FULLWIDTH COMMA}"


@pytest.mark.parametrize("text", ["it good&nbsp;film plot", "it \ufeff plot"])
def test_normalization_preserves_word_alignment(encoder, text):
    processor = MSAProcessor(AutoTokenizer.from_pretrained(encoder), AUDIO_FEATURE_METADATA, "words", words=["plot"])
    inputs = processor(text, [[1], [2], [3]])
    assert inputs["word_ids"].tolist() == [[0, 0, 1]] and inputs["audio_features"].flatten().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("“很好!”iPhone15好", ['"很', '好!"', "iPhone15", "好"]),
        ("映画が すごい", ["映", "画", "が", "す", "ご", "い"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("café, 좋아요 ...", ["café,", "좋아요", "..."]),
    ],
)
def test_unspaced_scripts_have_one_position_per_character(encoder, text, expected):
    processor = MSAProcessor(AutoTokenizer.from_pretrained(encoder), align="uniform", character_positions=True)
    assert [unit for word in processor.split_text(text) for unit in word] == expected
    assert processor(text)["word_mask"].sum() == len(expected)


def test_character_splitting_is_enabled_by_training_and_disabled_by_default(chinese_encoder, tmp_path):
    processor = build_pipeline("qmf", chinese_encoder, CHINESE_TEXT, modalities="text").processor
    processor.save_pretrained(tmp_path)
    assert MSAProcessor.from_pretrained(tmp_path)(CHINESE_TEXT)["piece_words"].tolist() == [list(range(8))]
    assert MSAProcessor(processor.tokenizer, align="words")(CHINESE_TEXT)["word_mask"].sum() == 1


@pytest.mark.parametrize(
    ("align", "frame_values", "expected"),
    [("words", [1, 2], [1, 2, 2]), ("uniform", [1, 2, 3, 4, 5], [1, 2, 3, 4, 5])],
)
def test_features_are_aligned_to_character_positions(chinese_encoder, align, frame_values, expected):
    processor = MSAProcessor(
        AutoTokenizer.from_pretrained(chinese_encoder), AUDIO_FEATURE_METADATA, align, character_positions=True
    )
    clip = {"text": "我 喜欢 电影", "audio_features": [[value] for value in frame_values]}
    for inputs in (processor(**clip), processor(**mask_modalities(clip, ["text"], align="words"))):
        assert inputs["audio_features"].flatten().tolist() == expected and inputs["word_mask"].sum() == 5


@pytest.mark.parametrize(("text", "position_count"), [(SEGMENTED_TEXT, 5), (CHINESE_TEXT, 8)])
def test_word_vectors_preserve_word_segmentation(text, position_count, tmp_path):
    words = dict.fromkeys([*SEGMENTED_TEXT.split(), *CHINESE_TEXT])
    (tmp_path / "vectors.txt").write_text("".join(f"{word} {index} 1\n" for index, word in enumerate(words)), "utf-8")
    processor = build_pipeline("qmf", None, text, word_vectors=tmp_path / "vectors.txt", modalities="text").processor
    inputs = processor(text)
    assert inputs["word_mask"].sum() == position_count and inputs["input_ids"].all()


@pytest.mark.parametrize("name", ["qmf", "tmrn"])
def test_explanation_reports_each_character(name, chinese_encoder):
    pipeline = build_pipeline(name, chinese_encoder, SEGMENTED_TEXT)
    audio = np.random.default_rng(0).normal(100, 20, (2, 6))
    explanation = explain_clip(pipeline, {"text": "我 喜欢", "audio_features": audio})
    assert [word for word, _ in explanation.words] == ["我", "喜", "欢"]
    first_omitted = {"text": "喜欢", "audio_features": audio[1:] if name == "qmf" else audio}
    for index, clip in ((0, first_omitted), (2, {"text": "我 喜", "audio_features": audio})):
        assert explanation.words[index][1] == pytest.approx(explanation.score - pipeline(clip)["score"], abs=1e-5)
    if name == "tmrn":
        assert [word for word, _ in explanation.attention["audio"]] == ["我", "喜", "欢"]


@pytest.mark.parametrize("name", ["qmf", "tmrn"])
def test_encoder_without_chinese_vocabulary_is_rejected(name, encoder):
    with pytest.raises(InputError, match=r"100% of the words .* not in the vocabulary.*Chinese.*--text_encoder"):
        build_pipeline(name, encoder, CHINESE_TEXT)
    assert build_pipeline(name, encoder, CHINESE_TEXT, modalities="audio").model.config.modalities == ["audio"]


def test_english_encoder_is_rejected_for_german_without_unknown_tokens(encoder, tmp_path):
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = ["wonderful", "although", "disappointing", *letters, *(f"##{letter}" for letter in letters)]
    with pytest.raises(InputError, match=r"text is in German, but the vocabulary of .* is English"):
        build_pipeline("tmrn", write_encoder(tmp_path, encoder, tokens), "Das Essen war kalt und nicht lecker")
