"""QMF model configuration."""

from hf_msa.core import MSAConfig, setting


class QMFConfig(MSAConfig):
    """Stores the hyperparameters of `QMFModel`. Each `setting` field is also a training flag."""

    model_type = "qmf"

    state_size: int = setting(10, "dimension of the state vector of each modality", 1, 64)
    # A weighted mean never exceeds its maximum, so under max pooling a window size of 1 would make the other sizes
    # and the betas irrelevant.
    window_sizes: list[int] = setting([2, 3], "sliding window sizes in words", 1, 512)
    num_eigenstates: int = setting(30, "number K of measurement eigenstates", 1)
    reduction_size: int = setting(64, "hidden size of the dimensionality reduction networks", 1)
    output_size: int = setting(24, "hidden size of the output network", 1)
    probability_scale: float | int = setting(
        0.4, "input scale of the output network, as a multiple of the joint dimension", 1e-9
    )
    freeze_word_vectors: bool = setting(True, "freeze the word vectors; the paper trains them")
    contextual: bool = setting(
        False, "fine-tune the full text encoder instead of using static embeddings and an LSTM", fixed=True
    )
    # A global phase cancels in |w><w|, so the initialization of the paper ("lexicon") does not affect predictions.
    phase_init: str = setting(
        "relative",
        "initialize all (lexicon) or half (relative) of the text phases from the lexicon, or all phases randomly",
        choices=("lexicon", "relative", "random"),
        fixed=True,
    )
    phase_pretraining_epochs: int = setting(
        0, "number of unimodal pretraining epochs that initialize the audio and vision phases", 0, inherited=False
    )
    real_valued: bool = setting(False, "use real-valued states and eigenstates, without phases")
    global_mixture: bool = setting(False, "use one mixture of all words instead of sliding windows")
    average_pooling: bool = setting(False, "use average pooling over the windows instead of max pooling")

    def validate_phase_pretraining(self) -> None:
        """Validates `phase_pretraining_epochs`.

        Raises:
            ValueError: If it is nonzero for a real-valued model, which has no phases.
        """
        if self.real_valued and self.phase_pretraining_epochs:
            raise ValueError(
                f"phase_pretraining_epochs must be 0 when real_valued is true, got {self.phase_pretraining_epochs}"
            )

    @property
    def static_text(self) -> bool:
        return not self.contextual

    @property
    def frozen_text(self) -> bool:
        return self.freeze_text_encoder or (self.static_text and self.freeze_word_vectors)
