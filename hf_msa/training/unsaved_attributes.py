"""Finds the attributes of a model that a checkpoint does not restore, for error messages."""

from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn
from transformers import PreTrainedConfig

MAX_NESTING_DEPTH = 4  # levels of containers and objects to search in each module attribute
_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))
# Set by from_pretrained, so they differ after every reload.
_LOADING_ATTRIBUTES = frozenset(("name_or_path", "_is_hf_initialized", "_use_kernels", "checkpoint_source"))


def find_unsaved_attributes(model: nn.Module, reloaded: nn.Module | None = None) -> list[str]:
    """Lists the attributes that are neither parameters nor buffers, and whose values reloading loses.

    Args:
        model: The model that was saved.
        reloaded: The model loaded from its checkpoint. If None, only unregistered tensors and modules are listed.

    Returns:
        Attribute paths, such as `encoders.audio.scale`.
    """
    expected = _collect_values(model)
    actual = _collect_values(reloaded or model)
    names = (
        name
        for (name, key), value in expected.items()
        if isinstance(value, Tensor | nn.Module) or not _is_equal(value, actual.get((name, key)))
    )
    return list(dict.fromkeys(names))


def _is_equal(expected: Any, actual: Any) -> bool:
    return type(expected) is type(actual) and np.array_equal(expected, actual)


def _collect_values(model: nn.Module) -> dict[tuple[str, tuple], Any]:
    """Maps (attribute path, keys inside that attribute) to each value that is not in the state dict."""
    registered_ids = {id(value) for value in (*model.modules(), *model.parameters(), *model.buffers())}
    encoders = getattr(model, "pretrained_encoders", {})
    return {
        (f"{prefix}.{name}".lstrip("."), keys): value
        for prefix, module in model.named_modules()
        if prefix.partition(".")[0] not in encoders
        for name, attribute in vars(module).items()
        if name not in _TORCH_ATTRIBUTES | _LOADING_ATTRIBUTES
        for keys, value in _iterate_leaves(attribute, ())
        if id(value) not in registered_ids
    }


def _iterate_leaves(value: Any, keys: tuple) -> Iterator[tuple[tuple, Any]]:
    if isinstance(value, Tensor | nn.Module | np.ndarray | np.generic | int | float | str):
        yield keys, value
    elif len(keys) < MAX_NESTING_DEPTH and not isinstance(value, type | ModuleType | PreTrainedConfig):
        children = value if isinstance(value, Mapping | list | tuple) else getattr(value, "__dict__", {})
        items = children.items() if isinstance(children, Mapping) else enumerate(children)
        for key, child in items:
            yield from _iterate_leaves(child, (*keys, key))
