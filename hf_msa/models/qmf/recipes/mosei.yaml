text_encoder: sentence-transformers/all-mpnet-base-v2
num_eigenstates: 20
output_size: 48
freeze_word_vectors: false
num_train_epochs: 3
encoder_learning_rate: 1.0e-3
dropout: 0.3
early_stopping_patience: 4
