"""Tests that optimizations are scoped to their context managers."""

import ctypes

import pytest
import torch
from factories import build_model, load_pipeline, parametrize_representative_models
from torch import nn
from transformers import AttentionInterface, AutoConfig, AutoModel

import hf_msa
from hf_msa.acceleration.cuda_graphs import get_bucket_length
from hf_msa.acceleration.packing import BERT_LIKE_MODEL_TYPES
from hf_msa.acceleration.patching import patch_cpu_kernels
from hf_msa.common.sequence_length import get_max_tokens
from hf_msa.core import DotProductAttention


def is_unpatched(model):
    return not any("forward" in vars(layer) for layer in model.modules() if type(layer).__module__.startswith("torch"))


@parametrize_representative_models
def test_loaded_model_is_unpatched_before_and_after_inference(name, runs):
    kernels = set(AttentionInterface().valid_keys())
    pipeline = load_pipeline(runs[name])
    assert is_unpatched(pipeline.model)
    assert pipeline(["good"] * 3)
    assert is_unpatched(pipeline.model)
    assert kernels == set(AttentionInterface().valid_keys()) and not any("msa" in kernel for kernel in kernels)


@pytest.mark.filterwarnings("ignore")  # `quantize_dynamic` emits a deprecation warning.
def test_quantize_dynamic_converts_linear_layers(runs):
    model = AutoModel.from_pretrained(runs["tmrn"])
    quantized = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    assert sum(type(layer) is nn.Linear for layer in model.modules()) > 20
    assert not any(type(layer) is nn.Linear for layer in quantized.modules())
    input_ids = torch.tensor([[2, 30, 40, 3]])
    torch.testing.assert_close(quantized(input_ids).logits, model(input_ids).logits, atol=0.3, rtol=0)


def test_nested_contexts_restore_model_after_exception(encoder):
    model, _ = build_model("tmrn", encoder)
    with pytest.raises(KeyError), model.fixed_weights():
        with patch_cpu_kernels(model):
            pass
        assert not is_unpatched(model)
        raise KeyError
    assert is_unpatched(model) and "forward" not in vars(model.text_encoder.encoder)


def test_python_api_training_does_not_configure_allocator(encoder, dataset, tmp_path, monkeypatch):
    library_names = []
    original_cdll = ctypes.CDLL

    def load_library(name, *args, **kwargs):
        library_names.append(name)
        return original_cdll(name, *args, **kwargs)

    monkeypatch.setattr(ctypes, "CDLL", load_library)
    assert hf_msa.train(model="lf-lstm", text_encoder=encoder, data=dataset, output_dir=tmp_path, max_steps=1)
    assert None not in library_names  # `CDLL(None)` loads the C library, which provides `mallopt`.


def test_attention_patch_applies_to_registered_class_only():
    class CustomAttention(DotProductAttention):
        pass

    same_name_class = type("DotProductAttention", (nn.Module,), {})
    layers = [DotProductAttention(2), CustomAttention(2), same_name_class()]
    with patch_cpu_kernels(nn.ModuleList([nn.Linear(1, 1), *layers])):
        assert ["forward" in vars(layer) for layer in layers] == [True, False, False]


@pytest.mark.parametrize("model_type", BERT_LIKE_MODEL_TYPES)
def test_encoder_accepts_bucket_length_at_token_limit(model_type):
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1, "intermediate_size": 8}
    encoder = AutoModel.from_config(AutoConfig.for_model(model_type, vocab_size=8, max_position_embeddings=24, **sizes))
    max_tokens = get_max_tokens(encoder.config, 512)
    encoder(torch.full((1, get_bucket_length(max_tokens, max_tokens)), 5))
    with pytest.raises((RuntimeError, IndexError)):
        encoder(torch.full((1, max_tokens + 1), 5))


def test_bucket_lengths_round_up_and_respect_token_limit():
    buckets = [get_bucket_length(length, 510) for length in range(1, 1200)]
    assert buckets == sorted(buckets) and sorted(set(buckets)) == [16, 32, 64, 128, 256, 510, 512, 1024, 2048]
    assert all(length <= bucket_length for length, bucket_length in enumerate(buckets, start=1)) and buckets[509] == 510
