"""Multi-run experiments: seed and model comparisons, ablations, sweeps and hyperparameter search."""
