"""Tests the parts of ALMT, DLF and LNLN that the contract does not cover, including their corrected faults."""

from itertools import product

import pytest
import torch
from factories import build_model
from torch.nn.functional import cosine_similarity, cross_entropy

from hf_msa.core.crossmodal import Transformer
from hf_msa.models.dlf.configuration import DLFConfig
from hf_msa.models.dlf.modeling import compute_triplet_loss
from hf_msa.testing import make_varied_clips


def test_almt_text_affects_the_output_without_other_modalities(encoder):
    model, processor = build_model("almt", encoder)
    for layer in model.fusion.hyper_layers:
        layer.output.weight.detach().zero_()  # This removes the only path that the text has in the authors' code.
    first, second = model(**processor(["good", "awful"])).logits
    assert abs(first - second) > 1e-3


def test_dlf_transformer_is_causal():
    transformer = Transformer(4, DLFConfig(hidden_size=4, num_heads=2), is_causal=True).eval()
    states = torch.randn(1, 5, 4)
    mask = torch.ones(1, 5, dtype=torch.bool)
    outputs = transformer(states, mask)
    torch.testing.assert_close(transformer(states[:, :3], mask[:, :3]), outputs[:, :3])
    torch.testing.assert_close(transformer.last(states, mask), outputs[:, -1])


def test_dlf_triplet_loss_matches_its_definition():
    labels = [1.0, 1.0, -2.0, 0.5, -2.0, 1.0]
    embeddings = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
    anchor_losses = []
    for anchor, label in enumerate(labels):
        similarities = cosine_similarity(embeddings[anchor], embeddings).tolist()
        losses = [
            max(0, 0.15 * abs(label - labels[negative]) - similarities[positive] + similarities[negative])
            for positive, negative in product(range(6), repeat=2)
            if positive != anchor and labels[positive] == label != labels[negative]
        ]
        anchor_losses += [sum(losses) / len(losses)] if losses else []
    actual = compute_triplet_loss(embeddings, torch.tensor(labels)[:, None])
    assert actual.item() == pytest.approx(sum(anchor_losses) / len(anchor_losses), abs=1e-6)


def test_lnln_reverses_only_the_adversarial_gradient_of_the_proxy(encoder):
    model, processor = build_model("lnln", encoder)
    model.double()
    inputs = processor.collate(make_varied_clips(False)[:3])
    states = {}
    for name, module in (("proxy", model.proxy), ("text", model.encoders["text"])):
        module.register_forward_hook(lambda _module, _inputs, output, name=name: states.update({name: output}))
    output = model(**inputs, labels=torch.zeros(3))
    logits = model.discriminator(torch.cat([states["text"], states["proxy"]]).flatten(0, 1))
    expected_loss = 0.8 * cross_entropy(logits, torch.arange(2).repeat_interleave(len(logits) // 2))
    assert output.losses["adversarial"].item() == pytest.approx(expected_loss.item(), abs=1e-6)
    variables = [states["proxy"], model.discriminator[0].weight]
    actual, expected = (
        torch.autograd.grad(loss, variables, retain_graph=True)
        for loss in (output.losses["adversarial"], expected_loss)
    )
    torch.testing.assert_close(actual, (-expected[0], expected[1]), atol=1e-6, rtol=1e-4)

    # The gradient of the prediction is its true derivative.
    [gradient] = torch.autograd.grad(output.logits.sum(), states["proxy"])
    model.proxy.register_forward_hook(lambda _module, _inputs, proxy: proxy + 1e-3 * gradient)
    assert model(**inputs).logits.sum() > output.logits.sum()


def test_lnln_completeness_target_is_one_minus_the_missing_rate_of_text(encoder):
    model, processor = build_model("lnln", encoder)
    inputs = dict(processor(["good", "awful"]))
    completeness = []
    model.completeness.register_forward_hook(lambda _module, _inputs, output: completeness.append(output.flatten()))
    rates = torch.tensor([[0.25, 0.9, 0.9], [0.0, 0.5, 0.5]])
    losses = model(**inputs, complete_inputs=inputs, missing_rates=rates, labels=torch.zeros(2)).losses
    torch.testing.assert_close(
        losses["completeness"], 0.9 * (completeness[0] - torch.tensor([0.75, 1])).square().mean()
    )
