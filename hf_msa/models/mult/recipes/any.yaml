# The text encoder is frozen, so all trainable layers are randomly initialized.
num_train_epochs: 12
per_device_train_batch_size: 32
learning_rate: 1.0e-3
dropout: 0.2
early_stopping_patience: 8
