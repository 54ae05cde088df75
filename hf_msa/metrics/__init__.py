"""Evaluation metrics, bootstrap confidence intervals, and the `evaluate` module."""
