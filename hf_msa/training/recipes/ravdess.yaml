# RAVDESS, or another small corpus whose labels depend on audio and vision. The audio and vision layers are
# randomly initialized, so they need more epochs.
text_encoder: google/bert_uncased_L-2_H-128_A-2
align: uniform
num_train_epochs: 30
learning_rate: 5.0e-4
encoder_learning_rate: 5.0e-5
weight_decay: 0.01
feature_dropout: 0.2
feature_shift: 0.5
early_stopping_patience: 15
