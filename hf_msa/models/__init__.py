"""Built-in models. Each subpackage contains a config, the layers, training recipes and published results."""

DEFAULT_MODEL = "tmrn"
