"""Input and output types of `MSAModel.score`."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from hf_msa.common.errors import InputError
from hf_msa.core.text_cache import SharedTextStates, TensorSnapshot

Stream = tuple[Tensor, Tensor]
"""A masked sequence of one modality: values of shape (batch, length, feature_dim) and a (batch, length) boolean mask.

The mask is True at valid positions, which need not be contiguous. It is all False for a clip without the modality.
"""


class Metadata(dict[str, Tensor]):
    """Holds the metadata columns of a batch, and explains a missing key."""

    def __missing__(self, name: str) -> Tensor:
        raise InputError(
            f"batch.metadata has no column {name!r} (available: {', '.join(self) or 'none'}); pass it in "
            "--metadata_columns, and read it only if batch.labels is not None, because predictions cannot use it"
        )


@dataclass
class Batch:
    """Holds the validated inputs that `MSAModel.score` receives.

    Attributes:
        input_ids: Token ids of shape (batch, tokens).
        token_mask: Shape (batch, tokens); True at all non-padding tokens, including those of context utterances.
        utterance_mask: Shape (batch, tokens); like `token_mask`, but False at the tokens of context utterances.
        frames: The `Stream` of each nonverbal modality of the model. Values are 0 at masked positions.
        labels: The labels, or None during inference.
        text_states: The hidden states of a frozen text encoder if the trainer cached them, otherwise None. Read them
            through `MSAModel.encode_text`.
        word_mask: Shape (batch, words); True at non-padding words. None unless the model is `word_level`.
        word_ids: Shape (batch, words); the 1-based index of each word in `MSAModel.own_words`, or 0 for other words.
            None unless the model is `word_level`.
        piece_words: Shape (batch, tokens); the word index of each token, or -1 for special, context and padding tokens.
            None unless the model is `word_level`.
        state: The tensors of `MSAModel.start_state`, indexed by training clip along axis 0. None outside training.
        clip_index: Shape (batch,); the index of each clip in the tensors of `state`. None outside training.
        text_snapshot: Identifies the `input_ids` and `token_mask` for which `text_states` is valid.
        shared_text_states: Lets late fusion run the text encoder once for its two calls of `score`.
        metadata: The columns of `--metadata_columns`, each of shape (batch,); empty if `labels` is None. Numbers are
            floats, with NaN for an empty cell. Other values are indices below `config.metadata_sizes[name]`, with
            -100 for a value that the train split lacks.
        complete: For a model with `reads_complete_inputs`, this batch before `--missing_protocol` removed any input.
            None if no protocol applies.
        missing_rates: With `complete`, the fraction of each modality that was sampled for removal, of shape (batch,).
    """

    input_ids: Tensor
    token_mask: Tensor
    utterance_mask: Tensor
    frames: dict[str, Stream]
    labels: Any = None
    text_states: Tensor | None = None
    word_mask: Any = None
    word_ids: Any = None
    piece_words: Any = None
    state: dict[str, Tensor] | None = None
    clip_index: Any = None
    text_snapshot: TensorSnapshot | None = None
    shared_text_states: SharedTextStates | None = None
    metadata: dict[str, Tensor] = field(default_factory=Metadata)
    complete: Any = None
    missing_rates: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class Scored:
    """Holds the result of `MSAModel.score` for a model with auxiliary losses or per-clip training state.

    Attributes:
        outputs: Shape (batch, task.width). Regression outputs use the range [-3, 3], which the task maps to
            `config.label_range`. For other tasks the outputs are logits.
        losses: Auxiliary losses by name, which are added to the task loss. Each is a weighted scalar batch mean.
        new_state: Updated values of `batch.state` for the clips in the batch. They are stored after the optimizer step.
    """

    outputs: Tensor
    losses: dict[str, Tensor] = field(default_factory=dict)
    new_state: dict[str, Tensor] = field(default_factory=dict)
