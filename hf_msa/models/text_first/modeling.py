"""Text-first: a text classifier with an additive correction from audio and vision.

Equation: y = Linear(activation(Linear(t[0]))) + W [z_a; z_v], where t[0] is the state of the first token, and z_a and
z_v are the pooled audio and vision representations. A pretrained sequence classifier can initialize the text term.
A neutral head, if present, multiplies the text term by 1 - p(neutral).
"""

from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from hf_msa.common.errors import InputError
from hf_msa.core import Batch, FirstToken, MeanSummary, MSAModel
from hf_msa.core.capabilities import NeutralHead, SupportsClassifierInitialization
from hf_msa.models.text_first.configuration import ACTIVATIONS, TextFirstConfig

# A confident classifier has a logit margin of about 8. This maps it to a score of 2 rather than the maximum of 3,
# because high confidence does not imply extreme sentiment.
POINTS_PER_LOGIT = 0.25
# The neutral threshold for a classifier with a neutral class. This is approximately the score where neutral ties with
# positive: the probabilities (0.05, 0.475, 0.475) give 0.25 * log(0.475 / 0.05) * (1 - 0.475).
NEUTRAL_CLASS_THRESHOLD = 0.3


class TextSummary(nn.Module):
    """Applies a dense layer to the first token, like the pooler of a sequence classifier.

    Args:
        config: The model config.
    """

    def __init__(self, config: TextFirstConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.width("text"), config.width("text"))
        self.activation = ACT2FN[config.activation]
        self.summary = FirstToken()
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Pools the token states.

        Args:
            states, mask: (batch, tokens, hidden_size) and (batch, tokens).

        Returns:
            (batch, hidden_size).
        """
        return self.dropout(self.activation(self.dense(self.summary(states, mask))))


class TextFirstModel(SupportsClassifierInitialization, MSAModel):
    """Adds a linear function of the pooled audio and vision features to the output of a text classifier."""

    config: TextFirstConfig
    encoders: Any

    def build(self, config: TextFirstConfig) -> None:
        """Creates the encoders, the text head, the nonverbal head and the neutral head."""
        pooled_size = config.summary_size
        num_labels = self.task.width
        self.encoders = nn.ModuleDict(
            {modality: MeanSummary(config.width(modality), pooled_size, config.dropout) for modality in self.nonverbal}
        )
        if "text" in config.modalities:
            self.encoders["text"] = TextSummary(config)
            # `text_head` is separate from `head`, so that it is not reinitialized when training adds a modality.
            self.text_head = nn.Linear(config.width("text"), num_labels)
        self.head: nn.Module
        if self.nonverbal:
            self.head = nn.Linear(pooled_size * len(self.nonverbal), num_labels, bias=False)
        else:
            self.head = nn.Identity()
        self.neutral_head: nn.Linear | None = None
        if config.neutral_head_size and self.task.scale and "text" in config.modalities:
            self.neutral_head = nn.Linear(config.width("text"), config.neutral_head_size)

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels)."""
        streams = self.streams(batch)
        pooled = {modality: self.encoders[modality](*stream) for modality, stream in streams.items()}
        text_outputs: Any = 0
        if "text" in pooled:
            features = pooled.pop("text")
            text_outputs = self.text_head(features)
            if self.neutral_head is not None:
                if self.config.neutral_head_input == "token":
                    features = self.encoders["text"].summary(*streams["text"])
                text_outputs = text_outputs * (1 - self.neutral_head(features).softmax(-1)[:, :1])
        if not pooled:
            return self.head(text_outputs)
        return text_outputs + self.head(torch.cat(list(pooled.values()), -1))

    def set_neutral_head(self, head: NeutralHead | None) -> None:
        """Replaces the neutral head, and discards the calibration of the previous scores.

        Args:
            head: The new head. None removes the head and the neutral label.
        """
        config = self.config
        self.neutral_head = None
        if head is not None:
            self.neutral_head = nn.Linear(config.width("text"), len(head.bias), device=self.device, dtype=self.dtype)
            self.neutral_head.load_state_dict({"weight": head.weight, "bias": head.bias})
        config.neutral_head_size = len(head.bias) if head else 0
        config.neutral_head_input = head.input_name if head else "token"
        config.neutral_threshold = head.threshold if head else 0.0
        config.calibration = None
        config.format_version = config.select_format_version()

    @classmethod
    @torch.no_grad()
    def from_classifier(
        cls, classifier: Any, polarities: Tensor, examples: dict[str, Tensor], neutral_index: int | None = None
    ) -> Self:
        """Converts a sequence classifier to a text-only regression model.

        Args:
            classifier: A transformers sequence classification model.
            polarities: The polarity of each class, of shape (classes,).
            examples: Tokenized inputs on which the conversion is verified.
            neutral_index: The index of the neutral class of `classifier`, which becomes the model's neutral head.

        Returns:
            A model whose score is `POINTS_PER_LOGIT` times the polarity-weighted sum of the classifier logits, times
            1 - p(neutral) if `neutral_index` is not None.

        Raises:
            InputError: If the classification head has an unsupported architecture.
        """
        logits = classifier.eval()(**examples).logits
        expected = logits @ polarities * POINTS_PER_LOGIT
        if neutral_index is not None:
            expected *= 1 - logits.softmax(-1)[:, neutral_index]
        encoder = deepcopy(classifier.base_model)
        head_modules = [module for module in classifier.children() if module is not classifier.base_model]
        if getattr(encoder, "pooler", None) is not None:
            head_modules.insert(0, encoder.pooler)
            encoder.pooler = None
        layers = [layer for module in head_modules for layer in module.modules() if isinstance(layer, nn.Linear)]

        if len(layers) == 2 and layers[0].weight.shape[0] == layers[0].weight.shape[1]:
            dense, output = layers
            text_head_state = {
                name: (POINTS_PER_LOGIT * polarities @ values)[None] for name, values in output.state_dict().items()
            }
            # The classifier config does not always specify the activation, so select the one that matches `expected`.
            for activation in ACTIVATIONS:
                settings = {"text_config": deepcopy(encoder.config), "modalities": ["text"], "activation": activation}
                model = cls(TextFirstConfig(**settings), encoder).eval()
                model.encoders["text"].dense.load_state_dict(dense.state_dict())
                model.text_head.load_state_dict(text_head_state)
                if neutral_index is not None:
                    weight, bias = output.weight.roll(-neutral_index, 0), output.bias.roll(-neutral_index, 0)
                    model.set_neutral_head(NeutralHead(weight, bias, "pooled", NEUTRAL_CLASS_THRESHOLD))
                if torch.allclose(model(**examples).logits[:, 0], expected, atol=1e-4):
                    return model
        raise InputError(
            f"unsupported classification head in {type(classifier).__name__}: expected a dense layer over the first "
            "token followed by a linear layer, as in BERT"
        )
