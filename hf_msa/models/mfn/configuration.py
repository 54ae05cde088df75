"""MFN model configuration."""

from hf_msa.core import MSAConfig, setting


class MFNConfig(MSAConfig):
    """Stores the hyperparameters of `MFNModel`. Each `setting` field is also a training flag."""

    model_type = "mfn"

    freeze_text_encoder: bool = setting(True, "freeze the text encoder and cache its hidden states")
    hidden_sizes: list[int] = setting([256, 32, 256], "LSTM hidden sizes for text, audio and vision", 1)
    memory_size: int = setting(400, "dimension of the gated memory", 1)
    network_sizes: list[int] = setting(
        [32, 64, 256, 32, 128], "hidden sizes of the attention, proposal, forget gate, input gate and head networks", 1
    )

    def validate_network_sizes(self) -> None:
        """Validates `network_sizes`.

        Raises:
            ValueError: If its length is not 5.
        """
        if len(self.network_sizes) != 5:
            raise ValueError(f"network_sizes must have length 5, got {self.network_sizes}")
