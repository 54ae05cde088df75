"""Prediction, evaluation, calibration and attribution with a trained checkpoint."""
