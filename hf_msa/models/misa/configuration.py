"""MISA model configuration."""

from hf_msa.core import MSAConfig, setting


class MISAConfig(MSAConfig):
    """Stores the hyperparameters of `MISAModel`. Each `setting` field is also a training flag."""

    model_type = "misa"

    hidden_size: int = setting(128, "dimension of the shared and private subspaces", 2)
    num_heads: int = setting(2, "number of attention heads in the fusion layer", 1)
    feed_forward_size: int = setting(2048, "feed-forward hidden size of the fusion layer", 1)
    most_lstm_size: int = setting(128, "maximum LSTM hidden size; below it, the feature dimension is used", 1)
    difference_weight: float | int = setting(0.1, "weight alpha of the subspace orthogonality loss", 0)
    similarity_weight: float | int = setting(0.3, "weight beta of the central moment discrepancy loss", 0)
    regression_loss: str = setting("mse", "regression loss function: l1 or mse", choices=("l1", "mse"))

    def validate_num_heads(self) -> None:
        """Validates `num_heads`.

        Raises:
            ValueError: If it does not divide `hidden_size`.
        """
        if self.hidden_size % self.num_heads:
            raise ValueError(f"num_heads ({self.num_heads}) must divide hidden_size ({self.hidden_size})")
