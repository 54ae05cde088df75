dropout: 0.1
per_device_train_batch_size: 32
