"""Dense reference implementation of QMF, with explicit product states, density matrices and projectors."""

from functools import reduce
from string import ascii_letters

import torch


class DenseQMF:
    """Evaluates the equations of the paper for one clip.

    Args:
        model: The float64 `QMFModel` that provides the parameters.
        clip: The processor output for one clip, without the batch dimension.
    """

    def __init__(self, model, clip):
        self.model = model
        self.config = model.config
        self.parameters = dict(model.named_parameters())
        modalities = self.config.modalities
        if "text" in modalities:
            self.word_count = int(clip["word_mask"].sum())
        else:
            # Without text, the sequence ends at the last valid frame.
            valid_indices = [int(index) for modality in modalities for index in clip[f"{modality}_mask"].nonzero()]
            self.word_count = 1 + max(valid_indices, default=0)
        word_features = {modality: self._get_word_features(clip, modality) for modality in modalities}
        self.states, self.norms = [], []
        for index in range(self.word_count):
            states, norms = {}, {}
            for modality, features in word_features.items():
                reduced = self.parameters.get(f"encoders.{modality}.resting", 0)
                if features[index] is not None:
                    reduced = reduced + self._apply_mlp(features[index], f"encoders.{modality}.layers")
                    norms[modality] = reduced.norm()
                if self.config.real_valued:
                    theta = reduced * 0
                else:
                    theta = self.parameters[f"phases.{modality}.weight"][clip["word_ids"][index]]
                states[modality] = reduced / reduced.norm() * torch.exp(1j * theta)
            self.states.append(states)
            self.norms.append(norms)

    def _get_word_features(self, clip, modality):
        """Returns the feature vector of each word, or None for a word without `modality`."""
        word_indices = range(self.word_count)
        if modality != "text":
            features, mask = clip[f"{modality}_features"], clip[f"{modality}_mask"]
            return [features[index].double() if index < len(mask) and mask[index] else None for index in word_indices]
        token_mask = clip["attention_mask"].bool()
        input_ids = clip["input_ids"][token_mask]
        encoder = self.model.text_encoder
        tokens = encoder(input_ids[None]).last_hidden_state[0] if self.config.contextual else encoder.weight[input_ids]
        subword_masks = [clip["piece_words"][token_mask] == index for index in word_indices]
        vectors = torch.stack([tokens[mask].sum(0) / max(1, mask.sum()) for mask in subword_masks])
        return vectors if self.config.contextual else self.model.encoders["text"].lstm(vectors[None])[0]

    def _apply_mlp(self, inputs, name):
        layers = [layer for layer in self.model.get_submodule(name) if isinstance(layer, torch.nn.Linear)]
        for layer in layers[:-1]:
            inputs = (layer.weight @ inputs + layer.bias).relu()
        return layers[-1].weight @ inputs + layers[-1].bias

    def compute_word_weights(self, modalities):
        """Returns the weight Lambda of each word, computed from `modalities` only."""
        all_betas = self.parameters["word_weights.beta_logits"].softmax(0)
        weights = []
        for norms in self.norms:
            betas = {name: all_betas[self.config.modalities.index(name)] for name in modalities if name in norms}
            terms = (beta / sum(betas.values()) * norms[name] for name, beta in betas.items())
            weights.append(sum(terms, torch.zeros(()).double()))
        return torch.stack(weights)

    def build_projectors(self, modalities):
        """Returns each projector |v><v|, with the modalities that are not in `modalities` traced out."""
        components = self.parameters["measurement.parts"]
        eigenstates = components[..., 0] + 1j * (0 if self.config.real_valued else components[..., 1])
        # In the einsum equation, a modality with the same row and column subscript is traced out.
        subscripts = dict(zip(self.config.modalities, ascii_letters, strict=False))
        rows = "".join(subscripts.values())
        columns = "".join(letter.upper() if name in modalities else letter for name, letter in subscripts.items())
        output_rows = "".join(letter for name, letter in subscripts.items() if name in modalities)
        equation = f"{rows}{columns}->{output_rows}{output_rows.upper()}"
        size = self.config.state_size ** len(modalities)
        projectors = []
        for eigenstate in eigenstates:
            vector = eigenstate.flatten()
            projector = torch.outer(vector, vector.conj()) / torch.vdot(vector, vector)
            partial_trace = torch.einsum(equation, projector.view(*eigenstate.shape, *eigenstate.shape))
            projectors.append(partial_trace.reshape(size, size))
        return projectors

    def spans(self):
        """Returns the (start, end) word indices of each window."""
        sizes = [self.word_count] if self.config.global_mixture else self.config.window_sizes
        return [
            (start, min(start + size, self.word_count))
            for size in sizes
            for start in range(max(1, self.word_count - size + 1))
        ]

    def compute_probabilities(self, spans, modalities):
        """Returns tr(rho P) for the density matrix of each span and each projector, of shape (spans, K)."""
        weights = self.compute_word_weights(modalities)
        projectors = self.build_projectors(modalities)
        probabilities = []
        for start, end in spans:
            kets = [reduce(torch.kron, [states[name] for name in modalities]) for states in self.states[start:end]]
            weighted_kets = zip(weights[start:end].softmax(0), kets, strict=True)
            rho = sum(weight * torch.outer(ket, ket.conj()) for weight, ket in weighted_kets)
            assert abs(rho.trace() - 1) < 1e-9
            probabilities.append(torch.stack([(rho @ projector).trace().real for projector in projectors]))
        return torch.stack(probabilities)

    def compute_score_with_mean_states(self, modalities, mean_states):
        """Returns the score with each modality that is not in `modalities` fixed at its matrix in `mean_states`."""
        weights = self.compute_word_weights(modalities)
        projectors = self.build_projectors(self.config.modalities)
        probabilities = []
        for start, end in self.spans():
            rho = 0
            for weight, states in zip(weights[start:end].softmax(0), self.states[start:end], strict=True):
                factors = [
                    torch.outer(ket, ket.conj()) if name in modalities else mean_states[name]
                    for name, ket in states.items()
                ]
                rho = rho + weight * reduce(torch.kron, factors)
            probabilities.append(torch.stack([(rho @ projector).trace().real for projector in projectors]))
        dimension = self.config.state_size ** len(self.config.modalities)
        pooled = torch.stack(probabilities).amax(0)
        return self._apply_mlp(pooled * self.config.probability_scale * dimension, "head")[0]

    def compute_score(self, modalities=None, spans=None, dimension=None):
        """Returns the score. The defaults are all modalities, all windows, and the joint dimension of `modalities`."""
        modalities = modalities or self.config.modalities
        probabilities = self.compute_probabilities(spans or self.spans(), modalities)
        pooled = probabilities.mean(0) if self.config.average_pooling else probabilities.amax(0)
        dimension = dimension or self.config.state_size ** len(modalities)
        return self._apply_mlp(pooled * self.config.probability_scale * dimension, "head")[0]
