"""MulT model configuration."""

from hf_msa.core import setting
from hf_msa.core.crossmodal import CrossmodalConfig


class MulTConfig(CrossmodalConfig):
    """Stores the hyperparameters of `MulTModel`. Each `setting` field is also a training flag."""

    model_type = "mult"

    freeze_text_encoder: bool = setting(True, "freeze the text encoder and cache its hidden states")
    kernel_sizes: list[int] = setting([5, 5, 5], "temporal convolution kernel sizes for text, audio and vision", 1)
