"""Factories for tiny models, synthetic datasets and training runs, and shared assertions."""

import csv
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.cli import main
from hf_msa.data import sample
from hf_msa.data.options import DEFAULT_OPTIONS
from hf_msa.data.storage.prepared import SPLIT_FILES, write_dataset_metadata
from hf_msa.models.registry import MODELS
from hf_msa.testing import TEST_SPLIT_SIZES, ModelUnderTest

parametrize_all_models = pytest.mark.parametrize("name", MODELS)
# Models for slow tests of shared code: TMRN uses frames and a text encoder, QMF aligned features and word vectors.
REPRESENTATIVE_MODELS = ("tmrn", "qmf")
parametrize_representative_models = pytest.mark.parametrize("name", REPRESENTATIVE_MODELS)
EXAMPLE_MODEL_FILE = Path(__file__).parents[2] / "examples/own_model.py"

SMALL_MODEL_SETTINGS = defaultdict(
    dict,
    {
        "tmrn": {"hidden_size": 16, "num_layers": 2, "feed_forward_size": 24, "lstm_size": 8},
        "qmf": {"state_size": 4, "num_eigenstates": 12, "reduction_size": 16},
        "tfn": {"hidden_sizes": [12, 6, 8], "text_size": 5, "head_size": 16},
        "marn": {"hidden_sizes": [12, 6, 8], "head_size": 8},
        "mfn": {"hidden_sizes": [12, 6, 8], "memory_size": 10, "network_sizes": [8, 9, 10, 11, 12]},
        "mult": {"hidden_size": 8, "num_heads": 2, "num_layers": 2, "kernel_sizes": [3, 2, 1]},
        "mmml": {"hidden_size": 16, "num_layers": 1, "num_heads": 2, "feed_forward_size": 24, "head_sizes": [16]},
        "almt": {"hidden_size": 16, "num_tokens": 3, "num_heads": 2, "head_size": 4, "fusion_layers": 1},
        "lnln": {"hidden_size": 16, "num_tokens": 3, "num_heads": 2, "head_size": 4, "fusion_layers": 1}
        | {"embedding_layers": 1, "auxiliary_layers": 1},
        "dlf": {"hidden_size": 8, "num_heads": 2, "num_layers": 1, "kernel_size": 2},
        "misa": {"feed_forward_size": 24},
    },
)


def get_fast_settings(name):
    """Returns hyperparameters with which a small model fits the sample dataset in seconds.

    Args:
        name: Model name.

    Returns:
        Training flags as keyword arguments.
    """
    return {"num_train_epochs": 8 if name == "lmf" else 4, "learning_rate": 1e-3 if name == "misa" else 5e-3}


def get_deterministic_settings(name):
    """Returns hyperparameters for SGD without dropout, augmentation or clipping, to compare equivalent runs.

    Args:
        name: Model name.

    Returns:
        Training flags as keyword arguments.
    """
    model_dropout_fields = {
        "tfn": ["fusion_dropout"],
        "mult": ["attention_dropout"],
        "mag-bert": ["gate_dropout"],
        "dlf": ["attention_dropout", "text_dropout"],
    }
    settings = dict.fromkeys(("dropout", "modality_dropout", "feature_dropout", "feature_shift", "max_grad_norm"), 0)
    settings |= dict.fromkeys(model_dropout_fields.get(name, ()), 0)
    settings["select_fusion_weight"] = False
    return settings | {"optim": "sgd", "learning_rate": 0.02, "encoder_learning_rate": 0.02, "num_train_epochs": 4}


def write_dataset(directory, sizes=TEST_SPLIT_SIZES, **info_overrides):
    """Writes a prepared dataset of synthetic clips.

    Args:
        directory: Output directory.
        sizes: Number of clips per split.
        **info_overrides: `CorpusInfo` fields to replace. Modalities that `features` omits are not written.

    Returns:
        `directory`.
    """
    corpus = sample.make_sample(sizes)
    info = replace(corpus.info, name="few clips (synthetic)", **info_overrides)
    omitted_columns = [f"{modality}_features" for modality in corpus.info.features if modality not in info.features]
    for split, clips in corpus.splits.items():
        clips.remove_columns(omitted_columns).to_parquet(directory / SPLIT_FILES[split])
    write_dataset_metadata(directory, info, sizes, "synthetic")
    return directory


def build_flags(name, encoder, data="sample", output_dir="unused", **overrides):
    """Builds the flags of `hf-msa train` for a small fp32 model.

    Args:
        name: Model name or path of a model file.
        encoder: Text encoder directory. Ignored if `overrides` has `init_from` or `word_vectors`.
        data: Value of --data.
        output_dir: Value of --output_dir.
        **overrides: Flags to add or replace. A list provides multiple values.

    Returns:
        The command-line arguments as strings.
    """
    values = {"model": name, "text_encoder": encoder, "data": data, "output_dir": output_dir, "bf16": False}
    values |= SMALL_MODEL_SETTINGS[name] | overrides
    if "init_from" in overrides or "word_vectors" in overrides:
        del values["text_encoder"]
    argv = []
    for flag, value in values.items():
        flag_values = value if isinstance(value, list) else [value]
        argv += [f"--{flag}", *map(str, flag_values)]
    return argv


def train_model(name, encoder, data, output_directory, **overrides):
    """Runs `hf-msa train` in the current process, for two epochs by default.

    Args:
        name: Model name or path of a model file.
        encoder: Text encoder directory.
        data: Value of --data.
        output_directory: Value of --output_dir.
        **overrides: Flags to add or replace.

    Returns:
        The content of results.json.
    """
    overrides = {"num_train_epochs": 2, **overrides}
    main(["train", *build_flags(name, encoder, data, output_directory, **overrides)])
    return read_results(output_directory)


def build_model(name, encoder, **overrides):
    """Builds a small untrained model.

    Args:
        name: Model name or path of a model file.
        encoder: Text encoder directory.
        **overrides: Keyword arguments of `ModelUnderTest.build`.

    Returns:
        The model and its processor.
    """
    return ModelUnderTest(str(name), encoder, SMALL_MODEL_SETTINGS[name]).build_model_and_processor(**overrides)


def load_pipeline(checkpoint, bf16=False, options=DEFAULT_OPTIONS):
    """Loads a checkpoint with the installed classes.

    Args:
        checkpoint: Checkpoint directory or Hub id.
        bf16: Whether to run the text encoder in bf16.
        options: Options for reading the input data.

    Returns:
        The inference pipeline.
    """
    return CheckpointReference(str(checkpoint), bf16=bf16).load_pipeline(options)


def assert_matches_oracle(model, inputs, oracle):
    """Asserts that the outputs and gradients of a model match an unbatched reference implementation in float64.

    Args:
        model: Model to test, which is converted to float64 in place.
        inputs: Batched model inputs.
        oracle: Function that computes a scalar score from the model and the inputs of one clip.
    """
    model.double()
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    actual = model(**inputs).logits[:, 0]
    clips = [{name: values[index] for name, values in inputs.items()} for index in range(len(actual))]
    expected = torch.stack([oracle(model, clip) for clip in clips])
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)
    assert actual.std() > 1e-4
    clip_weights = torch.linspace(-1, 2, len(actual)).double()

    def compute_gradients(scores):
        gradients = torch.autograd.grad(clip_weights @ scores, [*parameters.values()], materialize_grads=True)
        return dict(zip(parameters, gradients, strict=True))

    torch.testing.assert_close(compute_gradients(actual), compute_gradients(expected), rtol=1e-7, atol=1e-9)


def read_results(run_directory):
    """Reads the results of a training run.

    Args:
        run_directory: Output directory of the run.

    Returns:
        The content of results.json.
    """
    return json.loads((run_directory / "results.json").read_text())


def read_csv(path):
    """Reads a UTF-8 CSV file with a header row.

    Args:
        path: Path of the file.

    Returns:
        One dictionary of strings per row.
    """
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def load_weights(checkpoint_directory):
    """Loads the weights of a checkpoint.

    Args:
        checkpoint_directory: Directory that contains model.safetensors.

    Returns:
        The state dict.
    """
    return load_file(checkpoint_directory / "model.safetensors")


def run_expecting_error(*argv):
    """Runs an `hf-msa` command and asserts that it exits with a one-line error message.

    Args:
        *argv: Command name and arguments, each converted with `str`.

    Returns:
        The error message.
    """
    with pytest.raises(SystemExit) as exception_info:
        main([str(argument) for argument in argv])
    message = exception_info.value.code
    assert message.startswith("error: ") and "\n" not in message
    return message
