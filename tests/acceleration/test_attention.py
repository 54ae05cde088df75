"""Tests of the CPU attention kernel."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from hf_msa.acceleration.attention import build_attention_bias, compute_attention

ATTENTION_MASK = torch.arange(9) < torch.tensor([9, 1, 4])[:, None, None]


def test_bf16_attention_matches_fp32_outputs_and_gradients():
    torch.manual_seed(0)
    inputs = [torch.randn(3, 2, length, 8, requires_grad=True) for length in (5, 9, 9)]
    bias = build_attention_bias(ATTENTION_MASK, torch.float32)
    actual = compute_attention(*(tensor.bfloat16() for tensor in inputs), bias).float()
    expected = scaled_dot_product_attention(*inputs, ATTENTION_MASK[:, None])
    grad_output = torch.randn(3, 2, 5, 8)
    results = [(output, *torch.autograd.grad(output, inputs, grad_output)) for output in (actual, expected)]
    torch.testing.assert_close(*results, atol=0.03, rtol=0.02)


def test_attention_dropout_zeroes_expected_fraction_and_rescales():
    torch.manual_seed(0)
    q = torch.randn(3, 2, 500, 8)
    k = torch.randn(3, 2, 9, 8)
    identity = torch.eye(9).expand(3, 2, 9, 9)
    weights = scaled_dot_product_attention(q, k, identity, ATTENTION_MASK[:, None])
    dropped_weights = compute_attention(q, k, identity, build_attention_bias(ATTENTION_MASK, q.dtype), dropout_p=0.25)
    torch.testing.assert_close(dropped_weights, weights * (dropped_weights != 0) / 0.75)
    assert float(dropped_weights.count_nonzero() / weights.count_nonzero()) == pytest.approx(0.75, abs=0.015)
