"""TMRN: text-oriented modality reinforcement network."""
