learning_rate: 1.0e-3
dropout: 0.1
