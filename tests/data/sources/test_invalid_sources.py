"""Tests that invalid sources are rejected with specific error messages."""

import pickle
import subprocess
import sys

import data_layouts as layouts
import numpy as np
import pytest
from data_layouts import write_pickle, write_table


class CustomReduce:
    """An object whose `__reduce__` returns the constructor arguments."""

    def __init__(self, *reduce_value):
        self.reduce_value = reduce_value

    def __reduce__(self):
        return self.reduce_value


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html><title>Quota exceeded</title>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"PK\x03\x04", "zip archive"),
        (b"Entry not found", "not a pickle"),
        (pickle.dumps({"audio": 1, "vision": 2}), "got keys audio, vision"),
        (pickle.dumps({"train": []}), "contains no clips"),
        (pickle.dumps({"train": [(1, 2, 3)]}), "train[0]: expected a tuple ((words"),
    ],
)
def test_non_dataset_file_is_rejected(content, expected_message, tmp_path, get_prepare_error):
    (tmp_path / "a.pkl").write_bytes(content)
    message = get_prepare_error(tmp_path / "a.pkl")
    assert message.startswith(str(tmp_path / "a.pkl"))
    assert expected_message in message


def test_pickle_truncated_at_any_offset_is_rejected(examples, tmp_path, get_prepare_error):
    data = pickle.dumps(layouts.build_mmsa_content(examples))
    for size in np.linspace(2, len(data) - 1, 25, dtype=int):
        (tmp_path / "a.pkl").write_bytes(data[:size])
        assert "truncated" in get_prepare_error(tmp_path / "a.pkl")


def test_pickle_cannot_execute_code(tmp_path, get_prepare_error):
    marker = tmp_path / "marker"
    assert "disallowed global" in get_prepare_error(
        write_pickle({"train": CustomReduce(open, (str(marker), "w"))}, tmp_path / "a.pkl")
    )
    assert "disallowed global" in get_prepare_error(
        write_pickle(CustomReduce(np.save, (str(marker), 1)), tmp_path / "b.pkl")
    )
    assert not list(tmp_path.glob("marker*"))


def test_object_array_with_forged_buffer_is_rejected(tmp_path, get_prepare_error):
    reconstruct, arguments, _ = np.zeros(1).__reduce__()
    for forged_array in (
        CustomReduce(np.ndarray, ((1,), np.dtype(object), bytes(8))),
        CustomReduce(reconstruct, arguments, (1, (1,), np.dtype(object), False, bytes(8))),
        CustomReduce(reconstruct, arguments, (1, (5,), np.dtype(object), False, [])),
    ):
        assert "corrupt" in get_prepare_error(write_pickle(forged_array, tmp_path / "a.pkl"))


@pytest.mark.parametrize(
    ("key", "value", "expected_message"),
    [
        ("raw_text", None, "valid: key 'raw_text' is missing"),
        ("vision", None, "valid: key 'vision' is missing"),
        ("id", ["a$_$1", "a$_$2"], "valid: 'raw_text' has 3 entries, but 'id' has 2"),
        ("id", ["a$_$1", "a$_$2", "a$_$1"], "valid[2]: duplicate id 'a$_$1'"),
        ("regression_labels", [1, np.nan, 1], "valid[1]: the label 'nan' is not a number"),
        ("regression_labels", 1.0, "valid: 'regression_labels' must be a list"),
        ("raw_text", ["a", None, "c"], "valid[1]: expected text"),
        ("audio", np.ones((3, 16, 9)), "valid[0]: audio features have 9 columns, but previous clips have 3"),
        ("audio", [[[1, 2, 3], [1, 2]]] * 3, "valid[0]: audio: features must be rectangular"),
        ("audio", [[[0] * 9000] * 9000] * 3, "exceeds the limit"),
        ("audio_lengths", [1, -1, 1], "valid[1]: sequence length must be >= 0, got -1"),
    ],
)
def test_malformed_split_error_reports_location_and_cause(
    key, value, expected_message, examples, tmp_path, get_prepare_error
):
    content = layouts.build_mmsa_content(examples)
    content["valid"][key] = value
    if value is None:
        del content["valid"][key]
    assert expected_message in get_prepare_error(write_pickle(content, tmp_path / "a.pkl"))


def test_ambiguous_directory_error_lists_sources(examples, tmp_path, get_prepare_error):
    assert "contains no pickle" in get_prepare_error(tmp_path)
    sources = [
        write_pickle(layouts.build_mmsa_content(examples), tmp_path / "a.pkl"),
        write_table(examples, tmp_path / "label.csv"),
        layouts.write_sdk(examples, tmp_path / "sdk"),
    ]
    assert get_prepare_error(tmp_path).endswith(f"specify one of {', '.join(sources)}")


def test_prepare_command_prints_single_line_error_without_importing_torch(tmp_path):
    (tmp_path / "a.pkl").write_text("<html>")
    code = "import sys; from hf_msa.cli import main\ntry: main()\nfinally: print('torch' in sys.modules)"
    command = [sys.executable, "-c", code, "prepare", "a.pkl", "out"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "False\n")
    assert result.stderr == "error: a.pkl: file is an HTML page; the download failed\n"
    assert not (tmp_path / "out").exists()
