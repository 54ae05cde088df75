"""DLF model configuration."""

from hf_msa.core import setting
from hf_msa.core.crossmodal import CrossmodalConfig


class DLFConfig(CrossmodalConfig):
    """Stores the hyperparameters of `DLFModel`. Each `setting` field is also a training flag."""

    model_type = "dlf"

    num_layers: int = setting(2, "number of layers in each transformer; those after cross-attention have one more", 1)
    kernel_size: int = setting(5, "temporal convolution kernel size", 1)
    text_dropout: float | int = setting(0.5, "dropout probability of the text states and of the heads", 0, 0.99)
    attention_dropout: float | int = setting(
        0.3, "dropout probability of the attention weights, except over audio and vision", 0, 0.99
    )
    reconstruction_weight: float | int = setting(0.1, "weight of the reconstruction and cycle losses", 0)
    similarity_weight: float | int = setting(0.01, "weight of the orthogonality and triplet losses", 0)
