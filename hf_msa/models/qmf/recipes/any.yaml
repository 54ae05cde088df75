# With static word vectors, all trainable layers are randomly initialized.
num_train_epochs: 12
per_device_train_batch_size: 32
learning_rate: 3.0e-3
encoder_learning_rate: 3.0e-5
weight_decay: 0.0
dropout: 0.4
context_utterances: 0
early_stopping_patience: 8
