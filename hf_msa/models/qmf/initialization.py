"""Initialization of QMF's phases: a sentiment lexicon for text, and unimodal pretraining for audio and vision."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase


class QMFInitialization:
    """Implements the initialization hooks of `QMFModel`, as a mixin."""

    @classmethod
    def own_words(cls, tokenizer: PreTrainedTokenizerBase) -> list[str]:
        """Builds the vocabulary of the phase embeddings.

        The vocabulary does not depend on the dataset, so that checkpoints contain no training text.

        Args:
            tokenizer: The tokenizer of the text encoder.

        Returns:
            The sorted, lowercase union of the lexicon words and the alphabetic tokens.
        """
        tokens = (tokenizer.convert_tokens_to_string([token]).strip().lower() for token in tokenizer.get_vocab())
        return sorted({token for token in tokens if token.isalpha()} | {word.lower() for word in _load_lexicon()})

    @torch.no_grad()
    def start_from_words(self: Any, words: list[str]) -> None:
        """Initializes the phases as `config.phase_init` specifies.

        Unless it is "random", positive, neutral and negative words get text phases of 0, pi/2 and pi.

        Args:
            words: The output of `own_words`.
        """
        phase_init = self.config.phase_init
        component_count = self.config.state_size if phase_init == "lexicon" else self.config.state_size // 2
        for name, theta in self.phases.named_parameters():
            if phase_init == "random":
                theta.uniform_(-torch.pi, torch.pi)
            elif name == "text.weight":
                polarities = torch.tensor([0.0, *(_load_lexicon().get(word, 0) for word in words)]).sign()
                theta[:, :component_count] = polarities.arccos()[:, None]

    def pretrain(self: Any, fit: Callable[[Any, int], None]) -> None:
        """Copies the phases of each nonverbal modality from a unimodal model with random phases and a global mixture.

        Args:
            fit: Trains a model for a number of epochs.
        """
        # The phases are indexed by word, so they cannot be pretrained without text.
        if not self.config.phase_pretraining_epochs or not self.reads_text:
            return
        for modality in self.nonverbal:
            overrides = {"modalities": [modality], "global_mixture": True, "phase_init": "random"}
            unimodal_model = type(self)(self.config.from_dict(self.config.to_dict() | overrides))
            # The phase lookup requires `word_ids`. This model is never saved, so the override is safe.
            unimodal_model.reads_text = True
            unimodal_model.start_from_words([])
            fit(unimodal_model, self.config.phase_pretraining_epochs)
            self.phases[modality].load_state_dict(unimodal_model.phases[modality].state_dict())


@cache
def _load_lexicon() -> dict[str, float]:
    """Returns the valence of each word in the VADER lexicon."""
    # Read the file directly, because VADER's analyzer class opens it with a deprecated Python API.
    lines = files("vaderSentiment").joinpath("vader_lexicon.txt").read_text(encoding="utf-8").splitlines()
    return {word: float(valence) for word, valence, *_ in (line.strip().split("\t") for line in lines)}
