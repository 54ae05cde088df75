"""Train/validation/test splitting and leakage detection."""
