"""EF-LSTM: early fusion LSTM."""
