"""TFN: tensor fusion network."""
