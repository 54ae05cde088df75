"""Feature extraction from media files, composed of the `media` stages and the pretrained encoders."""
