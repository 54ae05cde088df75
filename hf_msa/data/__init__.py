"""Dataset loading: converts data sources to Hugging Face `datasets`."""
