"""Initializes a model from a checkpoint that can have different features or labels."""

from functools import partial

from hf_msa.common.errors import InputError
from hf_msa.core.capabilities import SupportsClassifierInitialization
from hf_msa.core.model import MSAModel
from hf_msa.core.processor import MSAProcessor

# These config fields define the meaning of the head's inputs and outputs, even if its shape stays the same.
_HEAD_CONFIG_FIELDS = ("modalities", "problem_type", "id2label")


def transfer_weights(
    initial_model: MSAModel, initial_processor: MSAProcessor, model: MSAModel, processor: MSAProcessor
) -> list[str]:
    """Copies the weights of every compatible layer. A layer is copied either completely or not at all.

    The neutral head and the neutral threshold are not transferred, because they are valid only for the initial weights.

    Args:
        initial_model: The checkpoint's model.
        initial_processor: The checkpoint's processor.
        model: The new model, which is modified in place.
        processor: The new model's processor.

    Returns:
        The sorted names of the layers that keep their random initialization.

    Raises:
        InputError: If `model` uses text and `initial_model` does not.
    """
    if "text" in model.config.modalities and "text" not in initial_model.config.modalities:
        raise InputError("the --init_from checkpoint was trained without text; exclude text from --modalities")
    model.config.neutral_threshold = 0.0
    if isinstance(model, SupportsClassifierInitialization):
        model.set_neutral_head(None)
    source_state = initial_model.state_dict()
    target_state = model.state_dict()
    get_layer_name = partial(_get_layer_name, model.config.modalities, ("head", *model.pretrained_encoders))
    reinitialized_layers = {
        get_layer_name(name)
        for name, tensor in target_state.items()
        if name not in source_state or source_state[name].shape != tensor.shape
    }
    for modality in processor.features.keys() & initial_processor.features.keys():
        if not initial_processor.get_feature_spec(modality).is_compatible_with(processor.get_feature_spec(modality)):
            reinitialized_layers.add(f"encoders.{modality}")
    if any(getattr(initial_model.config, name) != getattr(model.config, name) for name in _HEAD_CONFIG_FIELDS):
        reinitialized_layers.add("head")
    compatible_state = {
        name: source_state[name] for name in target_state if get_layer_name(name) not in reinitialized_layers
    }
    model.load_state_dict(compatible_state, strict=False)
    # Omit layers that have only buffers, because every run refits those statistics.
    return sorted(reinitialized_layers & {get_layer_name(name) for name, _ in model.named_parameters()})


def _get_layer_name(modalities: list[str], indivisible_layers: tuple[str, ...], parameter_name: str) -> str:
    """Returns the prefix up to a modality name or one of `indivisible_layers`, or else the parent module's name."""
    components = parameter_name.split(".")
    for depth, component in enumerate(components, start=1):
        if component in modalities:
            return ".".join(components[:depth])
    if components[0] in indivisible_layers:
        return components[0]
    return ".".join(components[:-1]) or parameter_name
