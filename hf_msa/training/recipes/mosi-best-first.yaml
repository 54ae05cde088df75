# Stage 1 of 2: train on CMU-MOSEI. max_tokens limits the peak memory of the longest batch.
text_encoder: FacebookAI/roberta-large
max_tokens: 160
num_train_epochs: 1
learning_rate: 2.0e-4
encoder_learning_rate: 2.0e-5
weight_decay: 0.01
dropout: 0.0
feature_dropout: 0.2
feature_shift: 0.5
