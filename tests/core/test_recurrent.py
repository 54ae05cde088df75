"""Tests of the mask-aware LSTM layers."""

import torch
from torch import nn

from hf_msa.core import BiLSTM, FinalState

SEQUENCE_MASK = torch.tensor(
    [[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [1, 0, 1, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 0]]
).bool()


def test_masked_bilstm_matches_torch_on_valid_positions():
    torch.manual_seed(0)
    layer = BiLSTM(3, 4)
    reference_lstm = nn.LSTM(3, 4, bidirectional=True)
    inputs = torch.randn(5, 5, 3)
    reference_lstm.load_state_dict(dict(zip(reference_lstm.state_dict(), layer.state_dict().values(), strict=True)))
    states = layer(inputs, SEQUENCE_MASK)
    final_states = torch.stack(BiLSTM.final_states(states, SEQUENCE_MASK), 1)
    for index in range(4):
        expected, (expected_final, _) = reference_lstm(inputs[index][SEQUENCE_MASK[index]])
        torch.testing.assert_close(
            (states[index][SEQUENCE_MASK[index]], final_states[index]), (expected, expected_final)
        )
    assert not final_states[4].any()


def test_final_state_skips_masked_positions():
    torch.manual_seed(0)
    layer = FinalState(3, 4)
    inputs = torch.randn(5, 5, 3)
    expected = [layer.lstm(inputs[index][SEQUENCE_MASK[index]][None])[0, -1] for index in range(4)]
    torch.testing.assert_close(layer(inputs, SEQUENCE_MASK), torch.stack([*expected, torch.zeros(4)]))
