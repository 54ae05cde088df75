# Fine-tunes BERT-base instead of using word vectors and an LSTM. Contextual vectors benefit from a larger state_size.
contextual: true
state_size: 32
num_eigenstates: 100
probability_scale: 1.0
average_pooling: true
num_train_epochs: 5
per_device_train_batch_size: 16
learning_rate: 2.0e-3
encoder_learning_rate: 4.0e-5
weight_decay: 0.01
feature_dropout: 0.2
feature_shift: 0.5
early_stopping_patience: 8
