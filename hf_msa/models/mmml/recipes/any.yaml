# Five post-norm layers of size 768 need a much lower learning rate than the corpus recipes have.
learning_rate: 2.0e-5
encoder_learning_rate: 2.0e-5
