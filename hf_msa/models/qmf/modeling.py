"""QMF: Li et al., "Quantum-inspired Multimodal Fusion for Video Sentiment Analysis", arXiv 2103.10572.

Equations, where h_m = D_m(x_m) is the reduced feature vector of modality m for word i:
    Preparation: |w_m> = (h_m / |h_m|) exp(i theta_m), and |w> = |w_1> (x) ... (x) |w_M>
    Word weight: Lambda_i = sum_m beta_m |h_m|
    Mixture: rho_c = sum_i lambda_i |w_i><w_i|, where lambda = softmax(Lambda) over the words of window c
    Measurement: p_kc = <v_k|rho_c|v_k> = sum_i lambda_i |<v_k|w_i>|^2
    Output: y = D_out(max_c p_kc)

The implementation uses the second form of p_kc: it measures each word once and builds no density matrices.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad
from transformers import initialization as init

from hf_msa.core import LSTM, Batch, MSAModel, masked_softmax, perceptron
from hf_msa.models.qmf.configuration import QMFConfig
from hf_msa.models.qmf.initialization import QMFInitialization
from hf_msa.models.qmf.interpretability import MeanStates, QMFInterpretation, WordStates

CITATION = """@article{li2021qmf,
  title={Quantum-inspired Multimodal Fusion for Video Sentiment Analysis},
  author={Li, Qiuchi and Gkoumas, Dimitris and Lioma, Christina and Melucci, Massimo},
  journal={Information Fusion},
  year={2021}
}"""


class TextReduction(nn.Module):
    """Computes D_t with an LSTM and two linear layers. The LSTM is omitted if `config.contextual` is set.

    Args:
        width: The dimension of the word vectors.
        config: The model config.
    """

    def __init__(self, width: int, config: QMFConfig) -> None:
        super().__init__()
        hidden_size = config.reduction_size
        self.dropout = nn.Dropout(config.dropout)
        self.lstm = nn.Identity() if config.contextual else LSTM(width, hidden_size)
        self.layers = perceptron(width if config.contextual else hidden_size, hidden_size, config.state_size)

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """Reduces the word vectors.

        Args:
            vectors, mask: (batch, words, width) and (batch, words). The mask is unused.

        Returns:
            (batch, words, state_size).
        """
        return self.layers(self.lstm(self.dropout(vectors)))


class FrameReduction(nn.Module):
    """Computes D_a or D_v with three linear layers, and adds the missing-modality embedding `resting`.

    Args:
        width: The feature dimension.
        config: The model config.
    """

    def __init__(self, width: int, config: QMFConfig) -> None:
        super().__init__()
        hidden_size = config.reduction_size
        self.layers = perceptron(width, hidden_size, hidden_size, config.state_size)
        self.resting = nn.Parameter(torch.empty(config.state_size))

    def reset_parameters(self) -> None:
        """Initializes `resting` with a large scale, so that feature noise does not dominate the initial state."""
        init.normal_(self.resting, std=2)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        """Reduces the word-aligned features.

        Args:
            features, mask: (batch, words, width) and (batch, words).

        Returns:
            (batch, words, state_size), equal to `resting` where `mask` is False.
        """
        return self.resting + self.layers(features) * mask[..., None]


class Phases(nn.Embedding):
    """Stores a trainable phase vector theta for each word."""

    def reset_parameters(self) -> None:
        """Sets all phases to 0."""
        init.zeros_(self.weight)

    def forward(self, word_ids: Tensor, amplitudes: Tensor) -> Tensor:  # type: ignore[override]
        """Computes amplitudes * exp(i theta).

        Args:
            word_ids, amplitudes: (batch, words) and (batch, words, state_size).

        Returns:
            (batch, words, state_size), complex.
        """
        theta = _promote_to_fp32(super().forward(word_ids))
        return torch.complex(amplitudes * theta.cos(), amplitudes * theta.sin())


class WordWeights(nn.Module):
    """Computes Lambda_i = sum_m beta_m |h_m|, with beta normalized over the modalities present for word i.

    Args:
        config: The model config.
    """

    def __init__(self, config: QMFConfig) -> None:
        super().__init__()
        self.beta_logits = nn.Parameter(torch.empty(len(config.modalities)))

    def reset_parameters(self) -> None:
        """Sets beta to the uniform distribution."""
        init.zeros_(self.beta_logits)

    def forward(self, norms: Tensor, present: Tensor) -> Tensor:
        """Computes the word weights.

        Args:
            norms, present: Both (batch, words, modalities).

        Returns:
            (batch, words).
        """
        return (masked_softmax(self.beta_logits.expand_as(norms), present) * norms).sum(-1)


class Measurement(nn.Module):
    """Computes |<v_k|w>|^2 for K unit eigenstates and the product state |w> = |w_1> (x) ... (x) |w_M>.

    Args:
        config: The model config.
    """

    def __init__(self, config: QMFConfig) -> None:
        super().__init__()
        self.modalities = config.modalities
        state_shape = [config.state_size] * len(config.modalities)
        # Store real and imaginary parts, because fused optimizers and dtype casts mishandle complex parameters.
        self.parts = nn.Parameter(torch.empty(config.num_eigenstates, *state_shape, 1 if config.real_valued else 2))

    def reset_parameters(self) -> None:
        """Samples the eigenstates. They are normalized, so `std` only sets their effective learning rate."""
        init.normal_(self.parts, std=0.2)

    @property
    def eigenstates(self) -> Tensor:
        """Unit vectors of shape (K, state_size, ...), with one axis per modality."""
        normalized = normalize(_promote_to_fp32(self.parts).flatten(1), dim=1).view_as(self.parts)
        return torch.view_as_complex(normalized) if normalized.shape[-1] == 2 else normalized[..., 0]

    def forward(self, kets: dict[str, Tensor], fixed_states: dict[str, Tensor]) -> Tensor:
        """Measures each word.

        A modality in neither argument is traced out of |v_k><v_k|, which sums the squared moduli over its axis.

        Args:
            kets: (batch, words, state_size) for each measured modality.
            fixed_states: (state_size, state_size), a factor F for each modality that is fixed at the state F F^H.

        Returns:
            (batch, words, K).
        """
        bras = self.eigenstates.conj()
        for modality, root in fixed_states.items():
            axis = 1 + self.modalities.index(modality)
            bras = (bras.movedim(axis, -1) @ root).movedim(-1, axis)
        axes = [1 + self.modalities.index(modality) for modality in kets]
        bras = bras.movedim(axes, list(range(-len(axes), 0)))
        # Contract the last two modalities in one matrix product, so that no intermediate has the joint dimension.
        # Use `reshape` instead of indexing, because it is one of the few complex operations that ONNX export supports.
        *remaining_kets, joint_ket = kets.values()
        batch_shape = joint_ket.shape[:-1]
        if remaining_kets:
            column = remaining_kets.pop().reshape(*batch_shape, -1, 1)
            joint_ket = (column * joint_ket.reshape(*batch_shape, 1, -1)).flatten(-2)
        amplitudes = joint_ket.flatten(0, -2) @ bras.reshape(-1, joint_ket.shape[-1]).T
        for ket in remaining_kets:
            size = ket.shape[-1]
            amplitudes = (amplitudes.reshape(*batch_shape, -1, size) * ket.reshape(*batch_shape, 1, size)).sum(-1)
        components = torch.view_as_real(amplitudes) if amplitudes.is_complex() else amplitudes
        return components.square().reshape(*batch_shape, len(bras), -1).sum(-1)


class Mixture(nn.Module):
    """Computes p_kc for every sliding window c, and pools over c. A clip shorter than the window size has one window.

    Args:
        config: The model config.
    """

    def __init__(self, config: QMFConfig) -> None:
        super().__init__()
        self.window_sizes = None if config.global_mixture else config.window_sizes
        self.average = config.average_pooling

    def spans(self, word_count: int) -> list[tuple[int, int]]:
        """Lists the windows in the order of `windows`.

        Args:
            word_count: The padded sequence length.

        Returns:
            The (start, end) word indices of each window. `end` is exclusive and can exceed `word_count`.
        """
        if not self.window_sizes or not word_count:
            return [(0, word_count)]
        return [(start, start + size) for size in self.window_sizes for start in range(word_count)]

    def windows(self, probabilities: Tensor, weights: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Computes the weighted mean of the word probabilities in each window.

        Args:
            probabilities: Word probabilities of shape (batch, words, K).
            weights: The word weights Lambda, of shape (batch, words).
            mask: The valid words, of shape (batch, words).

        Returns:
            Probabilities of shape (batch, windows, K), and the mask of valid windows, of shape (batch, windows, 1).
        """
        if not self.window_sizes:
            return masked_softmax(weights, mask)[:, None] @ probabilities, torch.ones_like(mask[:, :1, None])
        mixtures, window_masks = [], []
        for size in self.window_sizes:
            word_mask = _unfold_windows(mask, size)
            lambdas = masked_softmax(_unfold_windows(weights, size), word_mask)
            mixtures.append((_unfold_windows(probabilities, size) * lambdas[:, :, None]).sum(-1))
            is_first_window = torch.arange(mask.shape[1], device=mask.device) == 0
            window_masks.append(word_mask[..., -1] | is_first_window)
        window_mask = torch.cat(window_masks, 1)[..., None]
        return torch.cat(mixtures, 1) * window_mask, window_mask

    def forward(self, probabilities: Tensor, weights: Tensor, mask: Tensor) -> Tensor:
        """Applies max or average pooling over the windows.

        Args:
            probabilities, weights, mask: (batch, words, K), (batch, words) and (batch, words).

        Returns:
            (batch, K).
        """
        mixtures, window_mask = self.windows(probabilities, weights, mask)
        return mixtures.sum(1) / window_mask.sum(1) if self.average else mixtures.amax(1)


class QMFModel(QMFInterpretation, QMFInitialization, MSAModel):
    """Represents words as complex product states, and predicts from measurements of their windowed mixtures."""

    config: QMFConfig
    citation = CITATION
    word_level = True
    undecayed = ("phases.",)  # Phases are angles, so weight decay does not regularize them.
    _keys_to_ignore_on_load_missing: ClassVar = ["mean_states.roots"]  # Checkpoints can omit the mean states.

    def build(self, config: QMFConfig) -> None:
        """Creates the reduction networks, the phase embeddings, the measurement and mixture layers, and the head."""
        config.require_standard_modalities()
        self.encoders = nn.ModuleDict(
            {modality: FrameReduction(config.width(modality), config) for modality in self.nonverbal}
        )
        if "text" in config.modalities:
            self.encoders["text"] = TextReduction(config.width("text"), config)
        complex_modalities = [] if config.real_valued else config.modalities
        self.phases = nn.ModuleDict(
            {modality: Phases(config.num_words, config.state_size) for modality in complex_modalities}
        )
        self.word_weights = WordWeights(config)
        self.measurement = Measurement(config)
        self.mean_states = MeanStates(config)
        self.mixture = Mixture(config)
        self.head = perceptron(config.num_eigenstates, config.output_size, self.task.width)

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        """Saves the model without unfitted mean states, so that a checkpoint that omits them keeps its checksum."""
        if not self.mean_states.is_fitted and kwargs.get("state_dict") is None:
            kwargs["state_dict"] = {
                name: tensor for name, tensor in self.state_dict().items() if not name.startswith("mean_states.")
            }
        super().save_pretrained(*args, **kwargs)

    def words(self, batch: Batch) -> WordStates:
        """Prepares the state of each word.

        Args:
            batch: A word-aligned batch.

        Returns:
            The unit state vector and the norm of each word in each modality.
        """
        streams = self.streams(batch)
        reduced = {modality: _promote_to_fp32(self.encoders[modality](*stream)) for modality, stream in streams.items()}
        kets = {modality: normalize(vectors, dim=-1) for modality, vectors in reduced.items()}
        for modality, phases in self.phases.items():
            kets[modality] = phases(batch.word_ids, kets[modality])
        norms = torch.stack([vectors.norm(dim=-1) for vectors in reduced.values()], -1)
        present = torch.stack([mask for _, mask in streams.values()], -1)
        return WordStates(kets, norms, present, batch.word_mask)

    def measure(self, words: WordStates, modalities: Sequence[str], trace_out: bool = False) -> tuple[Tensor, Tensor]:
        """Measures each word in a subset of the modalities.

        Args:
            words: The output of `words`.
            modalities: The modalities to measure.
            trace_out: Whether the other modalities are traced out, rather than fixed at their mean state.

        Returns:
            Probabilities of shape (batch, words, K), and word weights of shape (batch, words).
        """
        present = [words.present[..., index] & (modality in modalities) for index, modality in enumerate(words.kets)]
        kets, fixed_states = {}, {}
        for modality, ket in words.kets.items():
            if modality in modalities:
                kets[modality] = ket
            elif not trace_out:
                fixed_states[modality] = self.mean_states(modality)
        return self.measurement(kets, fixed_states), self.word_weights(words.norms, torch.stack(present, -1))

    def decide(self, probabilities: Tensor) -> Tensor:
        """Applies the output network D_out.

        Args:
            probabilities: Pooled probabilities of shape (..., K).

        Returns:
            Outputs of shape (..., num_labels).
        """
        # The probabilities are near 1 / joint_dimension, which is too small to train on without rescaling.
        joint_dimension = self.config.state_size ** len(self.config.modalities)
        return self.head((probabilities * self.config.probability_scale * joint_dimension).to(self.dtype))

    def score(self, batch: Batch) -> Tensor:
        """Returns outputs of shape (batch, num_labels)."""
        words = self.words(batch)
        with torch.autocast(batch.input_ids.device.type, enabled=False):
            probabilities, weights = self.measure(words, self.config.modalities)
            return self.decide(self.mixture(probabilities, weights, words.mask))


def _promote_to_fp32(values: Tensor) -> Tensor:
    """Casts `values` to at least float32, because torch has no complex bfloat16 dtype."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _unfold_windows(values: Tensor, size: int) -> Tensor:
    """Returns the zero-padded window that starts at each word, along a new last axis."""
    padding = (0, 0) * (values.ndim - 2) + (0, size - 1)
    return pad(values, padding).unfold(1, size, 1)
