# Weight EMA and layer-wise learning rate decay stabilize training on this small dataset.
num_train_epochs: 9
encoder_learning_rate: 6.0e-5
layer_decay: 0.9
average_decay: 0.99
dropout: 0.1
train_sampling_strategy: random
