"""Fits the neutral head of `hf-msa start` on DynaSent, and writes it into the package.

python scripts/fit_neutral_head.py DYNASENT/sentences.parquet

The table has the sentences of both rounds, with the columns `text`, `label` (negative, neutral or positive) and `split`
(train, dev or test). The head is a logistic regression on the classifier's frozen first-token state. Its
hyperparameters and the neutral threshold maximize the macro F1 on the dev split, among the candidates that label the
sentences of `ACCEPTANCE_LABELS` correctly. The test split is not used.
"""

# ruff: noqa: T201

import argparse
import hashlib
import json
import re
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
from safetensors.torch import load_file, save_file
from sklearn.metrics import f1_score
from torch import Tensor
from torch.nn.functional import cross_entropy, linear
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hf_msa.checkpoints.neutral_head import NEUTRAL_HEAD_PATH, compute_parameter_checksum, save_neutral_head
from hf_msa.cli.parser import DEFAULT_CLASSIFIER_ID
from hf_msa.core.capabilities import NeutralHead
from hf_msa.models.text_first.modeling import POINTS_PER_LOGIT

LABEL_SIGNS = {"negative": -1, "neutral": 0, "positive": 1}
MAX_SENTENCES_PER_SPLIT = 16_000
MAX_TOKENS = 128
BATCH_SIZE = 64
L2_PENALTIES = (3e-4, 1e-3)
LENGTH_EXPONENTS = (0, 0.5, 1)
THRESHOLDS = [step / 100 for step in range(10, 151)]
# DynaSent consists of reviews, so its dev split does not measure conversational turns. These are never fitted on.
ACCEPTANCE_LABELS = {
    "Okay.": "neutral",
    "Can I have your account number, please?": "neutral",
    "That part is terrible, it charged me twice.": "negative",
    "I want to cancel, this is unacceptable.": "negative",
    "I loved the setup.": "positive",
}
MIN_MARGIN = 0.04


def load_split(table_path: Path, split: str) -> tuple[list[str], Tensor]:
    """Returns a random sample of the sentences of `split`, and the sign of each label."""
    rows = pq.read_table(table_path, filters=[("split", "=", split)]).to_pylist()
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:MAX_SENTENCES_PER_SPLIT]]
    # Many transcripts have no punctuation, so it is removed from half of the sentences.
    texts = [remove_punctuation(row["text"]) if index % 2 else row["text"] for index, row in enumerate(rows)]
    return texts, torch.tensor([LABEL_SIGNS[row["label"]] for row in rows])


def remove_punctuation(text: str) -> str:
    """Replaces all punctuation except apostrophes with spaces."""
    return " ".join(re.sub(r"[^\w\s']", " ", text).split())


@torch.no_grad()
def encode_texts(classifier: Any, tokenizer: Any, texts: list[str]) -> Tensor:
    """Returns the first-token states, of shape (texts, hidden_size)."""
    token_ids = tokenizer(texts, truncation=True, max_length=MAX_TOKENS)["input_ids"]
    states = torch.empty(len(texts), classifier.config.hidden_size)
    for indices in torch.tensor([len(ids) for ids in token_ids]).argsort(stable=True).split(BATCH_SIZE):
        inputs = tokenizer.pad({"input_ids": [token_ids[index] for index in indices]}, return_tensors="pt")
        states[indices] = classifier.base_model(**inputs).last_hidden_state[:, 0]
    return states


def get_cache_path(cache_directory: Path, classifier: Any, texts: list[str]) -> Path:
    """Returns the file for the states of `texts`, whose name depends on the weights and the texts."""
    key = json.dumps([compute_parameter_checksum(classifier), MAX_TOKENS, texts])
    return cache_directory / f"{hashlib.sha256(key.encode()).hexdigest()}.safetensors"


def load_states(classifier: Any, tokenizer: Any, texts: list[str], cache_directory: Path | None) -> Tensor:
    """Returns the result of `encode_texts`, from `cache_directory` if possible."""
    if cache_directory is None:
        return encode_texts(classifier, tokenizer, texts)
    cache_path = get_cache_path(cache_directory, classifier, texts)
    if not cache_path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        save_file({"states": encode_texts(classifier, tokenizer, texts)}, cache_path)
    return load_file(cache_path)["states"]


def compute_sample_weights(texts: list[str], signs: Tensor, length_exponent: float) -> Tensor:
    """Returns weights that sum to 1/3 for each label, and are proportional to `word_count ** -length_exponent`.

    Half of the train split is neutral, but the dev split is balanced. Spoken turns are shorter than review sentences.
    """
    weights = torch.tensor([max(len(text.split()), 1) ** -float(length_exponent) for text in texts])
    label_totals = torch.bincount(signs + 1, weights)
    return weights / label_totals[signs + 1] / len(label_totals)


def fit_logistic_regression(
    states: Tensor, signs: Tensor, sample_weights: Tensor, l2_penalty: float
) -> tuple[Tensor, Tensor]:
    """Returns the weight and the bias of a two-class linear layer whose class 0 is neutral."""
    mean, scale = states.mean(0), states.std(0).mean()
    features = (states - mean) / scale
    weight = torch.zeros(2, states.shape[1], requires_grad=True)
    bias = torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=500, history_size=20, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        losses = cross_entropy(linear(features, weight, bias), signs.abs(), reduction="none")
        loss = sample_weights @ losses + l2_penalty * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    unscaled_weight = weight.detach() / scale
    return unscaled_weight, bias.detach() - unscaled_weight @ mean


@torch.no_grad()
def compute_scores(classifier: Any, states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Returns the scores of the checkpoint that has this neutral head."""
    negative_logits, positive_logits = classifier.classifier(classifier.pre_classifier(states).relu()).T
    neutral_probabilities = linear(states, weight, bias).softmax(-1)[:, 0]
    return POINTS_PER_LOGIT * (positive_logits - negative_logits) * (1 - neutral_probabilities)


def predict_signs(scores: Tensor, threshold: float) -> list[int]:
    """Returns the value of `LABEL_SIGNS` for each score."""
    return (scores.sign() * (scores.abs() >= threshold)).long().tolist()


def list_valid_thresholds(acceptance_scores: Tensor) -> list[float]:
    """Returns the thresholds that label all of `ACCEPTANCE_LABELS` correctly, with a margin of `MIN_MARGIN`."""
    expected = [LABEL_SIGNS[label] for label in ACCEPTANCE_LABELS.values()]
    return [
        threshold
        for threshold in THRESHOLDS
        if all(predict_signs(acceptance_scores, threshold + offset) == expected for offset in (-MIN_MARGIN, MIN_MARGIN))
    ]


def main() -> None:
    """Prints the dev macro F1 of each candidate, and saves the best one."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path, help="DynaSent as a Parquet table")
    parser.add_argument("--output", type=Path, default=NEUTRAL_HEAD_PATH, help="default: the file in the package")
    parser.add_argument("--cache_dir", type=Path, help="a directory in which to cache the hidden states")
    args = parser.parse_args()

    train_texts, train_signs = load_split(args.table, "train")
    dev_texts, dev_signs = load_split(args.table, "dev")
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_CLASSIFIER_ID)
    classifier = AutoModelForSequenceClassification.from_pretrained(DEFAULT_CLASSIFIER_ID, dtype=torch.float32)
    classifier.eval().requires_grad_(False)
    train_states = load_states(classifier, tokenizer, train_texts, args.cache_dir)
    dev_states = load_states(classifier, tokenizer, dev_texts, args.cache_dir)
    acceptance_states = encode_texts(classifier, tokenizer, list(ACCEPTANCE_LABELS))

    candidates = []
    for length_exponent, l2_penalty in product(LENGTH_EXPONENTS, L2_PENALTIES):
        sample_weights = compute_sample_weights(train_texts, train_signs, length_exponent)
        weight, bias = fit_logistic_regression(train_states, train_signs, sample_weights, l2_penalty)
        dev_scores = compute_scores(classifier, dev_states, weight, bias)
        results = [
            (f1_score(dev_signs, predict_signs(dev_scores, threshold), average="macro"), threshold)
            for threshold in list_valid_thresholds(compute_scores(classifier, acceptance_states, weight, bias))
        ]
        if results:
            macro_f1, threshold = max(results)
            print(f"{length_exponent=} {l2_penalty=} {threshold=} {macro_f1=:.4f}")
            candidates.append((macro_f1, NeutralHead(weight, bias, "token", threshold)))
    if not candidates:
        parser.error("no candidate labels all of ACCEPTANCE_LABELS correctly")
    _, best_head = max(candidates, key=lambda candidate: candidate[0])
    save_neutral_head(best_head, classifier, args.output)
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
