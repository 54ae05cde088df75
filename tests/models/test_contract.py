"""Contract tests for all built-in models: the checks of `hf_msa.testing`, and additional requirements."""

import json
import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from factories import (
    MODELS,
    SMALL_MODEL_SETTINGS,
    build_model,
    parametrize_all_models,
    parametrize_representative_models,
)
from huggingface_hub.errors import StrictDataclassError

import hf_msa
from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.common.errors import InputError
from hf_msa.testing import CONTRACT_CHECKS, ModelUnderTest, make_varied_clips, run_training_step


def collate_clips(model, processor):
    return processor.collate(make_varied_clips(model.word_level))


@parametrize_all_models
@pytest.mark.parametrize("check", CONTRACT_CHECKS, ids=lambda check: check.__name__)
def test_model_passes_contract_check(name, check, encoder):
    check(ModelUnderTest(name, encoder, SMALL_MODEL_SETTINGS[name]))


@parametrize_all_models
def test_all_parameters_receive_nonzero_gradients(name, encoder):
    model, processor = build_model(name, encoder, modality_dropout=0, regression_loss="mse")
    inputs = processor.collate(make_varied_clips(model.word_level)[:3] * 4)
    run_training_step(model, inputs)
    zero_gradient_names = [
        key for key, parameter in model.named_parameters() if parameter.requires_grad and not parameter.grad.any()
    ]
    # Self-MM's unimodal losses are zero until its generated labels differ from the reference labels.
    assert [key for key in zero_gradient_names if not key.startswith("branches.")] == []


@parametrize_all_models
def test_loss_is_sum_of_task_and_auxiliary_losses(name, encoder):
    model, processor = build_model(name, encoder, regression_loss="l1")
    labels = torch.linspace(-3, 3, 6)
    output = model(**collate_clips(model, processor), labels=labels)
    expected = torch.nn.functional.l1_loss(output.logits[:, 0], labels) + sum((output.losses or {}).values())
    torch.testing.assert_close(output.loss, expected)


@parametrize_all_models
def test_torch_export_matches_eager_output(name, encoder):
    model, processor = build_model(name, encoder)
    inputs = dict(collate_clips(model, processor))
    program = torch.export.export(model, (), inputs | {"return_dict": False})
    reordered = {key: values.flip(0) for key, values in inputs.items()}
    torch.testing.assert_close(program.module()(**reordered, return_dict=False)[0], model(**reordered).logits)


def test_model_name_is_not_referenced_outside_model_directory():
    package = Path(hf_msa.__file__).parent
    # Exceptions: data readers name pickle formats after the models that introduced them, and DEFAULT_MODEL names one.
    allowed_prefixes = dict.fromkeys(("misa", "mult", "mag-bert", "mmim"), "data/") | {"tmrn": "models/__init__.py"}
    files = [file for pattern in ("*.py", "*.jinja", "*.yaml") for file in package.rglob(pattern)]
    for name in MODELS:
        name_pattern = re.compile(rf"(?<![a-z]){name.replace('-', '[-_ ]?')}(?![a-z])", re.IGNORECASE)
        model_prefix = f"models/{name.replace('-', '_')}/"
        for file in files:
            path = file.relative_to(package).as_posix()
            if not path.startswith(model_prefix) and not path.startswith(allowed_prefixes.get(name, ())):
                assert not name_pattern.search(file.read_text()), f"{path} references model {name!r}"


@parametrize_all_models
def test_config_rejects_invalid_settings(name):
    config_class = MODELS[name].config_class
    with pytest.raises(InputError, match="'dropuot'; did you mean 'dropout'"):
        config_class(dropuot=0.2)
    for invalid_settings in (
        {"dropout": 1.5},
        {"dropout": "high"},
        {"modalities": ["smell"]},
        {"label_range": [3, -3]},
    ):
        with pytest.raises(StrictDataclassError, match=next(iter(invalid_settings))):
            config_class(**invalid_settings)


@parametrize_representative_models
def test_newer_format_version_is_rejected(name, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": name, "format_version": 4}))
    with pytest.raises(InputError, match="format_version 4"):
        load_checkpoint(str(tmp_path))


@parametrize_all_models
def test_training_step_requires_no_host_synchronization(name, encoder, monkeypatch):
    """Meta tensors have no data, so any operation that would synchronize a GPU with the host raises an error."""
    model, processor = build_model(name, encoder)
    inputs = collate_clips(model, processor).to("meta")
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # Autocast does not support the meta device.
    run_training_step(model.train().to("meta"), inputs)
    assert all(parameter.grad.is_meta for parameter in model.parameters() if parameter.requires_grad)


@parametrize_representative_models
def test_truncation_drops_oldest_context_and_preserves_utterance(name, encoder):
    settings = {"contextual": True} if name == "qmf" else {}
    _, processor = build_model(name, encoder, context_utterances=1, max_tokens=12, **settings)
    text = "the film was good the plot was awful"
    [clip] = processor.tokenize([{"text": text, "context": ["the film " * 6 + "good"]}])
    tokens = processor.tokenizer.convert_ids_to_tokens(clip.rows["input_ids"])
    assert tokens == ["[CLS]", *text.split(), "[SEP]", "good", "[SEP]"] and not clip.truncated
