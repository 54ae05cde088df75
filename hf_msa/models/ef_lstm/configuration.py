"""EF-LSTM model configuration."""

from hf_msa.core import MSAConfig, setting


class EFLSTMConfig(MSAConfig):
    """Stores the hyperparameters of `EFLSTMModel`. Each `setting` field is also a training flag."""

    model_type = "ef-lstm"

    freeze_text_encoder: bool = setting(True, "freeze the text encoder and cache its hidden states")
    hidden_size: int = setting(128, "hidden size of the LSTM and the head", 1)
    num_layers: int = setting(2, "number of LSTM layers", 1)
