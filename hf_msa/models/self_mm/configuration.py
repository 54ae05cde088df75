"""Self-MM model configuration."""

from hf_msa.core import MSAConfig, setting


class SelfMMConfig(MSAConfig):
    """Stores the hyperparameters of `SelfMMModel`. Each `setting` field is also a training flag."""

    model_type = "self-mm"

    audio_size: int = setting(16, "hidden and output size of the audio LSTM", 1)
    vision_size: int = setting(32, "hidden and output size of the vision LSTM", 1)
    fusion_size: int = setting(128, "dimension of the fused representation", 1)
    feature_sizes: list[int] = setting([32, 16, 32], "unimodal feature dimensions for text, audio and vision", 1)
