# The text encoder is frozen, so all trainable layers are randomly initialized.
num_train_epochs: 20
per_device_train_batch_size: 32
learning_rate: 3.0e-3
dropout: 0.3
early_stopping_patience: 8
