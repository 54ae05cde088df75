# CREMA-D, or another corpus of acted speech whose transcripts carry no emotion. Without --finetune_audio_encoder,
# the same layers of the encoder are frozen and run once.
modalities: [audio]
text_encoder: google/bert_uncased_L-2_H-128_A-2
audio_encoder: openai/whisper-small
audio_depth: 0.75
frozen_audio_layers: 5
audio_pooling_layer: 5
align: uniform
num_train_epochs: 5
per_device_train_batch_size: 16
learning_rate: 5.0e-4
encoder_learning_rate: 1.0e-4
average_decay: 0.99
weight_decay: 0.01
feature_dropout: 0.1
metric_for_best_model: unweighted_accuracy
