"""Tests for the rejection of repeated flags."""

import pytest
from factories import run_expecting_error


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        ("train --data sample --data=other.csv", "--data"),
        ("evaluate checkpoint --data a.csv --data b.csv", "--data"),
        ("train --label_column happy --label-column sad", "--label_column"),
        ("train --modalities audio --modalities vision", "--modalities"),
        ("compare --model lmf --model tfn", "--model"),
        ("compare --sweep dropout 0 0.1 --sweep num_layers 1 2", "--sweep"),
    ],
)
def test_repeated_input_flag_is_rejected(arguments, flag):
    assert run_expecting_error(*arguments.split()).startswith(f"error: {flag} was passed 2 times")
