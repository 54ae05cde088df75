"""Tests for inheriting the label scale from a checkpoint."""

import json

import numpy as np
import pytest
from factories import load_pipeline, run_expecting_error

import hf_msa
from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.core.serialization import save_checkpoint
from hf_msa.data.labels.scales import resolve_label_range
from hf_msa.data.loading import load_corpus

SAMPLE_TEXTS = ["the film was awful", "the film was average", "the film was wonderful"]


def write_labels(table, labels):
    rows = [
        f"{SAMPLE_TEXTS[index % 3]},{label},{split}" for split in ("train", "dev") for index, label in enumerate(labels)
    ]
    return str(table("\n".join(["text,label,split", *rows])))


@pytest.fixture(scope="module")
def checkpoint(encoder, tmp_path_factory):
    """An untrained checkpoint with label_range (-3, 3)."""
    model, processor = hf_msa.new_model(model="lmf", text_encoder=encoder, modalities="text", label_range=(-3, 3))
    checkpoint_directory = tmp_path_factory.mktemp("checkpoint")
    save_checkpoint(model, processor, checkpoint_directory)
    return checkpoint_directory


@pytest.mark.parametrize(
    ("labels", "scale"),
    [
        ((0, 0.4, 0.97), (-3, 3)),
        ((1, 2, 3), (-3, 3)),
        ((-1, 1, 2, 3), (-3, 3)),
        ((-2, -1, 0), (-3, 3)),
        ((1.2, 2.5, 2.8), (-3, 3)),
        ((-1, 0.2, 1), (-3, 3)),
        ((-3, 0, 3), (-5, 5)),
        ((1, 3, 5), (0, 10)),
        ((1, 3, 5), (0, 5)),
        ((2, 4, 7), (0, 10)),
        ((1, 2, 3), (1, 5)),
        ((0, 6, 10), (0, 100)),
        ((0.1, 0.9), (-1, 1)),
    ],
)
def test_containment_does_not_imply_checkpoint_scale(labels, scale, write_text_file):
    with pytest.raises(InputError, match="--label_range LOW HIGH"):
        resolve_label_range(load_corpus(write_labels(write_text_file, labels)), scale)


@pytest.mark.parametrize(
    ("labels", "scale"),
    [
        ((-1.4, 0.2, 2), (-3, 3)),
        ((-0.2, 1.8), (-3, 3)),
        ((-2, 0, 2), (-2, 2)),
        ((1, 2, 3), (1, 3)),
        ((2, 3, 4), (1, 5)),
        ((2, 6, 9), (0, 10)),
        (range(6), (0, 5)),
    ],
)
def test_supported_checkpoint_scale_is_inherited(labels, scale, write_text_file):
    assert resolve_label_range(load_corpus(write_labels(write_text_file, labels)), scale).info.label_range == scale


@pytest.mark.parametrize("labels", [(0, 0.5, 1), (1, 2, 3)])
def test_every_entry_point_requests_label_range(labels, checkpoint, write_text_file, tmp_path):
    data = write_labels(write_text_file, labels)
    train_args = ["train", "--init_from", checkpoint, "--output_dir", tmp_path / "run"]
    for args in (train_args, ["evaluate", checkpoint], ["calibrate", checkpoint]):
        assert "--label_range LOW HIGH" in run_expecting_error(*args, "--data", data)
    with pytest.raises(InputError, match="--label_range LOW HIGH"):
        hf_msa.new_model(init_from=checkpoint, data=data)


def test_explicit_label_range_replaces_checkpoint_scale_in_training(checkpoint, write_text_file):
    model, _ = hf_msa.new_model(init_from=checkpoint, data=write_labels(write_text_file, (1, 2, 3)), label_range=(1, 3))
    assert model.task.scale == (1, 3)


def test_evaluate_maps_explicit_label_range_onto_checkpoint_scale(checkpoint, write_text_file, capsys):
    data = write_labels(write_text_file, (1, 2, 2.5))
    main(["evaluate", str(checkpoint), "--data", data, "--split", "validation", "--label_range", "1", "3", "--json"])
    metrics = json.loads(capsys.readouterr().out)
    scores = np.array([result["score"] for result in load_pipeline(checkpoint)(SAMPLE_TEXTS)])
    assert metrics["mae"] == pytest.approx(np.abs(scores - [-3, 0, 1.5]).mean(), abs=1e-5)


def test_load_data_returns_labels_on_model_scale(checkpoint, write_text_file):
    data = write_labels(write_text_file, (0, 0.5, 0.75))
    model = load_pipeline(checkpoint).model
    with pytest.raises(InputError, match="--label_range LOW HIGH"):
        hf_msa.load_data(data, model=model)
    train = hf_msa.load_data(data, model=model, label_range=(0, 1))["train"]
    assert train["label"][:] == [-3, 0, 1.5]
    assert train[0]["label_range"] == [-3, 3]
