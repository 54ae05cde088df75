"""Text-first: a text classifier with an additive correction from audio and vision."""
