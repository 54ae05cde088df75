"""Tests of sequence packing in text encoders."""

import pytest
import torch
from transformers import AutoConfig, AutoModel

from hf_msa.acceleration import packing
from hf_msa.acceleration.patching import patch_cpu_kernels
from hf_msa.encoders.text import build_text_encoder, encode_tokens


def build_tiny_config(model_type):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    return AutoConfig.for_model(model_type, vocab_size=50, max_position_embeddings=64, initializer_range=0.5, **sizes)


@pytest.mark.parametrize("model_type", ["bert", "electra", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("packed", [True, False])
def test_batched_encoding_matches_unbatched(model_type, attention, packed, monkeypatch):
    torch.manual_seed(0)
    if not packed:
        monkeypatch.setattr(packing, "_estimate_cost", lambda row_count, row_length: 1)
    config = build_tiny_config(model_type)
    config._attn_implementation = attention
    encoder = build_text_encoder(config).double().eval()
    token_counts = []
    encoder.encoder.layer[0].register_forward_pre_hook(
        lambda _, inputs: token_counts.append(inputs[0].shape[:2].numel())
    )
    lengths = torch.tensor([60, 1, *torch.randint(1, 20, (30,))])
    input_ids = torch.randint(3, 50, (32, 60))

    with patch_cpu_kernels(torch.nn.ModuleDict({"text_encoder": encoder})):
        batched_states = encode_tokens(encoder, input_ids, torch.arange(60) < lengths[:, None])
    assert (token_counts[0] < 1.1 * lengths.sum()) == packed
    for states, ids, length in zip(batched_states, input_ids, lengths, strict=True):
        torch.testing.assert_close(states[:length], encoder(ids[None, :length])[0][0])


@pytest.mark.parametrize("model_type", ["bert", "electra", "roberta", "xlm-roberta"])
def test_patched_encoder_matches_transformers_on_direct_call(model_type):
    torch.manual_seed(0)
    reference_encoder = AutoModel.from_config(build_tiny_config(model_type)).eval()
    encoder = build_text_encoder(build_tiny_config(model_type)).eval()
    encoder.load_state_dict(reference_encoder.state_dict(), strict=False)
    input_ids = torch.randint(3, 50, (3, 9))
    mask = torch.arange(9) < torch.tensor([9, 1, 4])[:, None]
    with patch_cpu_kernels(torch.nn.ModuleDict({"text_encoder": encoder})):
        torch.testing.assert_close(encoder(input_ids, mask)[0], reference_encoder(input_ids, mask)[0])
