"""Training configuration: command-line flags and YAML recipes."""
