dropout: 0.2
per_device_train_batch_size: 32
