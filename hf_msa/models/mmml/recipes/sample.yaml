hidden_size: 32
num_layers: 2
num_heads: 2
feed_forward_size: 64
head_sizes: [32, 16]
dropout: 0.1
learning_rate: 2.0e-3
