"""Forward hooks that implement `output_attentions` and `output_hidden_states` outside the model code."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from hf_msa.common.hooks import bind_to_current_thread
from hf_msa.core.capabilities import SupportsAttentionWeights


@contextmanager
def record_attentions(model: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Records the attention weights of every `SupportsAttentionWeights` layer inside the context.

    Args:
        model: The model to run.

    Yields:
        A dict that a forward pass in the current thread fills with the weights, by module name.
    """
    attentions: dict[str, Tensor] = {}

    def record_weights(name: str, layer: Any, inputs: tuple[Tensor, ...]) -> None:
        attentions[name] = layer.attention_weights(*inputs)

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if isinstance(layer, SupportsAttentionWeights):
                hook = bind_to_current_thread(partial(record_weights, name))
                hooks.enter_context(layer.register_forward_pre_hook(hook))
        yield attentions


@contextmanager
def record_hidden_states(model: Any) -> Iterator[list[Tensor]]:
    """Records the output of each module in `model.encoders` and the input of `model.head` inside the context.

    Args:
        model: An `MSAModel`.

    Yields:
        A list that a forward pass in the current thread fills: the encoder outputs in modality order, then the head
        input. The entry of a module that is not called remains None.
    """
    encoders = getattr(model, "encoders", {})
    layers = [encoders[modality] for modality in model.config.modalities if modality in encoders]
    head = getattr(model, "head", None)
    states: list[Any] = [None] * len(layers)

    def record_encoder_output(index: int, layer: nn.Module, inputs: tuple, output: Any) -> None:
        states[index] = output

    def record_head_input(layer: nn.Module, inputs: tuple) -> None:
        states[-1] = inputs[0]

    with ExitStack() as hooks:
        for index, layer in enumerate(layers):
            hook = bind_to_current_thread(partial(record_encoder_output, index))
            hooks.enter_context(layer.register_forward_hook(hook))
        if head is not None:
            states.append(None)
            hooks.enter_context(head.register_forward_pre_hook(bind_to_current_thread(record_head_input)))
        yield states
