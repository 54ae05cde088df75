"""MAG-BERT: BERT with a multimodal adaptation gate."""
