# The authors' settings for MOSI. For MOSEI, add --fusion_layers 4.
num_train_epochs: 200
per_device_train_batch_size: 64
learning_rate: 1.0e-4
encoder_learning_rate: 1.0e-4
weight_decay: 1.0e-4
warmup_steps: 0.1
lr_scheduler_type: cosine
max_grad_norm: 0
modality_dropout: 0
early_stopping_patience: 0
train_sampling_strategy: random
select_fusion_weight: false
