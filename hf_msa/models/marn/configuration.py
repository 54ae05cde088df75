"""MARN model configuration."""

from hf_msa.core import MSAConfig, setting


class MARNConfig(MSAConfig):
    """Stores the hyperparameters of `MARNModel`. Each `setting` field is also a training flag."""

    model_type = "marn"

    freeze_text_encoder: bool = setting(True, "freeze the text encoder and cache its hidden states")
    hidden_sizes: list[int] = setting([128, 64, 48], "LSTM hidden sizes for text, audio and vision", 1)
    num_attentions: int = setting(3, "number K of attention distributions over the hidden states", 1)
    head_size: int = setting(64, "hidden size of the head and of each attention network", 1)
