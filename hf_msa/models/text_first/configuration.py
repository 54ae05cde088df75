"""Text-first model configuration."""

from hf_msa.core import MSAConfig, setting

ACTIVATIONS = ("tanh", "relu", "gelu")


class TextFirstConfig(MSAConfig):
    """Stores the hyperparameters of `TextFirstModel`. Each `setting` field is also a training flag.

    Attributes:
        neutral_head_size: The number of classes of the neutral head, or 0 for a model without one.
        neutral_head_input: The `NeutralHead.input_name`: "token" or "pooled".
    """

    model_type = "text-first"

    neutral_head_size: int = 0
    neutral_head_input: str = "token"

    activation: str = setting("tanh", "activation function of the text pooler", choices=ACTIVATIONS, fixed=True)
    summary_size: int = setting(64, "dimension of the pooled audio and vision representations", 1)

    def select_format_version(self) -> int:
        """Returns 3 for a model with a neutral head, which a release without version 3 would omit from the score."""
        return 3 if self.neutral_head_size else super().select_format_version()

    def validate_neutral_head(self) -> None:
        """Validates the neutral head fields. The `strict` decorator calls it after initialization.

        Raises:
            ValueError: `neutral_head_size` or `neutral_head_input` is invalid.
        """
        if self.neutral_head_size < 0 or self.neutral_head_size == 1:
            raise ValueError(f"neutral_head_size must be 0 or at least 2, got {self.neutral_head_size}")
        if self.neutral_head_input not in ("token", "pooled"):
            raise ValueError(f"neutral_head_input must be token or pooled, got {self.neutral_head_input!r}")
