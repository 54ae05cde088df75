"""Pretrained backbones for text, audio and vision."""
