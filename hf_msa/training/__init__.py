"""Training: configuration, data preparation, model construction, the Trainer and the run directory."""
