"""Console output for the package's loggers. Library modules only log; entry points enable this handler."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

PACKAGE_LOGGER_NAME = "hf_msa"


class _ConsoleHandler(logging.Handler):
    """Writes INFO records to stdout and more severe records to stderr, without corrupting progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stdout if record.levelno < logging.WARNING else sys.stderr
        tqdm.write(self.format(record), file=stream)
        stream.flush()


@contextmanager
def log_to_console() -> Iterator[None]:
    """Writes the package's log records to the console inside the context.

    Has no effect if the `hf_msa` logger already has a handler. A level that is set on that logger is respected.
    """
    logger = logging.getLogger(PACKAGE_LOGGER_NAME)
    if logger.handlers:
        yield
        return
    handler = _ConsoleHandler()
    original_level = logger.level
    original_propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(original_level or logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(original_level)
        logger.propagate = original_propagate
