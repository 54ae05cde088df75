"""LMF model configuration."""

from hf_msa.core import MSAConfig, setting


class LMFConfig(MSAConfig):
    """Stores the hyperparameters of `LMFModel`. Each `setting` field is also a training flag."""

    model_type = "lmf"

    freeze_text_encoder: bool = setting(True, "freeze the text encoder and cache its hidden states")
    hidden_sizes: list[int] = setting([128, 16, 128], "encoder hidden sizes for text, audio and vision", 1)
    text_size: int = setting(64, "dimension of the pooled text representation", 1)
    rank: int = setting(3, "rank R of the fusion weight factorization", 1)
