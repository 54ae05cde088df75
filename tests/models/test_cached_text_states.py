"""Tests that the cached states of a frozen text encoder are invalidated when the tokens change."""

from dataclasses import replace

import pytest
import torch
from factories import build_flags, build_model

from hf_msa.data.sample import make_sample
from hf_msa.testing import TEST_SPLIT_SIZES
from hf_msa.training.config.parsing import parse_settings
from hf_msa.training.trainer.trainer import MSATrainer

TOKEN_EDIT_FUNCTIONS = {
    "replace": lambda batch: replace(batch, input_ids=batch.input_ids.flip(1)),
    "assign": lambda batch: setattr(batch, "input_ids", batch.input_ids.flip(1)),
    "in-place ids": lambda batch: batch.input_ids.__setitem__((slice(None), 1), 4),
    "in-place mask": lambda batch: batch.token_mask.__setitem__((slice(None), 1), False),
    "assign mask": lambda batch: setattr(batch, "token_mask", batch.input_ids > 3),
}


@pytest.fixture(scope="module")
def frozen_model(encoder):
    return build_model("lf-lstm", encoder)


def create_batch(model, processor):
    inputs = processor("the film was good")
    return model.unpack(**inputs, text_states=torch.zeros(*inputs["input_ids"].shape, model.config.width("text")))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("edit", TOKEN_EDIT_FUNCTIONS.values(), ids=TOKEN_EDIT_FUNCTIONS)
def test_edited_tokens_invalidate_cached_states(edit, mode, frozen_model):
    model, processor = frozen_model
    with mode():
        batch = create_batch(model, processor)
        batch = edit(batch) or batch
        expected = model.text_encoder(batch.input_ids, batch.token_mask.long()).last_hidden_state
        torch.testing.assert_close(model.encode_text(batch), expected)


def test_unedited_tokens_use_cached_states(frozen_model):
    model, processor = frozen_model
    batch = create_batch(model, processor)
    assert model.encode_text(replace(batch, frames={})) is batch.text_states


@pytest.mark.parametrize("method", ["forward", "encode_text"])
def test_trainer_calls_overridden_method(method, encoder, tmp_path):
    model, processor = build_model("lf-lstm", encoder)
    base_class = type(model)
    overrides = {
        "forward": lambda self, input_ids, **inputs: base_class.forward(self, input_ids.clamp(max=20), **inputs),
        "encode_text": lambda self, batch: 2 * base_class.encode_text(self, batch),
    }
    model.__class__ = type("Subclass", (base_class,), {method: overrides[method]})
    clips = make_sample(TEST_SPLIT_SIZES).splits["test"]
    expected = model(**processor.collate(clips.to_list())).logits.detach()
    trainer = MSATrainer(
        model, parse_settings(build_flags("lf-lstm", encoder, "sample", tmp_path)).training, processor, clips, clips
    )
    torch.testing.assert_close(torch.from_numpy(trainer.predict(clips).predictions), expected)
