"""Tests for TMRN against a reference implementation of equations 1 to 15 for one unpadded clip."""

import pytest
import torch
from factories import assert_matches_oracle, build_model
from transformers import (
    AutoModel,
    AutoTokenizer,
    DistilBertConfig,
    ElectraConfig,
    ModernBertConfig,
    MPNetConfig,
    RobertaConfig,
    T5Config,
)

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.core.serialization import save_checkpoint
from hf_msa.models.tmrn.modeling import TMRNModel
from hf_msa.testing import make_varied_clips


def run_lstm(x, parameters, name):
    h = c = x.new_zeros(parameters[f"{name}.weight_hh_l0"].shape[1])
    states = []
    for frame in x:
        z = parameters[f"{name}.weight_ih_l0"] @ frame + parameters[f"{name}.weight_hh_l0"] @ h
        i, f, g, o = (z + parameters[f"{name}.bias_ih_l0"] + parameters[f"{name}.bias_hh_l0"]).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        states.append(h)
    return torch.stack(states)


def compute_reference_score(model, clip, attentions=None):
    """Returns the score of `clip`, and stores the attention weights and gates in `attentions`."""
    attentions = {} if attentions is None else attentions
    config = model.config
    parameters = dict(model.named_parameters())
    d = config.hidden_size

    def apply_linear(x, name):
        return x @ parameters[f"{name}.weight"].T + parameters.get(f"{name}.bias", 0)

    def apply_layer_norm(x, name):
        x = x - x.mean(-1, keepdim=True)
        return (
            x / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt() * parameters[f"{name}.weight"]
            + parameters[f"{name}.bias"]
        )

    def apply_attention(q, k, v, name):
        projected = (apply_linear(x, f"{name}.{role}") for x, role in ((q, "query"), (k, "key"), (v, "value")))
        q, k, v = (torch.stack(x.chunk(config.num_heads, -1)) for x in projected)
        attentions[name] = (q @ k.mT / (d / config.num_heads) ** 0.5).softmax(-1)
        return torch.cat(list(attentions[name] @ v), -1)

    def apply_feed_forward(x, name):
        return (
            apply_linear(
                apply_linear(apply_layer_norm(x, f"{name}.norm"), f"{name}.layers.0").relu(), f"{name}.layers.3"
            )
            + x
        )

    tokens = clip["input_ids"][clip["attention_mask"].bool()]
    t = apply_linear(model.text_encoder(tokens[None]).last_hidden_state[0], "encoders.text")  # Equation 1
    f = {"text": t[clip["utterance_mask"][: len(t)]] if "utterance_mask" in clip else t}
    for modality in config.modalities[1:]:
        x = clip[f"{modality}_features"][clip[f"{modality}_mask"]].double()
        f[modality] = x.new_zeros(0, d)
        if len(x):  # Equations 2, 3
            name = f"encoders.{modality}.lstm"
            directions = [
                run_lstm(x, parameters, f"{name}.onward"),
                run_lstm(x.flip(0), parameters, f"{name}.backward").flip(0),
            ]
            f[modality] = apply_linear(torch.cat(directions, -1), f"encoders.{modality}.projection")
    central_modality = config.centre or "text"
    t = f.pop(central_modality)
    t = t if len(t) else t.new_zeros(1, d)

    tcca_modalities = list(f) if config.cross_attention else []
    tgsa_modalities = list(f) if config.gated_attention else []
    for i in range(config.num_layers):
        normed = apply_layer_norm(t, f"tcca.{i}.norm")
        t = apply_attention(normed, normed, normed, f"tcca.{i}.attention") + (
            t if config.text_residual else 0
        )  # Equation 5
        for modality in tcca_modalities:
            name = f"tcca.{i}.branches.{modality}"
            keys = apply_layer_norm(f[modality], f"{name}.norm")
            attended = apply_attention(normed, keys, keys, f"{name}.attention")  # Equation 4
            w_t, w_m = parameters[f"{name}.gate.weight"].T.chunk(2)
            gate = attentions[f"{name}.gate"] = (
                t @ w_t + attended @ w_m + parameters[f"{name}.gate.bias"]
            ).sigmoid()  # Equation 6
            f[modality] = apply_feed_forward(gate * t + (1 - gate) * attended, f"{name}.feed_forward")  # Equations 7, 8
        t = apply_feed_forward(t, f"tcca.{i}.feed_forward")  # Equation 9
        for modality in tgsa_modalities:
            gate = attentions[f"tgsa.{i}.gate"] = apply_linear(t, f"tgsa.{i}.gate").sigmoid()  # Equation 10
            gated = (1 + (gate if config.cross_attention else gate.mean(0))) * f[modality]  # Equation 11
            f[modality] = (
                apply_attention(gated, gated, f[modality], f"tgsa.{i}.attentions.{modality}") + f[modality]
            )  # Equation 12

    f[central_modality] = t
    pooled = []
    for modality in config.modalities:
        attentions[f"pooling.{modality}"] = (apply_linear(f[modality], f"pooling.{modality}.scorer") / d**0.5).softmax(
            0
        )[:, 0]
        pooled.append(attentions[f"pooling.{modality}"][None] @ f[modality])
    return apply_linear(apply_linear(torch.cat(pooled, -1), "head.0").relu(), "head.3")[0, 0]  # Equations 13, 14, 15


@pytest.mark.parametrize(
    "settings",
    [
        {"text_residual": False},
        {"num_heads": 2, "num_layers": 3},
        {"modalities": ["text", "vision"]},
        {"modalities": "text"},
        {"centre": "audio"},
        {"centre": "vision", "num_layers": 1},
        {"cross_attention": False},
        {"gated_attention": False},
        {"context_utterances": 2},
    ],
    ids=str,
)
def test_forward_matches_paper_equations(encoder, settings):
    model, processor = build_model("tmrn", encoder, **settings)
    assert_matches_oracle(model, processor.collate(make_varied_clips(aligned=False)), compute_reference_score)


def test_output_attentions_match_paper_equations(encoder):
    model, processor = build_model("tmrn", encoder, num_heads=2)
    inputs = processor.collate(make_varied_clips(aligned=False))
    output = model.double()(**inputs, output_attentions=True)
    assert model(**inputs).attentions is None and torch.equal(model(**inputs).logits, output.logits)
    for index in range(6):
        attentions = {}
        compute_reference_score(model, {name: values[index] for name, values in inputs.items()}, attentions)
        assert output.attentions.keys() == attentions.keys()
        for name, expected in attentions.items():
            actual = output.attentions[name][index]
            torch.testing.assert_close(actual[tuple(map(slice, expected.shape))], expected)
            assert name.endswith("gate") or not actual[..., expected.shape[-1] :].any()


def test_from_text_encoder_loads_pretrained_weights(encoder):
    model = TMRNModel.from_text_encoder(str(encoder))
    pretrained = AutoModel.from_pretrained(encoder).state_dict()
    assert all(torch.equal(value, pretrained[name]) for name, value in model.text_encoder.state_dict().items())
    assert model.text_encoder.training


ENCODER_SIZES = {"vocab_size": 128, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.mark.parametrize(
    "config",
    [
        DistilBertConfig(vocab_size=128, dim=16, n_layers=1, n_heads=2, hidden_dim=16),
        RobertaConfig(intermediate_size=16, pad_token_id=0, **ENCODER_SIZES),
        ElectraConfig(intermediate_size=16, embedding_size=8, **ENCODER_SIZES),
        MPNetConfig(intermediate_size=16, **ENCODER_SIZES),
        ModernBertConfig(intermediate_size=16, pad_token_id=0, **ENCODER_SIZES),
        T5Config(vocab_size=128, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2),
    ],
    ids=lambda config: config.model_type,
)
def test_other_encoder_architectures_ignore_padding_and_reload(encoder, tmp_path, config):
    AutoModel.from_config(config).to(torch.bfloat16).save_pretrained(tmp_path / "encoder")
    AutoTokenizer.from_pretrained(encoder).save_pretrained(tmp_path / "encoder")
    model, processor = build_model("tmrn", tmp_path / "encoder")
    save_checkpoint(model, processor, tmp_path / "saved")
    reloaded, _ = load_checkpoint(str(tmp_path / "saved"))

    clips = make_varied_clips(aligned=False)
    unbatched = torch.cat([reloaded(**processor.collate([clip])).logits for clip in clips])
    batched = model(**processor.collate(clips)).logits
    torch.testing.assert_close(batched, unbatched, atol=1e-5, rtol=1e-5)
    batched.sum().backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []
