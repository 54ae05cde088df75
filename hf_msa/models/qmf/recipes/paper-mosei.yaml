# The paper's hyperparameters for MOSEI. For the paper's word vectors, add --word_vectors glove.840B.300d.txt.
window_sizes: [1, 3]
num_eigenstates: 20
output_size: 48
freeze_word_vectors: false
phase_init: lexicon
phase_pretraining_epochs: 5
optim: rmsprop
num_train_epochs: 100
learning_rate: 2.0e-3
encoder_learning_rate: 2.0e-3
lr_scheduler_type: constant
warmup_steps: 0
max_grad_norm: 0
modality_dropout: 0
train_sampling_strategy: random
early_stopping_patience: 0
select_fusion_weight: false
