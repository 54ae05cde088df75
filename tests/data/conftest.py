"""Fixtures that write source files and prepare datasets from them."""

import os
from pathlib import Path

import pytest
from data_layouts import make_examples, write_tokenizer

from hf_msa.common.errors import InputError
from hf_msa.common.logging import log_to_console
from hf_msa.data.options import SourceOptions
from hf_msa.data.prepare import prepare_dataset


@pytest.fixture(autouse=True)
def console_logging():
    """Writes log records to stdout and stderr as the entry points do, so that `capsys` captures them."""
    with log_to_console():
        yield


@pytest.fixture
def examples():
    return make_examples()


@pytest.fixture(scope="session")
def piece_tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture
def write_text_file(tmp_path):
    """Returns a function that writes text to a file in `tmp_path` and returns the path."""

    def write_file(text, name="clips.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write_file


@pytest.fixture
def prepare_corpus(tmp_path_factory):
    """Returns a function that prepares a source in a new directory and returns the corpus."""

    def prepare_source(source, **options):
        return prepare_dataset(str(source), tmp_path_factory.mktemp("prepared"), SourceOptions(**options))

    return prepare_source


@pytest.fixture
def get_prepare_error(tmp_path_factory):
    """Returns a function that prepares an invalid source and returns the error message.

    The function also asserts that the message is a single line and that no output was written.
    """

    def get_error_message(source, **options):
        parent_directory = tmp_path_factory.mktemp("rejected")
        with pytest.raises(InputError) as exception_info:
            prepare_dataset(str(source), parent_directory / "out", SourceOptions(**options))
        message = str(exception_info.value)
        assert not list(parent_directory.iterdir())
        assert "\n" not in message
        return message

    return get_error_message


@pytest.fixture(scope="session")
def reference_directory():
    directory = os.environ.get("HF_MSA_REFERENCE_DATA")
    if not directory:
        pytest.skip("HF_MSA_REFERENCE_DATA is not set to a directory of reference datasets")
    return Path(directory)
