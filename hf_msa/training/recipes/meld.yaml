# MELD. Select the label with --label_column Emotion or --label_column Sentiment.
text_encoder: FacebookAI/roberta-base
context_utterances: 3
context_speakers: true
num_train_epochs: 2
learning_rate: 2.0e-4
encoder_learning_rate: 3.0e-5
weight_decay: 0.01
dropout: 0.0
feature_dropout: 0.2
feature_shift: 0.5
