"""MMML: a cross-attention fusion network with one loss per modality."""
