"""Export of a checkpoint to other runtimes, such as ONNX."""
