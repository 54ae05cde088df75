"""MARN: multi-attention recurrent network."""
