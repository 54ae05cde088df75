"""Language-dominated Noise-resistant Learning Network (LNLN)."""
