# Smoke test on the built-in synthetic sample.
text_encoder: google/bert_uncased_L-2_H-128_A-2
num_train_epochs: 6
encoder_learning_rate: 3.0e-4
