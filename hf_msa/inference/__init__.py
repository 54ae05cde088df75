"""The inference pipeline, with its input parsing, batching and request validation."""
