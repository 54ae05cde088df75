"""CPU and GPU optimizations, applied to a model temporarily through context managers."""
