"""Tests of text encoders that differ from BERT in position limit, pooled token, tensor layout or padding."""

import pytest
import torch
from factories import build_model, train_model
from transformers import AutoConfig, AutoModel, XLNetTokenizer

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.common.sequence_length import get_max_tokens
from hf_msa.testing import make_varied_clips, run_training_step, write_tiny_encoder

TINY_ENCODER_SIZES = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY_BERT_SIZES = TINY_ENCODER_SIZES | {"intermediate_size": 32, "max_position_embeddings": 64}
ENCODER_SETTINGS = {
    "albert": TINY_BERT_SIZES | {"embedding_size": 16},
    "convbert": TINY_BERT_SIZES | {"embedding_size": 24},
    "fnet": TINY_BERT_SIZES,
    "gpt2": TINY_ENCODER_SIZES,
    "longformer": TINY_BERT_SIZES | {"attention_window": 8},
    "mobilebert": TINY_BERT_SIZES | {"embedding_size": 8, "intra_bottleneck_size": 8},
    "mpnet": TINY_BERT_SIZES,
    "t5": {"d_model": 24, "d_kv": 12, "d_ff": 32, "num_layers": 1, "num_heads": 2},
    "xlnet": {"d_model": 24, "n_layer": 1, "n_head": 2, "d_inner": 32},
}


def write_encoder(model_type, directory):
    write_tiny_encoder(directory)
    config = AutoConfig.for_model(model_type, vocab_size=200, **ENCODER_SETTINGS[model_type])
    AutoModel.from_config(config).save_pretrained(directory)
    if model_type == "xlnet":  # The XLNet tokenizer pads on the left and appends the class token.
        for path in directory.glob("tokenizer*"):
            path.unlink()
        tokens = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", *"▁abcdefghijklmnopqrstuvwxyz"]
        XLNetTokenizer(vocab=[(token, -1.0) for token in tokens]).save_pretrained(directory)
    return directory


@pytest.mark.parametrize("model_type", ENCODER_SETTINGS)
def test_encoder_ignores_padding_applies_embedding_edits_and_accepts_long_text(model_type, tmp_path):
    model, processor = build_model("mag-bert", write_encoder(model_type, tmp_path), modality_dropout=0)
    clips = make_varied_clips(aligned=True)
    unbatched = torch.cat([model(**processor.collate([clip])).logits for clip in clips])
    torch.testing.assert_close(model(**processor.collate(clips)).logits, unbatched, atol=2e-5, rtol=0)
    assert model(**processor.collate([{"text": "good " * 600}])).logits.isfinite().all()
    run_training_step(model, processor.collate(clips))
    assert model.encoders["audio"].gate.weight.grad.any()


@pytest.mark.parametrize(("model_type", "token_index"), [("xlnet", -1), ("gpt2", -1), ("mpnet", 0)])
@pytest.mark.parametrize("name", ["self-mm", "mmim"])
def test_pooling_selects_class_token_or_last_causal_token(name, model_type, token_index, tmp_path):
    model, processor = build_model(name, write_encoder(model_type, tmp_path))
    texts = ["awful", "the film was good"]
    expected = [model.text_encoder(processor(text)["input_ids"])[0][0, token_index] for text in texts]
    actual = model.summaries(model.unpack(**processor(texts)))["text"]
    torch.testing.assert_close(actual, torch.stack(expected), atol=1e-5, rtol=0)


def test_xlnet_trains_with_ema_and_reloads(dataset, tmp_path):
    encoder = write_encoder("xlnet", tmp_path / "encoder")
    results = train_model(
        "text-first",
        encoder,
        dataset,
        tmp_path / "run",
        num_train_epochs=1,
        average_decay=0.5,
        select_fusion_weight=False,
    )
    assert results["validation"]["mae"] == pytest.approx(min(results["validation_mae_by_step"].values()), abs=1e-5)
    model, processor = load_checkpoint(str(tmp_path / "run"))
    assert (model.encoders["text"].summary.summary_token, processor.max_tokens) == ("last", 512)


@pytest.mark.parametrize(
    ("model_type", "settings", "expected"),
    [
        ("xlnet", {}, 9000),
        ("t5", {}, 9000),
        ("mpt", {"max_seq_len": 2048}, 2048),
        ("longformer", {"max_position_embeddings": 4098}, 4096),
        ("bert", {}, 512),
    ],
)
def test_max_tokens_respects_encoder_position_limit(model_type, settings, expected):
    assert get_max_tokens(AutoConfig.for_model(model_type, **settings), 9000) == expected
