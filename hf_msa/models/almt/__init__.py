"""Adaptive Language-guided Multimodal Transformer (ALMT)."""
