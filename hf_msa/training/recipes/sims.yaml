# CH-SIMS: Chinese clips with labels in [-1, 1], evaluated with the CH-SIMS metrics.
text_encoder: google-bert/bert-base-chinese
metrics: sims
num_train_epochs: 3
per_device_train_batch_size: 16
dropout: 0.0
learning_rate: 2.0e-4
encoder_learning_rate: 3.0e-5
weight_decay: 0.01
feature_dropout: 0.2
feature_shift: 0.5
