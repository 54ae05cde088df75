learning_rate: 1.0e-3
dropout: 0.1
per_device_train_batch_size: 32
