# The authors' settings without context utterances. The data must be a table of media files.
modalities: [text, audio]
text_encoder: FacebookAI/roberta-base
max_tokens: 96
finetune_audio_encoder: true
audio_encoder: facebook/data2vec-audio-base
audio_depth: 1.0
audio_rate: 50
max_seconds: 6
modality_dropout: 0
num_train_epochs: 100
per_device_train_batch_size: 8
learning_rate: 5.0e-6
encoder_learning_rate: 5.0e-6
lr_scheduler_type: constant
warmup_steps: 0
weight_decay: 0.01
max_grad_norm: 0
metric_for_best_model: loss
early_stopping_patience: 8
select_fusion_weight: false
