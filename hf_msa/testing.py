"""Contract checks for built-in and custom models. `check_model("my_model.py")` runs all of them.

Each check takes a `ModelUnderTest` and raises an AssertionError that describes the violation. The checks use tiny
randomly initialized encoders and synthetic clips, so they need no network access.
"""

import string
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from datasets import Dataset, DatasetDict
from torch import Tensor
from transformers import AutoConfig, AutoModel, BertConfig, BertModel, BertTokenizer

from hf_msa.acceleration.patching import patch_cpu_kernels
from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.common.features import MODALITIES, FeatureSpec
from hf_msa.common.raw_inputs import FACE_CROPS_KIND_PREFIX, WAVEFORM_FRAME_SAMPLES, WAVEFORM_KIND
from hf_msa.common.verbosity import suppress_library_output
from hf_msa.core import MSAModel
from hf_msa.core.processor import MSAProcessor
from hf_msa.core.serialization import save_checkpoint
from hf_msa.data import sample
from hf_msa.data.metadata import get_stored_name
from hf_msa.data.schema import Corpus, build_features
from hf_msa.evaluation.modality_masking import mask_modalities
from hf_msa.training.config.parsing import parse_settings, to_flags
from hf_msa.training.factory import build_model_and_processor

MODALITY_SUBSETS = ("text audio vision", "text", "audio vision")
TEST_SPLIT_SIZES = {"train": 44, "validation": 13, "test": 11}
FP32_TOLERANCE = 2e-5
BF16_TOLERANCE = 0.15
TINY_CROP_SIZE = 16
RAW_FEATURE_SPECS = {
    "audio": FeatureSpec(WAVEFORM_FRAME_SAMPLES, WAVEFORM_KIND),
    "vision": FeatureSpec(3 * TINY_CROP_SIZE**2, f"{FACE_CROPS_KIND_PREFIX}synthetic)"),
}


@dataclass
class ModelUnderTest:
    """Specifies the model that the contract checks build.

    Attributes:
        model: The name of a built-in model, or the path of a .py file.
        encoder: The directory of the text encoder.
        settings: Training flags by name.
    """

    model: str
    encoder: Path
    settings: dict[str, Any] = field(default_factory=dict)

    def build_model_and_processor(self, task: str = "regression", **overrides: Any) -> tuple[MSAModel, MSAProcessor]:
        """Builds the model as training does, then adds noise, so that zero initialization cannot mask a bug.

        Args:
            task: "regression", "multi-target", "classes" or "multi-label".
            **overrides: Training flags that override `settings`.

        Returns:
            The model in evaluation mode, and its processor.
        """
        flags = {"model": self.model, "text_encoder": self.encoder, "use_cpu": True} | self.settings | overrides
        settings = parse_settings(list(to_flags(flags)))
        corpus = sample.make_sample(TEST_SPLIT_SIZES)
        if settings.raw_modalities:
            corpus = _replace_with_raw_inputs(corpus, settings.raw_modalities)
        if task != "regression":
            labels = make_labels(task, len(corpus.splits["train"])).tolist()
            train_split = corpus.splits["train"].remove_columns("label").add_column("label", labels)
            info = replace(corpus.info, label_names=["a", "b", "c"], label_columns=["a", "b", "c"])
            if task != "multi-target":
                info = replace(info, task=task, label_range=None)
            corpus = replace(corpus, splits=DatasetDict(train=train_split), info=info)
        for name in map(get_stored_name, settings.source.metadata_columns or ()):
            train_split = corpus.splits["train"]
            if name not in train_split.column_names:
                corpus = replace(
                    corpus, splits=DatasetDict(train=train_split.add_column(name, ["0"] * len(train_split)))
                )
        torch.manual_seed(1)
        model, processor, _ = build_model_and_processor(settings, corpus)
        with torch.no_grad():
            for parameter in model.parameters():
                fan_in = parameter.shape[-1] if parameter.ndim else 1
                parameter.add_(torch.randn_like(parameter) * min(0.2, fan_in**-0.5))
        return model.eval(), processor


def check_model(model: str | PathLike, **settings: Any) -> None:
    """Runs every contract check on a model.

    Args:
        model: The name of a built-in model, or the path of a .py file.
        **settings: Training flags, such as `hidden_size=64`. With `finetune_audio_encoder=True` or
            `finetune_vision_encoder=True`, the checks use waveforms or face crops.

    Raises:
        AssertionError: If a check fails.
    """
    with TemporaryDirectory() as directory, suppress_library_output(), torch.random.fork_rng(devices=[]):
        for modality in RAW_FEATURE_SPECS:
            if settings.get(f"finetune_{modality}_encoder") or settings.get(f"freeze_{modality}_encoder"):
                backbone = write_tiny_backbone(Path(directory, modality), modality)
                settings = {f"{modality}_encoder": backbone, "align": "uniform"} | settings
        subject = ModelUnderTest(fspath(model), write_tiny_encoder(Path(directory)), settings)
        for check in CONTRACT_CHECKS:
            check(subject)


def check_batch_invariance(subject: ModelUnderTest) -> None:
    """Checks that the output for a clip is independent of padding and of the other clips in the batch.

    Args:
        subject: The model to check.
    """
    for modalities in MODALITY_SUBSETS:
        model, processor = subject.build_model_and_processor(modalities=modalities)
        clips = make_varied_clips(model.word_level, processor.raw_modalities)
        unbatched = torch.cat([model(**processor.collate([clip])).logits for clip in clips])
        assert unbatched.std() > 1e-5, f"modalities={modalities!r}: the output is identical for all clips"
        message = f"modalities={modalities!r}: the output depends on padding or on other clips in the batch"
        for indices in ([0, 1, 2, 3, 4, 5], [5, 2, 1], [4, 3], [1, 1, 0]):
            batched = model(**processor.collate([clips[index] for index in indices])).logits
            _assert_close(batched, unbatched[indices], message)


def check_omitted_inputs_match_masked_inputs(subject: ModelUnderTest) -> None:
    """Checks that masked feature values are ignored, and that omitting a modality is equivalent to masking it.

    Args:
        subject: The model to check.
    """
    model, processor = subject.build_model_and_processor()
    inputs = processor(["the film was good", "awful"])
    expected = model(**inputs).logits
    shifted_inputs = {**inputs, "audio_features": inputs["audio_features"] + 5}
    _assert_close(model(**shifted_inputs).logits, expected, "masked values of audio_features affect the output")
    text_inputs = {name: values for name, values in inputs.items() if not name.startswith(("audio", "vision"))}
    _assert_close(model(**text_inputs).logits, expected, "omitted and masked modalities give different outputs")


def check_absent_modalities_are_ignored(subject: ModelUnderTest) -> None:
    """Checks that a model built without a modality is independent of the values and the length of that modality.

    Args:
        subject: The model to check.
    """
    for modality in MODALITIES:
        model, processor = subject.build_model_and_processor(
            modalities=[name for name in MODALITIES if name != modality], max_tokens=12
        )
        clips = make_varied_clips(model.word_level, processor.raw_modalities)
        inputs = processor.collate(clips)
        expected = model(**inputs).logits
        message = f"{modality} input affects the output of a model without {modality}"
        if modality == "text":
            _assert_close(model(**_replace_text_inputs(inputs, processor)).logits, expected, message)
            replacements: list[dict[str, Any]] = [{"text": text} for text in (None, "awful", "unbelievably good " * 9)]
        else:
            replacements = [{f"{modality}_features": None}]
        for replacement in replacements:
            modified_inputs = processor.collate([clip | replacement for clip in clips])
            _assert_close(model(**modified_inputs).logits, expected, message)


def check_masked_modalities_are_ignored(subject: ModelUnderTest) -> None:
    """Checks that the values of a fully masked or ablated modality do not affect the output.

    Args:
        subject: The model to check.
    """
    model, processor = subject.build_model_and_processor()
    clips = make_varied_clips(model.word_level, processor.raw_modalities)
    for modality in MODALITIES:
        inputs = dict(processor.collate(clips))
        mask_name = "attention_mask" if modality == "text" else f"{modality}_mask"
        inputs[mask_name] = torch.zeros_like(inputs[mask_name])
        if modality == "text":
            modified_inputs = _replace_text_inputs(inputs, processor)
        else:
            features_name = f"{modality}_features"
            modified_inputs = inputs | {features_name: torch.full_like(inputs[features_name], torch.nan)}
        _assert_close(model(**modified_inputs).logits, model(**inputs).logits, f"masked {modality} affects the output")

    modified_clips = [clip | {"text": "superb " * len(clip["text"].split()), "context": ["awful"]} for clip in clips]
    actual, expected = (
        model(**processor.collate([mask_modalities(clip, ["text"], processor.align) for clip in group])).logits
        for group in (modified_clips, clips)
    )
    _assert_close(actual, expected, "ablated text affects the output")


def check_all_parameters_receive_gradients(subject: ModelUnderTest) -> None:
    """Checks that every batch gives every trainable parameter a finite gradient, without which it is not trained.

    Args:
        subject: The model to check.
    """
    for modalities in MODALITY_SUBSETS:
        model, processor = subject.build_model_and_processor(modalities=modalities, modality_dropout=0)
        for clips in (make_varied_clips(model.word_level, processor.raw_modalities), [{"text": "good"}]):
            model.zero_grad()
            run_training_step(model, processor.collate(clips))
            invalid_names = [
                name
                for name, parameter in model.named_parameters()
                if parameter.requires_grad and (parameter.grad is None or not parameter.grad.isfinite().all())
            ]
            assert not invalid_names, (
                f"modalities={modalities!r}, batch size {len(clips)}: missing or non-finite gradients "
                f"for {invalid_names}"
            )


def check_classification_tasks(subject: ModelUnderTest) -> None:
    """Checks that a training step succeeds for the tasks with several outputs.

    Args:
        subject: The model to check.
    """
    for task in ("classes", "multi-label", "multi-target"):
        model, processor = subject.build_model_and_processor(task)
        output = run_training_step(
            model, processor.collate(make_varied_clips(model.word_level, processor.raw_modalities))
        )
        shape = tuple(output.logits.shape)
        assert shape == (6, 3), f"task={task!r}: logits must have shape (6, 3), got {shape}"
        assert output.loss.isfinite(), f"task={task!r}: loss must be finite, got {output.loss.item()}"


def check_checkpoint_round_trip(subject: ModelUnderTest) -> None:
    """Checks that saving and loading preserves the state dict and the outputs.

    Args:
        subject: The model to check.
    """
    model, processor = subject.build_model_and_processor()
    with TemporaryDirectory() as directory:
        save_checkpoint(model, processor, directory)
        loaded_model, loaded_processor = deepcopy(load_checkpoint(directory, type(model)))
    torch.testing.assert_close(loaded_model.state_dict(), model.state_dict(), atol=0, rtol=0)
    clips = make_varied_clips(model.word_level, processor.raw_modalities)
    _assert_close(
        loaded_model(**loaded_processor.collate(clips)).logits,
        model(**processor.collate(clips)).logits,
        "the output changes after saving and loading; check for buffers or parameters set outside `reset_parameters`",
    )


def check_optimized_kernels_and_bf16(subject: ModelUnderTest) -> None:
    """Checks that inference optimizations and bf16 mixed precision approximately preserve the outputs.

    Args:
        subject: The model to check.
    """
    model, processor = subject.build_model_and_processor()
    inputs = processor.collate(make_varied_clips(model.word_level, processor.raw_modalities))
    expected = model(**inputs).logits
    with torch.no_grad(), model.fixed_weights():
        _assert_close(model(**inputs).logits, expected, "the output changes inside model.fixed_weights()")
    with patch_cpu_kernels(model), torch.autocast("cpu", torch.bfloat16):
        _assert_close(model(**inputs).logits, expected, "bf16 autocast output differs from fp32", BF16_TOLERANCE)
        assert run_training_step(deepcopy(model), inputs).loss.isfinite(), "the loss is not finite under bf16 autocast"
    model.encode_in_bf16()
    _assert_close(model(**inputs).logits, expected, "output with bf16 encoders differs from fp32", BF16_TOLERANCE)


CONTRACT_CHECKS: list[Callable[[ModelUnderTest], None]] = [
    check_batch_invariance,
    check_omitted_inputs_match_masked_inputs,
    check_absent_modalities_are_ignored,
    check_masked_modalities_are_ignored,
    check_all_parameters_receive_gradients,
    check_classification_tasks,
    check_checkpoint_round_trip,
    check_optimized_kernels_and_bf16,
]


def run_training_step(model: MSAModel, inputs: Any) -> Any:
    """Runs a forward and a backward pass with synthetic labels and the initial per-sample state of the model.

    Args:
        model: The model. It is left in training mode.
        inputs: The processor output.

    Returns:
        The model output.
    """
    task = "multi-target" if model.task.scale and model.task.width > 1 else model.task.name
    labels = make_labels(task, len(inputs["input_ids"])).to(model.device)
    if model.config.metadata_sizes:
        inputs = {
            **inputs,
            "encoded_metadata": torch.zeros(len(labels), len(model.config.metadata_sizes), device=model.device),
        }
    state = model.start_state(labels)
    if state:
        inputs = {**inputs, "state": state, "clip_index": torch.arange(len(labels), device=model.device)}
    output = model.train()(**inputs, labels=labels)
    output.loss.backward()
    return output


def make_labels(task: str, count: int) -> Tensor:
    """Creates deterministic synthetic labels.

    Args:
        task: "regression", "multi-target", "classes" or "multi-label".
        count: The number of clips.

    Returns:
        Scores or class indices of shape (count,), or scores or multi-hot labels of shape (count, 3).
    """
    indices = torch.arange(count)
    if task in ("multi-label", "multi-target"):
        return torch.stack([indices % 2, indices % 3 == 0, indices % 4 > 0], 1).float()
    if task == "classes":
        return indices % 3
    return indices % 6 - 2.5


def make_varied_clips(aligned: bool, raw_modalities: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Creates clips that cover different lengths, an out-of-vocabulary word, a missing frame and missing modalities.

    Args:
        aligned: Whether the features have one frame per word, rather than a random number of frames.
        raw_modalities: The modalities that are a waveform or face crops.

    Returns:
        Six clips in the input format of the processor.
    """
    rng = np.random.default_rng(0)
    texts = ["the film was good", "awful", "to be fair, the ending was zanily weak!", "i think", "nice plot", ""]
    missing_modalities = {3: ["audio"], 4: ["audio", "vision"]}
    clips = []
    for index, text in enumerate(texts):
        clip: dict[str, Any] = {"text": text, "context": texts[:index]}
        for modality, spec in sample.SAMPLE_INFO.features.items():
            frame_count = max(1, len(text.split())) if aligned else rng.integers(1, 20)
            features = rng.normal(2, 0.7, (frame_count, spec.width)) * np.geomspace(100, 0.1, spec.width)
            if modality in raw_modalities:
                features = _make_raw_frames(modality, rng)
            features[3:4] = 0
            clip[f"{modality}_features"] = None if modality in missing_modalities.get(index, ()) else features
        clips.append(clip)
    return clips


def _make_raw_frames(modality: str, rng: np.random.Generator) -> np.ndarray:
    """Returns a random waveform or random face crops."""
    width = RAW_FEATURE_SPECS[modality].width
    if modality == "audio":
        return rng.normal(0, rng.uniform(0.02, 0.3), (rng.integers(1, 30), width))
    return rng.uniform(0, rng.uniform(50, 255), (rng.integers(1, 7), width))


def _replace_with_raw_inputs(corpus: Corpus, modalities: Sequence[str]) -> Corpus:
    """Returns 8 training clips of `corpus`, with random raw inputs in place of the features of `modalities`."""
    specs = corpus.info.features | {modality: RAW_FEATURE_SPECS[modality] for modality in modalities}
    info = replace(corpus.info, features=specs, aligned=False)
    rng = np.random.default_rng(0)
    clips = [
        clip | {f"{modality}_features": _make_raw_frames(modality, rng) for modality in modalities}
        for clip in corpus.splits["train"].take(8)
    ]
    return replace(corpus, splits=DatasetDict(train=Dataset.from_list(clips, build_features(info))), info=info)


def write_tiny_backbone(directory: Path, modality: str) -> Path:
    """Saves a randomly initialized two-layer Whisper or ViT.

    Args:
        directory: The output directory.
        modality: "audio" or "vision".

    Returns:
        `directory`.
    """
    sizes = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}
    if modality == "audio":
        config = AutoConfig.for_model("whisper", encoder_ffn_dim=16, decoder_layers=0, init_std=0.2, **sizes)
    else:
        config = AutoConfig.for_model("vit", intermediate_size=16, patch_size=8, initializer_range=0.2, **sizes)
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text("{}")
    return directory


def write_tiny_encoder(directory: Path, dropout: float = 0.1) -> Path:
    """Saves a randomly initialized one-layer BERT and its tokenizer.

    The vocabulary contains the words of the sample dataset. Other words are split into single letters.

    Args:
        directory: The output directory.
        dropout: The hidden and attention dropout probability.

    Returns:
        `directory`.
    """
    phrases = [*sample.SENTENCE_PREFIXES, *sample.SENTENCE_SUBJECTS, *sample.ADJECTIVE_POLARITIES, "was"]
    words = sorted(set(" ".join(phrases).split()))
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    tokens = list(dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,!'", *letters, *words]))
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=24,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.2,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
    )
    BertModel(config).save_pretrained(directory)
    return directory


def _replace_text_inputs(inputs: Any, processor: MSAProcessor) -> dict[str, Tensor]:
    """Returns `inputs` with different token ids and word ids of the same shapes."""
    id_counts = {"input_ids": len(processor.tokenizer), "word_ids": len(processor.words) + 1}
    return {name: (ids + 7) % id_counts[name] if name in id_counts else ids for name, ids in inputs.items()}


def _assert_close(actual: Tensor, expected: Tensor, message: str, tolerance: float = FP32_TOLERANCE) -> None:
    torch.testing.assert_close(
        actual, expected, atol=tolerance, rtol=tolerance, msg=lambda detail: f"{message}\n{detail}"
    )
