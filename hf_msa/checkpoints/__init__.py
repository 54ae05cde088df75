"""Checkpoint loading, provenance, model cards and Hub uploads."""
