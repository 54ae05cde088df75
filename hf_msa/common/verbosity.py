"""Suppression of progress bars and warnings from the Hugging Face libraries."""

from collections.abc import Iterator
from contextlib import contextmanager

import datasets
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from transformers.utils import logging


@contextmanager
def suppress_library_output() -> Iterator[None]:
    """Disables the progress bars of transformers and datasets, and transformers warnings, inside the context.

    This suppresses the load report about unused weights. Download progress bars remain enabled.
    """
    had_download_bars = not are_progress_bars_disabled()
    had_transformers_bars = logging.is_progress_bar_enabled()
    had_dataset_bars = datasets.is_progress_bar_enabled()
    original_verbosity = logging.get_verbosity()
    datasets.disable_progress_bars()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if had_download_bars:
        enable_progress_bars()
    try:
        yield
    finally:
        logging.set_verbosity(original_verbosity)
        if had_dataset_bars:
            datasets.enable_progress_bars()
        if had_transformers_bars:
            logging.enable_progress_bar()
