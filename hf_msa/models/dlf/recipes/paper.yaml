# The authors' settings for MOSI, with gradient norm clipping and a linear schedule in place of value clipping and
# plateau decay.
num_train_epochs: 50
per_device_train_batch_size: 16
gradient_accumulation_steps: 10
learning_rate: 1.0e-4
encoder_learning_rate: 1.0e-4
warmup_steps: 0
dropout: 0.2
modality_dropout: 0
early_stopping_patience: 10
train_sampling_strategy: random
select_fusion_weight: false
