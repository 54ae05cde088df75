"""Disentangled-Language-Focused (DLF) multimodal sentiment analysis."""
