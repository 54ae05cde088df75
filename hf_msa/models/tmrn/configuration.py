"""TMRN model configuration."""

from hf_msa.core import MSAConfig, setting


class TMRNConfig(MSAConfig):
    """Stores the hyperparameters of `TMRNModel`. Each `setting` field is also a training flag."""

    model_type = "tmrn"

    hidden_size: int = setting(128, "hidden size d that all modalities are projected to", 1)
    num_layers: int = setting(3, "number N of TCCA and TGSA layer pairs", 1)
    num_heads: int = setting(1, "number of attention heads; the paper uses 1", 1)
    feed_forward_size: int = setting(256, "hidden size of the feed-forward layers", 1)
    lstm_size: int = setting(64, "hidden size per direction of the audio and vision BiLSTMs", 1)
    text_residual: bool = setting(True, "add a residual connection around equation 5; false matches the paper")
    centre: str | None = setting(
        None, "central modality, which provides the queries and gates; defaults to the first modality"
    )
    cross_attention: bool = setting(True, "enable cross-attention in TCCA; if false, it applies only self-attention")
    gated_attention: bool = setting(True, "enable the TGSA layers")

    def validate_num_heads(self) -> None:
        """Validates `num_heads`.

        Raises:
            ValueError: If it does not divide `hidden_size`.
        """
        if self.hidden_size % self.num_heads:
            raise ValueError(f"num_heads ({self.num_heads}) must divide hidden_size ({self.hidden_size})")
