num_train_epochs: 15
learning_rate: 5.0e-3
dropout: 0.1
early_stopping_patience: 5
