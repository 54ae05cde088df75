"""Initializes a checkpoint from a pretrained text sentiment classifier (`hf-msa start`)."""

import json
import logging
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hf_msa.checkpoints.loading import resolve_revision
from hf_msa.checkpoints.neutral_head import NEUTRAL_HEAD_CREDIT, load_neutral_head
from hf_msa.checkpoints.provenance import Provenance
from hf_msa.common.errors import InputError
from hf_msa.common.paths import exists, is_directory
from hf_msa.common.sequence_length import get_max_tokens
from hf_msa.core import MSAModel
from hf_msa.core.capabilities import SupportsClassifierInitialization
from hf_msa.core.processor import MAX_TOKENS, MSAProcessor
from hf_msa.core.serialization import (
    MODEL_CARD_FILE,
    RESULTS_FILE,
    TRAINING_FINGERPRINTS_FILE,
    build_minimal_model_card,
    compute_weights_checksum,
    save_checkpoint,
)
from hf_msa.data.sources.download import translate_hub_errors
from hf_msa.media.languages import infer_tokenizer_languages
from hf_msa.models.registry import MODELS
from hf_msa.reporting.escaping import escape_markdown

logger = logging.getLogger(__name__)

CLASS_NAME_POLARITIES = {
    "very negative": -2,
    "negative": -1,
    "neg": -1,
    "neutral": 0,
    "neu": 0,
    "pos": 1,
    "positive": 1,
    "very positive": 2,
}
VERIFICATION_TEXTS = ["the acting was wonderful", "i did not like it at all, to be honest", "fine"]
TEXT_ONLY_NOTICE = "The model uses only the text until it is fine-tuned."
NO_NEUTRAL_NOTICE = (
    "The classifier has no neutral class, and the packaged neutral head fits only the weights of the default "
    "classifier: every label is negative or positive, and the score reflects confidence more than intensity."
)


def create_classifier_checkpoint(name: str, output_directory: Path, revision: str | None = None) -> None:
    """Converts a text classifier to a regression checkpoint that is usable without training.

    The checkpoint has a neutral label if the classifier has a neutral class or the weights of the default classifier.

    Args:
        name: The directory or Hub id of a sequence classification model.
        output_directory: The checkpoint directory, which must be empty or not exist.
        revision: A Hub branch, tag or commit of the classifier.

    Raises:
        InputError: `output_directory` is not empty, or `name` is not a supported sentiment classifier.
    """
    if exists(output_directory) and (not is_directory(output_directory) or any(output_directory.iterdir())):
        raise InputError(f"{output_directory} exists and is not an empty directory; choose another --output_dir")
    source = resolve_revision(name, revision)
    with translate_hub_errors(f"cannot load the classifier {name}"):
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        classifier, loading_info = AutoModelForSequenceClassification.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=False, use_kernels=False, output_loading_info=True
        )
    if missing_keys := loading_info["missing_keys"]:
        raise InputError(f"{name} is not a trained classifier: the weight {min(missing_keys)} is missing")

    class_names = [classifier.config.id2label[index] for index in range(classifier.config.num_labels)]
    max_tokens = get_max_tokens(classifier.config, min(MAX_TOKENS, tokenizer.model_max_length))
    processor = MSAProcessor(tokenizer, max_tokens=max_tokens)
    model_class: Any = next(cls for cls in MODELS.values() if issubclass(cls, SupportsClassifierInitialization))
    try:
        polarities = compute_class_polarities(class_names)
        neutral_index = find_neutral_index(class_names)
        model = model_class.from_classifier(classifier, polarities, dict(processor(VERIFICATION_TEXTS)), neutral_index)
    except InputError as error:
        raise InputError(f"cannot initialize from {name}: {error}") from None

    notices = [TEXT_ONLY_NOTICE]
    if neutral_index is None:
        neutral_head = load_neutral_head(classifier)
        model.set_neutral_head(neutral_head)
        notices.append(NEUTRAL_HEAD_CREDIT if neutral_head else NO_NEUTRAL_NOTICE)
        if neutral_head is None:
            logger.warning(NO_NEUTRAL_NOTICE)

    save_checkpoint(model, processor, output_directory)
    np.save(output_directory / TRAINING_FINGERPRINTS_FILE, Provenance().training_fingerprints)
    _write_metadata(output_directory, name, model, infer_tokenizer_languages(tokenizer), notices)
    logger.info(f"Saved the checkpoint to {output_directory}. {TEXT_ONLY_NOTICE} Try next:")
    logger.info(f"  hf-msa predict {shlex.quote(str(output_directory))} your-video.mp4 --output scores.csv")


def _write_metadata(
    output_directory: Path, classifier_name: str, model: MSAModel, languages: list[str], notices: list[str]
) -> None:
    """Writes the model card and results.json, without the local path of the classifier."""
    is_local = exists(classifier_name)
    base_model = None if is_local else classifier_name
    display_name = Path(classifier_name).resolve().name if is_local else classifier_name

    if threshold := model.config.neutral_threshold:
        notices = [f"A score between -{threshold:g} and {threshold:g} has the label neutral.", *notices]
    description = (
        f"Predicts sentiment from -3 to 3 with the classifier {escape_markdown(display_name)}, whose license applies. "
        f"{' '.join(notices)}"
    )
    card = build_minimal_model_card(model, description, base_model=base_model, language=languages or None)
    (output_directory / MODEL_CARD_FILE).write_text(card, encoding="utf-8")

    results = {
        "model": model.config.model_type,
        "base_model": base_model,
        "weights_sha256": compute_weights_checksum(output_directory),
        "data": {"name": f"the data of {display_name}"},
    }
    (output_directory / RESULTS_FILE).write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")


def compute_class_polarities(class_names: Sequence[str]) -> torch.Tensor:
    """Computes the weights that map a classifier's logits to a sentiment score.

    Args:
        class_names: Polarity names such as "negative", or ratings such as "4 stars", in logit order.

    Returns:
        One weight in [-1, 1] per class. The weights sum to 0, because logits are defined only up to a constant.

    Raises:
        InputError: A class name is not recognized, or all classes have the same polarity.
    """
    polarities: list[Any] = [_parse_polarity(name) for name in class_names]
    if None in polarities or len(set(polarities)) < 2:
        raise InputError(
            f"id2label must contain negative/neutral/positive or star ratings, got {', '.join(class_names)}"
        )
    centered = torch.tensor(polarities, dtype=torch.float32) - float(np.mean(polarities))
    return centered / centered.abs().max()


def find_neutral_index(class_names: Sequence[str]) -> int | None:
    """Finds the class that is named neutral, or the middle star rating.

    Args:
        class_names: Class names that `compute_class_polarities` accepts, in logit order.

    Returns:
        The index of the class, or None if there is no neutral class at the center of the polarities.
    """
    for index, weight in enumerate(compute_class_polarities(class_names)):
        is_polar_name = CLASS_NAME_POLARITIES.get(_normalize_class_name(class_names[index]), 0) != 0
        if weight == 0 and not is_polar_name:
            return index
    return None


def _normalize_class_name(class_name: str) -> str:
    return class_name.lower().replace("_", " ")


def _parse_polarity(class_name: str) -> int | None:
    if match := re.fullmatch(r"(\d+) stars?", class_name.lower()):
        return int(match[1])
    return CLASS_NAME_POLARITIES.get(_normalize_class_name(class_name))
