# This model is usually initialized from a trained classifier, which higher learning rates would degrade.
encoder_learning_rate: 2.0e-5
learning_rate: 1.0e-3
