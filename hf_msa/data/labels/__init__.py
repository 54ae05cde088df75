"""Label handling: scale inference, validation, overrides and remapping."""
