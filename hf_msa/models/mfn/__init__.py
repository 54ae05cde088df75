"""MFN: memory fusion network."""
