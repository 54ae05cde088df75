"""Public Python API: training, comparison, evaluation, model construction, data loading and metrics."""

import inspect
from dataclasses import fields
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from datasets import DatasetDict
from transformers import set_seed

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.common.errors import InputError, build_unknown_name_error
from hf_msa.common.logging import log_to_console
from hf_msa.common.verbosity import suppress_library_output
from hf_msa.core import MSAModel
from hf_msa.core.context import add_context_column
from hf_msa.core.processor import MSAProcessor
from hf_msa.data.labels.remapping import match_scale, remap_labels
from hf_msa.data.loading import load_corpus
from hf_msa.data.metadata import encode_metadata
from hf_msa.data.options import LabelSelection, SourceOptions, SourceRequirements
from hf_msa.data.schema import get_feature_type_columns
from hf_msa.data.sources.in_memory import write_in_memory_source
from hf_msa.data.storage.summary import raise_for_unreadable_files
from hf_msa.evaluation.report import EvaluationOptions, evaluate_checkpoint
from hf_msa.experiments.compare import run_comparison
from hf_msa.experiments.rows import ComparisonOptions
from hf_msa.models.registry import MODELS
from hf_msa.training.config.arguments import Settings
from hf_msa.training.config.parsing import parse_settings, to_flags
from hf_msa.training.data import load_training_corpus
from hf_msa.training.factory import build_model_and_processor
from hf_msa.training.run import train_and_publish


def train(**flags: Any) -> dict[str, Any] | None:
    """Trains a model, evaluates its best checkpoint and saves it to `output_dir`, as `hf-msa train` does.

    Calling it again with the same arguments resumes an interrupted run, or returns the results of a completed one.

    Args:
        **flags: Any flag of `hf-msa train` without the leading dashes, such as `model`, `data`, `recipe`,
            `output_dir`, `init_from` or `learning_rate`. Flags override the recipe, and None values are ignored.
            `model` is a built-in model name, the path of a .py file, or a model class defined in such a file.
            `data` is a path, a Hub dataset id, a `DatasetDict`, a `Dataset` or a `DataFrame`, or a list of
            them, and so is `test_data`.

    Returns:
        The contents of results.json: the metrics under "validation" and "test", and the run's metadata. Under DDP,
        all processes except the main one return None.

    Raises:
        InputError: If a flag or the data is invalid, if `output_dir` contains a different run or unrelated files, or
            if the loss is not finite.

    Example:
        ```python
        results = hf_msa.train(data="sample", output_dir="out/sample", num_train_epochs=5)
        print(results["test"]["mae"])
        ```
    """
    with log_to_console(), suppress_library_output():
        return train_and_publish(_parse_flags(flags))


def compare(**flags: Any) -> dict[str, list[dict[str, float | None]]]:
    """Trains several models, controls or settings with several seeds and writes their tables, as `hf-msa compare` does.

    Calling it again with the same arguments resumes an interrupted comparison.

    Args:
        **flags: Any flag of `hf-msa compare`, in the form that `train` takes, such as `seeds`, `folds` or
            `missing_rates`. `model` can be a list.

    Returns:
        The test metrics of each seed, by row name.

    Raises:
        InputError: If a flag or the data is invalid, or a row fails to train.

    Example:
        ```python
        metrics = hf_msa.compare(data="sample", seeds=[1], controls=["text-only"], max_steps=2, output_dir="out/table")
        print(metrics["full"][0]["mae"], metrics["text-only"][0]["mae"])
        ```
    """
    values: dict[str, Any] = {name: _to_list(value) for name, value in _pop_fields(flags, ComparisonOptions).items()}
    models = [
        _get_model_name_or_path(model) if isinstance(model, type) else fspath(model)
        for model in values.get("model", ())
    ]
    values.update(model=models, sweep=list(map(str, values.get("sweep", ()))))
    options = ComparisonOptions(**values)
    with log_to_console(), suppress_library_output():
        rows = run_comparison(list(to_flags(_resolve_sources(flags))), options)
    return {row.name: row.runs for row in rows}


def evaluate(checkpoint: str | PathLike, data: Any, **flags: Any) -> dict[str, Any]:
    """Evaluates a checkpoint on the labeled clips that it was not trained on, as `hf-msa evaluate --json` does.

    Args:
        checkpoint: A checkpoint directory or Hub id.
        data: A source, as for `load_data`.
        **flags: Any flag of `hf-msa evaluate` except `json` and `output`, such as `split`, `slice_by` or `worst`.

    Returns:
        The metrics by name, their bootstrap `intervals`, the number of `clips`, and the metrics of the `classes`.
        Where they apply, also `confusion_matrix`, `calibration`, `subsets`, `slices`, `worst`, `missing_rates` and
        `area`.

    Raises:
        InputError: If a flag is invalid, the data is incompatible with the checkpoint, or a media file is unreadable.
    """
    reference = CheckpointReference(fspath(checkpoint), **_pop_fields(flags, CheckpointReference))
    values = _pop_fields(flags, EvaluationOptions)
    values |= {name: _to_list(values[name]) for name in values.keys() & {"modalities", "missing_rates", "slice_by"}}
    source, source_options = _parse_source(data, flags)
    with log_to_console(), suppress_library_output():
        evaluation = evaluate_checkpoint(reference, source, source_options, EvaluationOptions(**values))
    raise_for_unreadable_files(evaluation.unreadable)
    return evaluation.results


def new_model(**flags: Any) -> tuple[MSAModel, MSAProcessor]:
    """Builds the initial model and processor of a run, for `transformers.Trainer` or a custom training loop.

    The training data determines the task, the feature dimensions and the normalization statistics. The global random
    number generators are seeded with `seed`, so the initial weights are the same as in `train`.

    Args:
        **flags: The keyword arguments of `train`.

    Returns:
        The untrained model and its processor. Use `processor.collate` as the data collator.

    Raises:
        InputError: If a flag is invalid, or if the data is incompatible with the model.

    Example:
        ```python
        model, processor = hf_msa.new_model(data="sample")
        clips = hf_msa.load_data("sample")["train"].select(range(8)).to_list()
        model(**processor.collate(clips)).loss.backward()
        ```
    """
    with log_to_console(), suppress_library_output():
        settings = _parse_flags(flags)
        corpus = load_training_corpus(settings)
        set_seed(settings.training.seed)
        model, processor, _ = build_model_and_processor(settings, corpus)
        return model, processor


def load_data(
    source: Any,
    model: MSAModel | None = None,
    context_utterances: int = 0,
    context_speakers: bool = False,
    **options: Any,
) -> DatasetDict:
    """Loads a dataset from any supported source and converts it to the standard columns.

    Args:
        source: Any value of `--data` (a file, a directory, a Hub dataset id or "sample"), or a `DatasetDict`, a
            `Dataset` or a `DataFrame`. Data with media files, or with a list of labels per clip, must be a file.
        model: A trained model. If provided, its label columns are read, and the labels are mapped to its class
            indices or its label range. Media is loaded as waveforms or face crops if the model has their encoder.
        context_utterances: The number of preceding transcripts of the same video to add to each clip as a `context`
            column. Use the value that the model was trained with; 0 adds no column.
        context_speakers: Whether each of those transcripts starts with the name of its speaker.
        **options: Source options, named like the flags of `hf-msa prepare`, such as `label_column`, `task`,
            `label_range` or `split_seed`. `metadata_columns` adds the model input `encoded_metadata`.

    Returns:
        One `Dataset` per split, with one row per clip. The columns include `id`, `text` and `label`, and
        `audio_features` and `vision_features` of shape (frames, feature_dim) if the source has those modalities.

    Raises:
        InputError: If an option is unknown, if the source or one of its media files cannot be read, or if the labels
            are incompatible with `model`.

    Example:
        ```python
        dataset = hf_msa.load_data("sample", context_utterances=2)
        clip = dataset["test"][3]
        print(clip["context"], clip["text"], clip["label"])
        ```
    """
    source, source_options = _parse_source(source, options)
    requirements = SourceRequirements()
    if model:
        label_columns = tuple(model.config.label_columns or ()) or None
        requirements = SourceRequirements(
            labels=LabelSelection(label_columns, model.task.name), raw_modalities=tuple(model.raw_input_encoders)
        )
    with log_to_console():
        corpus = load_corpus(source, source_options, requirements)
    if model and corpus.info.has_labels:
        corpus = remap_labels(corpus, model.task.name, model.task.names)
        if model.task.scale:
            corpus = match_scale(corpus, model.task.scale, rescale=bool(source_options.label_range))
    raise_for_unreadable_files(corpus.unreadable)
    corpus = encode_metadata(corpus, source_options.metadata_columns or ())

    splits = DatasetDict()
    for name, split in corpus.splits.items():
        extra_columns: dict[str, list] = {
            column: [feature_type] * len(split)
            for column, feature_type in get_feature_type_columns(corpus.info).items()
        }
        if source_options.label_range:
            # Store an explicit label_range, so that training on the returned dataset does not infer another one.
            extra_columns["label_range"] = [list(corpus.info.label_range or source_options.label_range)] * len(split)
        if context_utterances:
            split = add_context_column(split, context_utterances, context_speakers)
        for column, values in extra_columns.items():
            split = split.add_column(column, values)
        splits[name] = split
    return splits


def load_metric(kind: str = "regression") -> Any:
    """Loads the metrics of a task as an `evaluate` module.

    Args:
        kind: The metric set. "regression" has the CMU-MOSI and CMU-MOSEI metrics (MAE, Pearson correlation, Acc-7,
            Acc-5, Acc-2 and F1), "sims" has the CH-SIMS metrics, "multi-target" has MAE, Pearson and concordance
            correlation, "classes" has classification accuracy and F1, and
            "multi-label" has weighted accuracy and F1. Multi-label predictions are probabilities, not logits.

    Returns:
        An `evaluate.Metric`. Its `compute(predictions=..., references=...)` returns a dict that maps each metric name
        to its value, or to None if the metric is undefined for the inputs.

    Raises:
        InputError: If `kind` is not one of the metric sets.

    Example:
        ```python
        metric = hf_msa.load_metric("regression")
        print(metric.compute(predictions=[0.5, -1.0], references=[1.0, -2.0])["mae"])  # 0.75
        ```
    """
    from evaluate import load  # deferred, because the import takes seconds

    from hf_msa.metrics.metrics import METRIC_FUNCTIONS

    if kind not in METRIC_FUNCTIONS:
        raise InputError(f"kind must be one of {', '.join(METRIC_FUNCTIONS)}, got {kind!r}")
    return load(str(Path(__file__).with_name("metrics")), kind)


def _parse_flags(flags: dict[str, Any]) -> Settings:
    model = flags.get("model")
    if isinstance(model, type):
        flags = flags | {"model": _get_model_name_or_path(model)}
    settings = parse_settings(list(to_flags(_resolve_sources(flags))))
    loaded_name = settings.model_class.__name__
    if isinstance(model, type) and loaded_name != model.__name__:
        raise InputError(
            f"{flags['model']} resolves to the model class {loaded_name}, not {model.__name__}; "
            f"move {model.__name__} to a separate file"
        )
    return settings


def _to_list(value: Any) -> list:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _pop_fields(flags: dict[str, Any], dataclass: type) -> dict[str, Any]:
    """Removes the fields of `dataclass` from `flags`, and returns those that are not None."""
    values = {entry.name: flags.pop(entry.name, None) for entry in fields(dataclass)}
    return {name: value for name, value in values.items() if value is not None}


def _parse_source(data: Any, options: dict[str, Any]) -> tuple[str, SourceOptions]:
    option_names = [option.name for option in fields(SourceOptions)]
    if unknown_names := options.keys() - option_names:
        raise build_unknown_name_error("option", min(unknown_names), option_names)
    source, inferred_options = _resolve_source(data, options)
    return source, SourceOptions.from_values(inferred_options | options)


def _resolve_sources(flags: dict[str, Any]) -> dict[str, Any]:
    """Replaces the in-memory values of `data` and `test_data` with paths, and adds the options that they imply."""
    resolved_flags = dict(flags)
    option_sets = []
    for name in ("data", "test_data"):
        if flags.get(name) is not None:
            sources = [_resolve_source(data, flags) for data in _to_list(flags[name])]
            resolved_flags[name] = [source for source, _ in sources]
            option_sets += [options for _, options in sources if options]
    inferred_options = {name: value for options in option_sets for name, value in options.items()}
    for options in option_sets:
        if conflicts := [name for name, value in options.items() if value != inferred_options[name]]:
            raise InputError(f"the in-memory datasets differ in {conflicts[0]}; pass prepared datasets instead")
    return inferred_options | resolved_flags


def _resolve_source(data: Any, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns a path or Hub id for `data`, and the source options inferred from the columns of in-memory data."""
    if isinstance(data, str | PathLike):
        return fspath(data), {}
    return write_in_memory_source(data, options.get("label_column"))


def _get_model_name_or_path(model_class: Any) -> str:
    if model_class in MODELS.values():
        return model_class.config_class.model_type
    try:
        return inspect.getfile(model_class)
    except (OSError, TypeError):
        raise InputError(
            f"{model_class.__name__} must be in a .py file, because its source is bundled with the checkpoint; in a "
            'notebook, start the cell with `%%writefile my_model.py` and pass model="my_model.py"'
        ) from None
