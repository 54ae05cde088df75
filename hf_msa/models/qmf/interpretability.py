"""Post-hoc interpretation of a trained QMF model, without retraining (section 6.5 of the paper)."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import initialization as init

from hf_msa.common.errors import InputError
from hf_msa.core import masked_softmax
from hf_msa.core.capabilities import SupportsKeyPhrases, SupportsSubsets
from hf_msa.models.qmf.configuration import QMFConfig


class WordStates(NamedTuple):
    """Stores the quantum state of each word in each modality.

    Attributes:
        kets: Unit vectors of shape (batch, words, state_size), by modality.
        norms: The norms before normalization, of shape (batch, words, modalities).
        present: Whether each word has each modality, of shape (batch, words, modalities).
        mask: The valid words, of shape (batch, words).
    """

    kets: dict[str, Tensor]
    norms: Tensor
    present: Tensor
    mask: Any


class MeanStates(nn.Module):
    """Stores the mean density matrix of each modality over the training words, initially the maximally mixed state.

    Args:
        config: The model config.
    """

    def __init__(self, config: QMFConfig) -> None:
        super().__init__()
        self.modalities = config.modalities
        self.real_valued = config.real_valued
        self.roots = nn.Buffer(torch.empty(len(config.modalities), config.state_size, config.state_size, 2))

    def reset_parameters(self) -> None:
        """Sets every modality to the maximally mixed state."""
        init.copy_(self.roots, self._build_maximally_mixed_roots())

    @property
    def is_fitted(self) -> bool:
        return not torch.allclose(self.roots, self._build_maximally_mixed_roots().to(self.roots))

    def _build_maximally_mixed_roots(self) -> Tensor:
        state_size = self.roots.shape[1]
        return pad(torch.eye(state_size)[..., None], (0, 1)).expand_as(self.roots) / state_size**0.5

    def fit(self, modality: str, density: Tensor) -> None:
        """Stores a factor F of a density matrix F F^H.

        Args:
            modality: The modality name.
            density: A density matrix of shape (state_size, state_size).
        """
        eigenvalues, eigenvectors = torch.linalg.eigh(density.cpu())
        root = (eigenvectors * eigenvalues.clamp(min=0).sqrt()).cfloat()
        self.roots[self.modalities.index(modality)] = torch.view_as_real(root)

    def forward(self, modality: str) -> Tensor:
        """Returns the factor F of the density matrix F F^H.

        Args:
            modality: The modality name.

        Returns:
            (state_size, state_size), complex unless `real_valued` is set.
        """
        root = self.roots[self.modalities.index(modality)]
        root = root.to(torch.promote_types(root.dtype, torch.float32))
        return root[..., 0] if self.real_valued else torch.view_as_complex(root)


class QMFInterpretation(SupportsSubsets, SupportsKeyPhrases):
    """Implements the interpretation methods of `QMFModel`, as a mixin."""

    about_phrases = (
        "The windows with the maximum probability for the most eigenstates, each scored from its density matrix."
    )

    def subset_scores(self: Any, rescale: bool = True, **inputs: Tensor) -> dict[str, Tensor]:
        """Scores every nonempty subset of the modalities.

        Args:
            rescale: If True, the excluded modalities are fixed at their mean training state. If False, they are traced
                out as in the paper, which gives probabilities far above the training range of the output network.
            **inputs: The processor output.

        Returns:
            Scores of shape (batch,), or logits of shape (batch, num_labels) if the task has several outputs, keyed by
            names such as "text+audio".
        """
        words = self._encode_inputs(inputs)
        modalities = self.config.modalities
        scores = {}
        for subset_size in range(1, len(modalities) + 1):
            for subset in combinations(modalities, subset_size):
                probabilities = self.mixture(*self.measure(words, subset, trace_out=not rescale), words.mask)
                scores["+".join(subset)] = self.task.logits(self.decide(probabilities)).squeeze(-1)
        return scores

    @torch.no_grad()
    def fit_statistics(self: Any, batches: Iterable[Mapping[str, Tensor]]) -> None:
        """Estimates the mean states that `subset_scores` and `phrase_scores` use.

        Args:
            batches: Processor outputs of training clips.
        """
        if len(self.config.modalities) == 1:
            return
        outer_product_sums: dict[str, Any] = dict.fromkeys(self.config.modalities, 0)
        for inputs in batches:
            words = self._encode_inputs(inputs)
            for modality, kets in words.kets.items():
                valid_kets = kets[words.mask]
                outer_product_sums[modality] = outer_product_sums[modality] + valid_kets.T @ valid_kets.conj()
        for modality, total in outer_product_sums.items():
            self.mean_states.fit(modality, total / total.diagonal().sum())

    def phrase_scores(
        self: Any, spans: Sequence[tuple[int, int]], modalities: Sequence[str] | None = None, **inputs: Tensor
    ) -> Tensor:
        """Scores word spans, each from the mixture of its words only.

        Args:
            spans: (start, end) word indices, with `end` exclusive.
            modalities: The modalities to measure. None selects all modalities of the model.
            **inputs: The processor output.

        Returns:
            Scores of shape (batch, spans), or logits of shape (batch, spans, num_labels) if the task has several
            outputs. NaN for a span that starts after the last word of a clip.

        Raises:
            InputError: If `spans` or `modalities` is invalid.
        """
        words = self._encode_inputs(inputs)
        subset = list(dict.fromkeys(modalities or self.config.modalities))
        if set(subset) - set(self.config.modalities):
            raise InputError(f"modalities must be a subset of {self.config.modalities}, got {subset}")
        if not spans or any(not 0 <= start < end for start, end in spans):
            raise InputError(f"spans must be a nonempty list of (start, end) with 0 <= start < end, got {spans}")
        probabilities, weights = self.measure(words, subset)
        starts, ends = torch.tensor(spans, device=weights.device).T[..., None]
        positions = torch.arange(weights.shape[1], device=weights.device)
        span_mask = (starts <= positions) & (positions < ends) & words.mask[:, None]
        lambdas = masked_softmax(weights[:, None].expand_as(span_mask), span_mask)
        logits = self.task.logits(self.decide(lambdas @ probabilities))
        return logits.where(span_mask.any(-1, keepdim=True), torch.nan).squeeze(-1)

    def word_importances(self: Any, **inputs: Tensor) -> Tensor:
        """Computes the word weights Lambda.

        Args:
            **inputs: The processor output.

        Returns:
            Weights of shape (batch, words), with 0 for padding.
        """
        words = self._encode_inputs(inputs)
        return self.word_weights(words.norms, words.present) * words.mask

    def betas(self: Any) -> dict[str, float]:
        """Computes the modality coefficients beta of the word weights.

        Returns:
            The coefficients by modality. They sum to 1.
        """
        return dict(zip(self.config.modalities, self.word_weights.beta_logits.softmax(0).tolist(), strict=True))

    def winning_windows(self: Any, **inputs: Tensor) -> Tensor:
        """Finds the window with the maximum probability for each of the K eigenstates.

        Args:
            **inputs: The processor output.

        Returns:
            (start, end) word indices of shape (batch, K, 2), with `end` exclusive.
        """
        words = self._encode_inputs(inputs)
        probabilities, _ = self.mixture.windows(*self.measure(words, self.config.modalities), words.mask)
        spans = torch.tensor(self.mixture.spans(words.mask.shape[1]), device=probabilities.device)
        word_counts = words.mask.sum(1)[:, None, None]
        return spans[probabilities.argmax(1)].minimum(word_counts)

    def key_phrases(self: Any, count: int, **inputs: Tensor) -> list[tuple[list[int], str, Tensor]]:
        """Selects the windows that have the maximum probability for the most eigenstates.

        Args:
            count: The maximum number of windows.
            **inputs: The processor output for one clip.

        Returns:
            For each window, its word span, a note with its number of eigenstates, and its logits.
        """
        spans, eigenstate_counts = self.winning_windows(**inputs)[0].unique(dim=0, return_counts=True)
        top_indices = eigenstate_counts.argsort(descending=True, stable=True)[:count]
        top_spans = spans[top_indices].tolist()
        notes = [f"wins {eigenstate_count}" for eigenstate_count in eigenstate_counts[top_indices].tolist()]
        logits = self.phrase_scores(top_spans, **inputs)[0].view(len(top_spans), -1)
        return list(zip(top_spans, notes, logits, strict=True))

    def entanglement_entropies(self: Any) -> dict[str, Tensor]:
        """Computes the von Neumann entropy of each eigenstate between each modality and the other modalities.

        Returns:
            Entropies in nats, of shape (K,), by modality. A product state has entropy 0.
        """
        eigenstates = self.measurement.eigenstates
        entropies = {}
        for axis, modality in enumerate(self.config.modalities, start=1):
            matrices = eigenstates.movedim(axis, 1).reshape(len(eigenstates), self.config.state_size, -1)
            singular_values = torch.linalg.svdvals(matrices.cpu())  # The MPS backend does not implement `svdvals`.
            entropies[modality] = torch.special.entr(singular_values.square()).sum(1).to(matrices.device)
        return entropies

    def _encode_inputs(self: Any, inputs: Mapping[str, Tensor]) -> WordStates:
        return self.words(self.unpack(**inputs))
