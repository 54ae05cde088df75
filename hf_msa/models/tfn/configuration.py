"""TFN model configuration."""

from hf_msa.core import MSAConfig, setting


class TFNConfig(MSAConfig):
    """Stores the hyperparameters of `TFNModel`. Each `setting` field is also a training flag."""

    model_type = "tfn"

    freeze_text_encoder: bool = setting(True, "freeze the text encoder and cache its hidden states")
    hidden_sizes: list[int] = setting([128, 32, 128], "encoder hidden sizes for text, audio and vision", 1)
    text_size: int = setting(32, "dimension of the pooled text representation", 1)
    head_size: int = setting(64, "hidden size of the head", 1)
    fusion_dropout: float | int = setting(0.5, "dropout probability of the outer product", 0, 0.99)
