# Stage 2 of 2: fine-tune on CMU-MOSI. Pass the output directory of stage 1 as --init_from.
context_utterances: 1
num_train_epochs: 3
learning_rate: 1.0e-4
encoder_learning_rate: 1.0e-5
weight_decay: 0.01
