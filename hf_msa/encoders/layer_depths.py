"""Assigns the parameters of a pretrained encoder to layers, for layer-wise learning rates and for freezing."""

import re

from torch import nn

from hf_msa.encoders.raw_input import RawInputEncoder

_LAYER_INDEX_PATTERN = re.compile(r"\.(\d+)\.")


def get_layer_depths(encoder: nn.Module) -> dict[str, int]:
    """Determines the depth of each parameter of an encoder.

    Args:
        encoder: A pretrained encoder of any modality.

    Returns:
        The depth by parameter name: 0 for the input embedding, and i + 1 for layer i. A parameter that follows the
        layers, such as that of a final norm, has the depth of the last layer.
    """
    blocks = encoder.list_blocks() if isinstance(encoder, RawInputEncoder) else []
    if len(blocks) > 1:
        depth_by_parameter = {
            parameter: depth
            for depth, block in enumerate(blocks)
            for module in block
            for parameter in module.parameters()
        }
        return {name: depth_by_parameter.get(parameter, 0) for name, parameter in encoder.named_parameters()}

    depths = {}
    depth = 0
    for name, _ in encoder.named_parameters():
        if match := _LAYER_INDEX_PATTERN.search(f".{name}"):
            depth = int(match[1]) + 1
        depths[name] = depth
    return depths


def count_layers(encoder: nn.Module) -> int:
    """Counts the layers of an encoder.

    Args:
        encoder: A pretrained encoder of any modality.

    Returns:
        The number of layers above the input embedding.
    """
    return max(get_layer_depths(encoder).values(), default=0)


def freeze_layers(encoder: nn.Module, is_frozen: bool, layer_count: int) -> None:
    """Disables the gradients of an encoder or of its lower layers. Call it after every change of the training mode.

    Args:
        encoder: A pretrained encoder of any modality.
        is_frozen: Whether to freeze the entire encoder, and to keep it in eval mode.
        layer_count: If positive, the input embedding and this number of layers are frozen.
    """
    if is_frozen:
        encoder.eval().requires_grad_(False)
    elif layer_count:
        depths = get_layer_depths(encoder)
        for name, parameter in encoder.named_parameters():
            if depths[name] <= layer_count:
                parameter.requires_grad_(False)
    if isinstance(encoder, RawInputEncoder):
        encoder.freeze_blocks(is_frozen, layer_count)
