"""LF-LSTM: late fusion LSTM."""
