"""Training and inference tests that require a CUDA device. Run them with `make test-gpu`."""

from copy import deepcopy

import pytest
import torch
from factories import (
    EXAMPLE_MODEL_FILE,
    MODELS,
    build_model,
    get_deterministic_settings,
    get_fast_settings,
    load_weights,
    parametrize_all_models,
    parametrize_representative_models,
    read_csv,
    train_model,
)

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.data.sample import make_sample
from hf_msa.evaluation.attribution import explain_clip
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.testing import make_varied_clips, write_tiny_encoder
from hf_msa.training.trainer.trainer import MSATrainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU; run make test-gpu")
SCHEDULE_SETTINGS = {"per_device_train_batch_size": 8, "num_train_epochs": 3}


@pytest.fixture
def graph_replays(monkeypatch):
    for model_class in MODELS.values():  # includes the models that do not enable CUDA graphs
        monkeypatch.setattr(model_class, "replayable", True)
    calls = []
    original_replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append(original_replay(graph)))
    return calls


@parametrize_all_models
@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp32"])
def test_gpu_training_converges_and_predictions_match_cpu(name, precision, encoder, tmp_path, graph_replays):
    precision_settings = {} if precision == "fp32" else {precision: True}
    results = train_model(name, encoder, "sample", tmp_path, **get_fast_settings(name), **precision_settings)
    assert results["precision"] == precision and results["hardware"] == torch.cuda.get_device_name()
    assert results["test"]["corr"] > 0.5 and len(graph_replays) > 70
    model, processor = load_checkpoint(str(tmp_path))
    cpu_outputs = MSAPipeline(model, processor=processor, device="cpu")(make_sample().splits["test"])
    gpu_scores = [float(row["prediction"]) for row in read_csv(tmp_path / "predictions.csv") if row["split"] == "test"]
    assert gpu_scores == pytest.approx([result["score"] for result in cpu_outputs], abs=1e-4)


@pytest.mark.parametrize("name", [name for name, model_class in MODELS.items() if not model_class.replayable])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_training_converges_without_cuda_graphs(name, precision, encoder, tmp_path):
    results = train_model(name, encoder, "sample", tmp_path, **get_fast_settings(name), **{precision: True})
    assert results["precision"] == precision and results["test"]["corr"] > 0.5


@parametrize_all_models
def test_cuda_graph_training_matches_cpu(name, dataset, tmp_path, graph_replays):
    encoder = write_tiny_encoder(tmp_path / "encoder", dropout=0)
    settings = SCHEDULE_SETTINGS | get_deterministic_settings(name) | {"gradient_accumulation_steps": 2}
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        gpu_results = train_model(name, encoder, dataset, tmp_path / "gpu", **settings)
    assert graph_replays
    cpu_results = train_model(name, encoder, dataset, tmp_path / "cpu", use_cpu=True, **settings)
    assert gpu_results["own_losses"] == pytest.approx(cpu_results["own_losses"], abs=2e-3)
    torch.testing.assert_close(load_weights(tmp_path / "gpu"), load_weights(tmp_path / "cpu"), atol=1e-3, rtol=0)


@parametrize_all_models
def test_resumed_gpu_run_matches_uninterrupted_run(name, encoder, dataset, tmp_path, monkeypatch, capsys):
    original_step = MSATrainer.training_step

    def interrupt_training_step(trainer, *args):
        if trainer.state.global_step == 14:
            raise KeyboardInterrupt
        return original_step(trainer, *args)

    settings = SCHEDULE_SETTINGS | {"optim": "sgd", "learning_rate": 0.05, "average_decay": 0.5}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(MSATrainer, "training_step", interrupt_training_step)
        train_model(name, encoder, dataset, tmp_path / "resumed", **settings)
    resumed = train_model(name, encoder, dataset, tmp_path / "resumed", **settings)
    assert "checkpoint-12" in capsys.readouterr().out
    uninterrupted = train_model(name, encoder, dataset, tmp_path / "uninterrupted", **settings)
    assert resumed["validation_mae_by_step"] == pytest.approx(uninterrupted["validation_mae_by_step"], abs=1e-4)
    torch.testing.assert_close(
        load_weights(tmp_path / "resumed"), load_weights(tmp_path / "uninterrupted"), atol=1e-4, rtol=0
    )


@parametrize_all_models
@pytest.mark.parametrize("task", ["regression", "classes", "multi-label"])
def test_training_step_does_not_synchronize_with_gpu(name, task, encoder):
    model, processor = build_model(name, encoder, task=task)
    inputs = processor.collate(make_varied_clips(model.word_level)).to("cuda")
    logits = model.cuda().train()(**inputs).logits.detach()
    labels = logits.argmax(-1) if task == "classes" else torch.ones_like(logits)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = model(**inputs, labels=labels).loss
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@parametrize_all_models
def test_cuda_graph_inference_matches_cpu(name, encoder, graph_replays):
    model, processor = build_model(name, encoder)
    batches = [processor.collate([clip]) for clip in make_varied_clips(model.word_level)]
    expected = torch.cat([model(**batch).logits for batch in batches])
    with torch.inference_mode(), model.cuda().fixed_weights():
        actual = torch.cat([model(**batch.to("cuda")).logits for batch in batches])
        unmasked_inputs = {key: value for key, value in batches[0].items() if key != "attention_mask"}
        unmasked_logits = [model(**unmasked_inputs).logits for _ in range(2)]
    torch.testing.assert_close(torch.cat(unmasked_logits).cpu(), expected[[0, 0]], atol=1e-4, rtol=0)
    assert graph_replays and "forward" not in vars(model)
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=0)


@parametrize_representative_models
def test_gpu_attributions_match_cpu(name, encoder):
    model, processor = build_model(name, encoder)
    clip = make_varied_clips(model.word_level)[2]
    cpu_explanation, gpu_explanation = (
        explain_clip(MSAPipeline(deepcopy(model), processor=processor, device=device), clip)
        for device in ("cpu", "cuda")
    )
    assert dict(gpu_explanation.words) == pytest.approx(dict(cpu_explanation.words), abs=1e-4)
    assert gpu_explanation.modalities == pytest.approx(cpu_explanation.modalities, abs=1e-4)
    assert gpu_explanation.subsets == pytest.approx(cpu_explanation.subsets, abs=1e-4)
    assert len(gpu_explanation.phrases) == len(cpu_explanation.phrases)
    assert gpu_explanation.attention.keys() == cpu_explanation.attention.keys()


def test_custom_model_disables_cuda_graphs_by_default(encoder, dataset, tmp_path, graph_replays):
    results = train_model(EXAMPLE_MODEL_FILE, encoder, dataset, tmp_path, bf16=True)
    assert results["own_losses"]["loss_agreement"] > 0
    assert not graph_replays


@pytest.mark.parametrize(
    "overrides", [{"dataloader_num_workers": 1}, {"activation_checkpointing": True}, {"cuda_graphs": False}], ids=str
)
def test_performance_options_preserve_test_mae(overrides, encoder, dataset, tmp_path):
    settings = SCHEDULE_SETTINGS | get_deterministic_settings("tmrn")
    expected = train_model("tmrn", encoder, dataset, tmp_path / "default", **settings)
    actual = train_model("tmrn", encoder, dataset, tmp_path / "overridden", **settings | overrides)
    assert actual["test"]["mae"] == pytest.approx(expected["test"]["mae"], abs=0.05)


def test_lora_trains_without_cuda_graphs(dataset, tmp_path, graph_replays):
    pytest.importorskip("peft")
    encoder = write_tiny_encoder(tmp_path / "encoder", dropout=0)
    settings = SCHEDULE_SETTINGS | get_deterministic_settings("tmrn") | {"lora_rank": 2}
    results = train_model("tmrn", encoder, dataset, tmp_path / "run", activation_checkpointing=False, **settings)
    assert not graph_replays
    assert min(results["validation_mae_by_step"].values()) == pytest.approx(results["validation"]["mae"], abs=1e-3)


def test_device_option_selects_device(encoder, dataset, tmp_path):
    assert train_model("qmf", encoder, dataset, tmp_path, device="cpu")["hardware"] != torch.cuda.get_device_name()
    device_types = [
        CheckpointReference(str(tmp_path), device=name).load_pipeline().model.device.type
        for name in (None, "cpu", "cuda:0")
    ]
    assert device_types == ["cuda", "cpu", "cuda"]
