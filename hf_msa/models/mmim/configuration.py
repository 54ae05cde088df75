"""MMIM model configuration."""

from hf_msa.core import MSAConfig, setting


class MMIMConfig(MSAConfig):
    """Stores the hyperparameters of `MMIMModel`. Each `setting` field is also a training flag."""

    model_type = "mmim"

    lstm_size: int = setting(16, "BiLSTM hidden size per direction, and dimension of the pooled output", 4)
    fusion_size: int = setting(128, "dimension of the fused representation", 1)
    contrastive_weight: float | int = setting(
        0.1, "weight of the contrastive loss between fused and unimodal representations", 0
    )
    information_weight: float | int = setting(
        0.1, "weight of the mutual information bound between text and the other modalities", 0
    )
