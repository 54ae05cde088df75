"""LNLN model configuration."""

from hf_msa.core import setting
from hf_msa.core.hyper_modality import HyperModalityConfig


class LNLNConfig(HyperModalityConfig):
    """Stores the hyperparameters of `LNLNModel`. Each `setting` field is also a training flag."""

    model_type = "lnln"

    modality_dropout: float | int = setting(
        0.0, "probability of masking all audio of a training clip, and independently all vision", 0, 0.99
    )
    embedding_layers: int = setting(2, "number of transformer layers that summarize each modality", 1)
    auxiliary_layers: int = setting(2, "number of layers of the completeness, proxy and reconstruction transformers", 1)
    completeness_weight: float | int = setting(0.9, "weight of the completeness loss", 0)
    adversarial_weight: float | int = setting(0.8, "weight of the adversarial loss of the proxy", 0)
    reconstruction_weight: float | int = setting(0.1, "weight of the reconstruction loss", 0)
