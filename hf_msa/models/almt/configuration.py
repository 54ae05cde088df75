"""ALMT model configuration."""

from hf_msa.core.hyper_modality import HyperModalityConfig


class ALMTConfig(HyperModalityConfig):
    """Stores the hyperparameters of `ALMTModel`."""

    model_type = "almt"
