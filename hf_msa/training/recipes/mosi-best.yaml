# CMU-MOSI with a larger text encoder than in the paper, and the previous utterance as context.
# mosi-best-first and mosi-best-second add a training stage on CMU-MOSEI.
text_encoder: FacebookAI/roberta-large
context_utterances: 1
num_train_epochs: 5
learning_rate: 2.0e-4
encoder_learning_rate: 2.0e-5
weight_decay: 0.01
dropout: 0.0
feature_dropout: 0.2
feature_shift: 0.5
early_stopping_patience: 8
