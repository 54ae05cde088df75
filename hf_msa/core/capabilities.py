"""Optional interfaces of models and layers, which callers detect with `isinstance` or `issubclass`."""

from typing import Any, ClassVar, Literal, NamedTuple, Self

from torch import Tensor, nn


class SupportsSubsets:
    """Marks a model that can score each subset of its modalities without retraining."""

    def subset_scores(self, rescale: bool = True, **inputs: Tensor) -> dict[str, Tensor]:
        """Computes the logits of every modality subset.

        Args:
            rescale: Whether to hold excluded modalities at their mean training state instead of tracing them out.
            **inputs: The output of the processor.

        Returns:
            The logits by subset name, such as "text+audio".
        """
        raise NotImplementedError


class SupportsKeyPhrases:
    """Marks a model that can report which phrases determined its prediction.

    Attributes:
        about_phrases: A description of the phrase selection method, for explanation reports.
    """

    about_phrases: ClassVar[str]

    def key_phrases(self, count: int, **inputs: Tensor) -> list[tuple[list[int], str, Tensor]]:
        """Finds the most influential phrases of one clip.

        Args:
            count: The maximum number of phrases.
            **inputs: The output of the processor for one clip.

        Returns:
            The word span, an annotation and the logits of each phrase.
        """
        raise NotImplementedError


class SupportsFrameAttention:
    """Marks a model whose text tokens attend to audio and vision frames."""

    def frame_attention(self, **inputs: Tensor) -> dict[str, Tensor]:
        """Computes the cross-modal attention weights.

        Args:
            **inputs: The output of the processor.

        Returns:
            Weights of shape (batch, tokens, frames) for each nonverbal modality.
        """
        raise NotImplementedError


class NeutralHead(NamedTuple):
    """Holds a linear classifier whose class 0 is neutral.

    Attributes:
        weight: Shape (classes, hidden_size).
        bias: Shape (classes,).
        input_name: "token" for the hidden state of the first token, or "pooled" for the input of the sequence
            classifier's output layer.
        threshold: The `neutral_threshold` for scores that are scaled by 1 - p(neutral).
    """

    weight: Tensor
    bias: Tensor
    input_name: Literal["token", "pooled"]
    threshold: float


class SupportsClassifierInitialization:
    """Marks a model that can be initialized from a pretrained sequence classifier."""

    @classmethod
    def from_classifier(
        cls, classifier: Any, polarities: Tensor, examples: dict[str, Tensor], neutral_index: int | None = None
    ) -> Self:
        """Builds a model that reproduces a text classifier.

        Args:
            classifier: A transformers sequence classification model.
            polarities: The sentiment weight of each class.
            examples: Tokenized texts on which the model is verified against `classifier`.
            neutral_index: The index of the neutral class of `classifier`, which becomes the model's neutral head.

        Returns:
            A model whose score is the sum of the logits of `classifier`, weighted by `polarities`, and scaled by
            1 - p(neutral) if `neutral_index` is not None.
        """
        raise NotImplementedError

    def set_neutral_head(self, head: NeutralHead | None) -> None:
        """Replaces the layer that scales the text score by 1 - p(neutral), and sets `config.neutral_threshold`.

        Args:
            head: The new head. None removes the head and the neutral label.
        """
        raise NotImplementedError


class SupportsAttentionWeights(nn.Module):
    """Marks a layer whose attention weights are recorded with `output_attentions=True`."""

    def attention_weights(self, *args: Any, **kwargs: Any) -> Tensor:
        """Computes the attention weights of a forward pass.

        Args:
            *args: The positional arguments of `forward`.
            **kwargs: Optional arguments of the implementation.

        Returns:
            The attention weights.
        """
        raise NotImplementedError
