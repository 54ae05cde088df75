# Multi-label classification of the six CMU-MOSEI emotions, from a table or from CMU Multimodal SDK files.
label_column: [happy, sad, anger, surprise, disgust, fear]
num_train_epochs: 1
learning_rate: 2.0e-4
encoder_learning_rate: 4.0e-5
weight_decay: 0.01
dropout: 0.0
feature_dropout: 0.2
feature_shift: 0.5
