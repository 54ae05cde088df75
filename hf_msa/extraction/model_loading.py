"""Revision pinning and load errors of the extraction models."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from transformers.utils import cached_file

from hf_msa.common.errors import InputError, find_write_error
from hf_msa.common.paths import is_directory
from hf_msa.media.config import ExtractorSettings


def pin_revisions(settings: ExtractorSettings) -> ExtractorSettings:
    """Pins each Hub model to a commit, so that later uploads cannot change the features.

    Args:
        settings: The extractor settings. Models without a revision resolve to the latest commit.

    Returns:
        A copy of `settings` with the commit hash of each Hub model in `revisions`.

    Raises:
        InputError: If a model cannot be downloaded.
    """
    revisions = {}
    for name in dict.fromkeys(settings.models):
        with translate_load_errors(name):
            config_path = Path(cached_file(name, "config.json", revision=settings.revisions.get(name)))
        if not is_directory(name):
            revisions[name] = config_path.parent.name
    return replace(settings, revisions=revisions)


@contextmanager
def translate_load_errors(name: str | None) -> Iterator[None]:
    """Converts download and load errors to `InputError`. Disk write and permission errors propagate unchanged.

    Args:
        name: The model that is loaded inside the context.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The exceptions of huggingface_hub and its HTTP client have no common base class.
        if find_write_error(error) or isinstance(error.__cause__, PermissionError):
            raise
        first_line = next(iter(str(error).splitlines()), "")
        raise InputError(
            f"cannot download or load the model {name!r}; check the model id and the connection to the Hugging Face "
            f"Hub, and try again ({first_line[:200]})"
        ) from error
