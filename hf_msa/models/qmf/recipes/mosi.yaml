text_encoder: sentence-transformers/all-mpnet-base-v2
