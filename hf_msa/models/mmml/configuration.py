"""MMML model configuration."""

from hf_msa.core import MSAConfig, setting


class MMMLConfig(MSAConfig):
    """Stores the hyperparameters of `MMMLModel`. Each `setting` field is also a training flag."""

    model_type = "mmml"

    dropout: float | int = setting(0.3, "dropout probability outside the pretrained encoders", 0, 0.99)
    hidden_size: int = setting(768, "hidden size of the fusion layers; inputs of another size are projected to it", 1)
    num_layers: int = setting(5, "number of fusion layers per modality", 1)
    num_heads: int = setting(12, "number of attention heads", 1)
    feed_forward_size: int = setting(3072, "hidden size of the feed-forward layers", 1)
    head_sizes: list[int] = setting([768, 512], "hidden sizes of the fused prediction head", 1)
    unimodal_weight: float | int = setting(1.0, "weight of the task loss of each unimodal prediction", 0)

    def validate_num_heads(self) -> None:
        """Validates `num_heads`.

        Raises:
            ValueError: If it does not divide `hidden_size`.
        """
        if self.hidden_size % self.num_heads:
            raise ValueError(f"num_heads ({self.num_heads}) must divide hidden_size ({self.hidden_size})")
