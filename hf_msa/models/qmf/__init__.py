"""QMF: quantum-inspired multimodal fusion."""
