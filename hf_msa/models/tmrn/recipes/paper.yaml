# The paper's hyperparameters for MOSI.
# The paper's single learning rate is too high for BERT, so encoder_learning_rate is set separately.
text_residual: false
per_device_train_batch_size: 128
num_train_epochs: 100
learning_rate: 1.0e-3
encoder_learning_rate: 2.0e-5
lr_scheduler_type: constant
warmup_steps: 0
max_grad_norm: 0
modality_dropout: 0
train_sampling_strategy: random
early_stopping_patience: 0
select_fusion_weight: false
