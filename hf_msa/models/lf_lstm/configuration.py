"""LF-LSTM model configuration."""

from hf_msa.core import MSAConfig, setting


class LFLSTMConfig(MSAConfig):
    """Stores the hyperparameters of `LFLSTMModel`. Each `setting` field is also a training flag."""

    model_type = "lf-lstm"

    freeze_text_encoder: bool = setting(True, "freeze the text encoder and cache its hidden states")
    hidden_sizes: list[int] = setting([128, 64, 48], "LSTM hidden sizes for text, audio and vision", 1)
    head_size: int = setting(32, "hidden size of the head", 1)
