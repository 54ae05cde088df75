"""MMIM: multimodal mutual information maximization."""
