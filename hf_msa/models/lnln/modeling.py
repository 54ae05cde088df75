"""LNLN: Zhang, Wang and Yu, "Towards Robust Multimodal Sentiment Analysis with Incomplete Data", arXiv 2409.20012.

Equations, where U_m are the tokens of modality m, V_m those of its complete input, and t is the first modality:
    Completeness: w = sigmoid K(T(U_t))
    Proxy: p = T([Q; U_m for m other than t])
    Correction: U = (1 - w) p + w U_t, which guides the hyper-modality fusion
    Losses: MSE(w, 1 - missing rate of t), the cross-entropy of a discriminator of p and V_t, and MSE(T_m(U_m), V_m)

The gradient is reversed only at the discriminator's input. The authors' code reverses it before the correction, which
makes the proxy maximize the task loss.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import log_softmax, mse_loss

from hf_msa.core import Batch, MSAModel, Scored
from hf_msa.core.hyper_modality import HyperModalityFusion, LearnedTokens, ModalityEmbedding, TokenTransformer
from hf_msa.models.lnln.configuration import LNLNConfig

CITATION = """@inproceedings{zhang2024lnln,
  title={Towards Robust Multimodal Sentiment Analysis with Incomplete Data},
  author={Zhang and Wang and Yu},
  booktitle={NeurIPS},
  year={2024}
}"""
CLASSIFIER_HIDDEN_SIZE = 64
LEAKY_RELU_SLOPE = 0.1


class LNLNModel(MSAModel):
    """Corrects the first modality with a proxy from the others, as far as it is incomplete, and then fuses them."""

    config: LNLNConfig
    citation = CITATION
    reads_complete_inputs = True

    def build(self, config: LNLNConfig) -> None:
        """Creates the modality embeddings, the correction and fusion layers, the head and the auxiliary networks."""
        modalities = config.modalities
        size = config.hidden_size
        token_count = config.num_tokens
        layer_count = config.auxiliary_layers
        self.encoders = nn.ModuleDict(
            {modality: ModalityEmbedding(config.width(modality), config) for modality in modalities}
        )
        self.completeness = nn.Sequential(
            TokenTransformer(1, layer_count, token_count, config), _build_classifier(size, 1), nn.Sigmoid()
        )
        self.proxy_tokens = LearnedTokens(token_count, size, 1)
        self.proxy = TokenTransformer(token_count, layer_count, len(modalities) * token_count, config)
        self.fusion = HyperModalityFusion(config)
        self.head = nn.Linear(size, self.task.width)
        self.discriminator = _build_classifier(size, 2)
        self.reconstructors = nn.ModuleDict(
            {modality: TokenTransformer(0, layer_count, token_count, config) for modality in modalities}
        )

    def score(self, batch: Batch) -> Tensor | Scored:
        """Returns outputs of shape (batch, num_labels), with the auxiliary losses if `batch` has labels."""
        tokens = self.summaries(batch)
        guide, *sources = tokens.values()
        completeness = self.completeness(guide)
        proxy = self.proxy(torch.cat([self.proxy_tokens(guide), *sources], 1))
        outputs = self.head(self.fusion((1 - completeness) * proxy + completeness * guide, sources))
        if batch.labels is None:
            return outputs

        config = self.config
        guide_name = config.modalities[0]
        complete_tokens = self.summaries(batch.complete) if batch.complete else tokens
        completeness_errors = completeness.flatten().float() - (1 - batch.missing_rates.get(guide_name, 0))
        reconstruction_errors = [
            mse_loss(self.reconstructors[modality](values).float(), complete_tokens[modality].float())
            for modality, values in tokens.items()
        ]
        losses = {
            "completeness": config.completeness_weight * completeness_errors.square().mean(),
            "adversarial": config.adversarial_weight
            * self._compute_adversarial_loss(proxy, complete_tokens[guide_name]),
            "reconstruction": config.reconstruction_weight * torch.stack(reconstruction_errors).mean(),
        }
        return Scored(outputs, losses=losses)

    def _compute_adversarial_loss(self, proxy: Tensor, complete_guide: Tensor) -> Tensor:
        reversed_proxy = 2 * proxy.detach() - proxy  # It equals `proxy`, with the gradient negated.
        log_probabilities = log_softmax(
            self.discriminator(torch.stack([complete_guide.detach(), reversed_proxy])).float(), -1
        )
        return -(log_probabilities[0, ..., 0].mean() + log_probabilities[1, ..., 1].mean()) / 2


def _build_classifier(input_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_size, CLASSIFIER_HIDDEN_SIZE),
        nn.LeakyReLU(LEAKY_RELU_SLOPE),
        nn.Linear(CLASSIFIER_HIDDEN_SIZE, output_size),
    )
