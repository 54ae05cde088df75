"""Compares MMML with an unbatched implementation of its equations on torch's multi-head attention."""

import torch
from factories import assert_matches_oracle, build_model
from torch.nn.functional import l1_loss, layer_norm, multi_head_attention_forward

from hf_msa.testing import make_varied_clips


def normalize_sum(norm, states, update):
    return layer_norm(states + update, norm.normalized_shape, norm.weight, norm.bias, 1e-12)


def apply_attention(block, states, source):
    weight = torch.cat([block.query.weight, block.key.weight, block.value.weight])
    bias = torch.cat([block.query.bias, torch.ones_like(block.query.bias), block.value.bias])  # Any key bias cancels.
    size = states.shape[-1]
    attended, _ = multi_head_attention_forward(
        states, source, source, size, 2, weight, bias, None, None, False, 0, block.output.weight, block.output.bias
    )
    return normalize_sum(block.norm, states, attended)


def get_sequences(model, clip):
    text = model.text_encoder(clip["input_ids"][clip["attention_mask"].bool()][None]).last_hidden_state[0]
    return {"text": text, "audio": clip["audio_features"][clip["audio_mask"]].to(text.dtype)}


def compute_reference_score(model, clip):
    states = {
        modality: torch.cat([model.encoders[modality].token[None], model.encoders[modality].projection(values)])
        for modality, values in get_sequences(model, clip).items()
    }
    for layers in model.layers:
        outputs = {}
        for modality, other_modality in (("text", "audio"), ("audio", "text")):
            layer = layers[modality]
            x = apply_attention(layer.cross_attention, states[modality], states[other_modality])
            x = apply_attention(layer.self_attention, x, x)
            outputs[modality] = normalize_sum(layer.norm, x, layer.feed_forward[-1](layer.feed_forward[0](x).relu()))
        states = outputs
    return model.head(torch.cat([states["text"][0], states["audio"][0]]))[0]


def test_outputs_and_gradients_match_the_equations(encoder):
    model, processor = build_model("mmml", encoder, modalities="text audio", num_layers=2)
    assert_matches_oracle(model, processor.collate(make_varied_clips(False)), compute_reference_score)


def test_unimodal_losses_are_weighted_l1_losses(encoder):
    model, processor = build_model("mmml", encoder, modalities="text audio", unimodal_weight=0.5)
    inputs = processor.collate(make_varied_clips(False)[:1])
    sequences = get_sequences(model, {name: values[0] for name, values in inputs.items()})
    text_head, audio_head = model.unimodal_heads.values()
    scores = {
        "text": text_head.output(text_head.pooler[0](sequences["text"][0]).tanh()),
        "audio": audio_head.output(sequences["audio"].mean(0)),
    }
    labels = torch.tensor([2.0])
    expected = {modality: 0.5 * l1_loss(score, labels) for modality, score in scores.items()}
    torch.testing.assert_close(model(**inputs, labels=labels).losses, expected)
