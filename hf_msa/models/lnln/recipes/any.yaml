# The completeness and the proxy are learned from erased inputs.
missing_protocol: erasure
# These augmentations would also corrupt the complete inputs, which are the reconstruction targets.
feature_dropout: 0.0
feature_shift: 0.0
