"""Fetching of a source to local disk from a path, a pipe, a URL, an hf:// URI or a Hub id."""

import atexit
import glob
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

import requests
from datasets.utils import tqdm
from filelock import FileLock
from huggingface_hub import hf_hub_download, parse_hf_uri, snapshot_download
from huggingface_hub.errors import RemoteEntryNotFoundError

from hf_msa.common.errors import InputError
from hf_msa.common.paths import STANDARD_STREAM
from hf_msa.data.checksums import compute_cache_key, get_cache_directory
from hf_msa.data.parsing import format_one_line
from hf_msa.data.source_uri import resolve_existing_path
from hf_msa.data.storage.prepared import MANIFEST_FILE, SPLIT_FILES

DOWNLOAD_TIMEOUT_SECONDS = 30
_DOWNLOAD_CHUNK_BYTES = 2**20
_SPOOL_DIRECTORY_PREFIX = "hf-msa-piped-"


def fetch_source(source: str, revision: str | None = None) -> Path:
    """Returns a local path for `source`, downloading or spooling the data if necessary.

    Args:
        source: A local path, a named pipe, `-` for stdin, an HTTP(S) URL or an hf:// URI.
        revision: The branch, tag or commit of an hf:// URI.

    Returns:
        The local file or directory.

    Raises:
        InputError: If the source does not exist, the download fails, or `revision` does not apply to the source.
    """
    if source.startswith("hf://"):
        return _fetch_hub_path(source, revision)
    if revision:
        raise InputError(f"--dataset_revision {revision} requires a Hub dataset id or an hf:// path as the source")
    if source.startswith(("http://", "https://")):
        return _fetch_url(source)
    if source == STANDARD_STREAM:
        return _spool_stream(sys.stdin.buffer)
    path = resolve_existing_path(source)
    if path.is_fifo():
        with path.open("rb") as pipe:
            return _spool_stream(pipe)
    return path


def is_piped_file(path: Path) -> bool:
    """Checks whether a file is the temporary copy of stdin or of a named pipe.

    Args:
        path: A path returned by `fetch_source`.

    Returns:
        True if `path` is in a spool directory.
    """
    return path.parent.name.startswith(_SPOOL_DIRECTORY_PREFIX)


def fetch_hub_dataset(repo_id: str, revision: str | None = None) -> Path:
    """Downloads a prepared dataset from the Hub.

    Args:
        repo_id: The id of the dataset repository.
        revision: The branch, tag or commit. None selects the default branch.

    Returns:
        The snapshot directory, which contains the manifest and the split files of one commit.

    Raises:
        InputError: If the repository is inaccessible or is not a prepared dataset.
    """
    with translate_hub_errors(f"{repo_id}: no such file or directory, and no accessible dataset on the Hub"):
        try:
            manifest_path = Path(hf_hub_download(repo_id, MANIFEST_FILE, repo_type="dataset", revision=revision))
        except RemoteEntryNotFoundError:
            raise InputError(
                f"{repo_id}: dataset was not created by `hf-msa prepare`; "
                f"specify one of its files as hf://datasets/{repo_id}/FILE"
            ) from None
        commit = manifest_path.parent.name
        file_names = [MANIFEST_FILE, *SPLIT_FILES.values()]
        return Path(snapshot_download(repo_id, repo_type="dataset", revision=commit, allow_patterns=file_names))


@contextmanager
def translate_hub_errors(message: str) -> Iterator[None]:
    """Converts any exception inside the context to an `InputError`.

    Args:
        message: The error message, to which the original error is appended in parentheses.

    Raises:
        InputError: If the body raises. An `InputError` from the body propagates unchanged.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The exceptions of huggingface_hub and its HTTP client have no common base class.
        raise InputError(f"{message} ({format_one_line(error)})") from None


def _spool_stream(stream: BinaryIO) -> Path:
    """Copies `stream` to a temporary file, because a source is read multiple times and a pipe is not seekable."""
    directory = tempfile.mkdtemp(prefix=_SPOOL_DIRECTORY_PREFIX)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    path = Path(directory, "stdin")
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return path


def _fetch_hub_path(source: str, revision: str | None) -> Path:
    with translate_hub_errors(f"{source}: cannot be fetched"):
        uri = parse_hf_uri(source)
        if revision and uri.revision not in (None, revision):
            raise InputError(f"{source}: revision {uri.revision!r} conflicts with --dataset_revision {revision!r}")
        revision = revision or uri.revision
        escaped_path = glob.escape(uri.path_in_repo)
        patterns = [escaped_path, f"{escaped_path}/*"] if escaped_path else None
        snapshot = snapshot_download(uri.id, repo_type=uri.type, revision=revision, allow_patterns=patterns)
    path = Path(snapshot, uri.path_in_repo)
    if not path.exists():
        raise InputError(f"{source}: no such file or directory in the repository")
    return path


def _fetch_url(url: str) -> Path:
    """Downloads `url`. A cached copy is reused only if the server sends the same ETag or Last-Modified header."""
    redacted_url = url.partition("?")[0]  # The query string can contain a signature.
    try:
        url_path = PurePosixPath(unquote(urlsplit(url).path).replace("\\", "/"))
        file_name = url_path.name.lstrip(".") or "download"
        with requests.get(url, stream=True, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response:
            if not response.ok:
                raise InputError(f"{redacted_url}: server returned HTTP {response.status_code} {response.reason}")
            etag = response.headers.get("ETag")
            last_modified = response.headers.get("Last-Modified")
            content_length = response.headers.get("Content-Length")
            cache_key = compute_cache_key(url, etag, last_modified, content_length)
            path = get_cache_directory(f"downloads/{cache_key}") / file_name
            with FileLock(f"{path}.lock"):
                if not (path.exists() and (etag or last_modified)):
                    _save_response(response, path, int(content_length) if content_length else None)
            return path
    except (requests.RequestException, UnicodeError) as error:
        raise InputError(f"{redacted_url}: download failed or was truncated ({type(error).__name__})") from None


def _save_response(response: requests.Response, path: Path, total_bytes: int | None) -> None:
    """Writes the response body to `path` atomically."""
    partial_path = path.with_name(f"{path.name}.partial")
    try:
        with (
            partial_path.open("wb") as file,
            tqdm(desc=path.name, total=total_bytes, unit="B", unit_scale=True, disable=None) as progress_bar,
        ):
            for chunk in response.iter_content(_DOWNLOAD_CHUNK_BYTES):
                progress_bar.update(file.write(chunk))
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
