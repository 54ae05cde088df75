"""MAG-BERT model configuration."""

from hf_msa.core import MSAConfig, setting


class MAGBertConfig(MSAConfig):
    """Stores the hyperparameters of `MAGBertModel`. Each `setting` field is also a training flag."""

    model_type = "mag-bert"

    shift_limit: float | int = setting(1.0, "maximum ratio beta of the shift norm to the embedding norm", 0)
    gate_dropout: float | int = setting(0.3, "dropout probability of the shifted embeddings", 0, 0.99)
