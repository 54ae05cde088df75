"""Tests of the optimized CPU layers."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from hf_msa.acceleration.cpu_kernels import apply_dropout
from hf_msa.acceleration.patching import optimize_for_inference, patch_cpu_kernels


@pytest.mark.parametrize("bias", [True, False])
def test_large_linear_matches_torch_outputs_and_gradients(bias, monkeypatch):
    # Force the oneDNN code path on CPUs without AVX-512.
    monkeypatch.setattr("hf_msa.acceleration.cpu_kernels._has_onednn_avx512", lambda: True)
    torch.manual_seed(0)
    reference_layer = nn.Linear(256, 300, bias=bias)
    patched_layer = deepcopy(reference_layer)
    inputs = torch.randn(40, 5, 256, requires_grad=True)
    grad_output = torch.randn(5, 40, 300)
    results = []
    for layer in (patched_layer, reference_layer):
        with patch_cpu_kernels(patched_layer):
            output = layer(inputs.transpose(0, 1))
        results.append((output, *torch.autograd.grad(output, (inputs, *layer.parameters()), grad_output)))
    actual, expected = results
    assert type(actual[0].grad_fn) is not type(expected[0].grad_fn)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dropout_p", [0, 0.1, 0.5, 0.99])
def test_dropout_zeroes_expected_fraction_per_column_and_rescales(dropout_p):
    torch.manual_seed(0)
    output = apply_dropout(torch.ones(100_001, 4), dropout_p)
    assert (output == 0).float().mean(0).tolist() == pytest.approx([dropout_p] * 4, abs=0.006)
    assert output[output != 0].unique().tolist() == pytest.approx([1 / (1 - dropout_p)])


def test_dropout_is_seeded_by_torch_and_varies_between_calls():
    def sample_two_masks():
        torch.manual_seed(0)
        return [apply_dropout(torch.ones(999), 0.5) for _ in range(2)]

    first, second = sample_two_masks()
    assert 0.4 < (first == second).float().mean() < 0.6
    torch.testing.assert_close(sample_two_masks(), [first, second])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02), (torch.float64, 0)])
@pytest.mark.parametrize("shape", [(256,), (1, 256), (7, 300, 256)])
def test_prepacked_linear_matches_torch_and_clears_cache_on_exit(dtype, tolerance, shape):
    torch.manual_seed(0)
    layer = nn.Linear(256, 67, dtype=dtype)
    inputs = torch.randn(shape[::-1], dtype=dtype).permute(*reversed(range(len(shape))))

    @torch.no_grad()
    def assert_matches_reference(layer):
        expected = nn.functional.linear(inputs, layer.weight, layer.bias)
        torch.testing.assert_close(layer(inputs), expected, atol=tolerance, rtol=tolerance)

    with optimize_for_inference(layer):
        assert_matches_reference(layer)
        layer_copy = deepcopy(layer)
        layer(inputs).sum().backward()
    assert layer.weight.grad.any()
    for modified_layer in (layer, layer_copy):
        modified_layer.weight.data.neg_()
        assert_matches_reference(modified_layer)
        with optimize_for_inference(modified_layer):
            assert_matches_reference(modified_layer)


def test_layer_norm_matches_torch_and_casts_only_under_autocast():
    torch.manual_seed(0)
    layer = nn.LayerNorm(8)
    inputs = torch.randn(5, 8)
    expected = nn.functional.layer_norm(inputs, [8])
    with patch_cpu_kernels(layer):
        torch.testing.assert_close(layer(inputs), expected)
    with patch_cpu_kernels(layer), torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer(inputs), expected.bfloat16())


@pytest.mark.parametrize("shape", [(512,), (0, 512), (1, 512), (3, 9, 512)])
@torch.no_grad()
def test_inference_without_prepacking_reflects_weight_updates(shape):
    torch.manual_seed(0)
    layer = nn.Linear(512, 515)
    inputs = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    with patch_cpu_kernels(layer):
        for _ in range(2):
            expected = inputs.double() @ layer.weight.double().T + layer.bias
            torch.testing.assert_close(layer(inputs), expected.float())
            layer.weight.data.neg_()
