"""The Trainer subclass and its components: batching, sampling, callbacks, EMA and LoRA."""
