"""MulT: multimodal transformer."""
