"""LMF: low-rank multimodal fusion."""
