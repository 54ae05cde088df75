"""An image model as a trainable vision encoder."""

import inspect

from torch import Tensor, nn
from transformers import AutoModel, PreTrainedConfig

from hf_msa.encoders.raw_input import RawInputEncoder


class FaceCropEncoder(RawInputEncoder):
    """Embeds each face crop with an image model. A frame is a flattened (size, size, 3) RGB image in [0, 255].

    Args:
        config: The config of an image model, with `crop_size`, and the `image_mean` and `image_std` of its processor.
        width: The feature dimension.
    """

    def __init__(self, config: PreTrainedConfig, width: int) -> None:
        super().__init__(AutoModel.from_config(config), 3 * config.crop_size**2, width)
        # These parameters do not affect the last hidden state, so they would receive no gradient.
        if isinstance(getattr(getattr(self.model, "pooler", None), "dense", None), nn.Linear):
            self.model.pooler = None
        if getattr(getattr(self.model, "embeddings", None), "mask_token", None) is not None:
            self.model.embeddings.mask_token = None
        self.forward_options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            self.forward_options["interpolate_pos_encoding"] = True

    def list_blocks(self) -> list[list[nn.Module]]:
        """Returns the backbone as one block, because image models have no common interface to their layers."""
        return [[self.model]]

    def freeze_blocks(self, is_frozen: bool, layer_count: int) -> None:
        """Also sets batch norms to eval mode, because batch statistics would include masked frames."""
        super().freeze_blocks(is_frozen, layer_count)
        for module in self.model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()

    def run_front_end(self, frames: Tensor, mask: Tensor) -> Tensor:
        """Returns the normalized pixels."""
        config = self.model.config
        pixels = frames.unflatten(-1, (-1, 3)) / 255
        return ((pixels - pixels.new_tensor(config.image_mean)) / pixels.new_tensor(config.image_std)).flatten(2)

    def run_block(self, index: int, states: Tensor, mask: Tensor) -> Tensor:
        """Returns the mean over the patches of each crop."""
        size = self.model.config.crop_size
        images = states.reshape(-1, size, size, 3).permute(0, 3, 1, 2)
        hidden_states = self.model(pixel_values=images, **self.forward_options).last_hidden_state
        # CNNs return (batch, channels, height, width), and transformers return (batch, patches, hidden_size).
        pooled = hidden_states.mean((2, 3)) if hidden_states.ndim == 4 else hidden_states.mean(1)
        return pooled.unflatten(0, mask.shape)
