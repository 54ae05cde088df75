"""An append-only file of finished predictions, from which an interrupted command resumes."""

import hashlib
import json
import os
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from hf_msa.common.atomic_io import is_standard_output
from hf_msa.common.paths import exists, is_file
from hf_msa.data.checksums import compute_cache_key


class Journal:
    """Stores JSON records by key. Each line is `HASH<TAB>RECORD`, where the hash covers `run_key` and the key.

    Args:
        file: A binary file that is open for reading and appending. None stores nothing.
        run_key: Identifies the checkpoint and options. The records of other runs are ignored.
    """

    def __init__(self, file: IO[bytes] | None = None, run_key: object = None) -> None:
        self._file = file
        self._run_key = run_key
        self._offsets: dict[bytes, array[int]] = defaultdict(lambda: array("q"))
        if file:
            self._index_records(file)

    @property
    def is_enabled(self) -> bool:
        """Whether records are stored."""
        return self._file is not None

    def count_records(self, key: object) -> int:
        """Counts the records that an earlier run stored.

        Args:
            key: Any value that `compute_cache_key` accepts.

        Returns:
            The number of records.
        """
        return len(self._offsets.get(self._hash_key(key), ()))

    def read_records(self, key: object) -> Iterator[Any]:
        """Reads the records that an earlier run stored.

        Args:
            key: Any value that `compute_cache_key` accepts.

        Yields:
            The records in the order of writing.
        """
        for offset in self._offsets.get(self._hash_key(key), ()):
            assert self._file
            self._file.seek(offset)
            yield json.loads(self._file.readline().partition(b"\t")[2])

    def write_record(self, key: object, record: Any) -> None:
        """Appends a record and flushes it, so that it persists after SIGKILL.

        Args:
            key: Any value that `compute_cache_key` accepts.
            record: A JSON-serializable value.
        """
        if self._file:
            self._file.write(self._hash_key(key) + b"\t" + json.dumps(record).encode() + b"\n")
            self._file.flush()

    def _hash_key(self, key: object) -> bytes:
        return compute_cache_key(self._run_key, key).encode()

    def _index_records(self, file: IO[bytes]) -> None:
        file.seek(0)
        offset = 0
        for line in file:
            key_hash, _, record = line.partition(b"\t")
            if not line.endswith(b"\n") or not _is_valid_json(record):
                file.truncate(offset)  # A crash or a full disk interrupted this write.
                return
            self._offsets[key_hash].append(offset)
            offset += len(line)


@contextmanager
def open_journal(output: Path, run_key: object) -> Iterator[Journal]:
    """Opens the journal of an output file, and deletes it when the context exits without an exception.

    Args:
        output: The output path. Standard output, pipes and devices have no journal.
        run_key: Passed to `Journal`.

    Yields:
        The journal, which is a hidden file in the directory of `output` that only its owner can read.
    """
    if is_standard_output(output) or (exists(output) and not is_file(output)):
        yield Journal()
        return
    target = output.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # The hash keeps the name within the file system's length limit.
    path = target.with_name(f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.resume")
    try:
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield Journal(file, run_key)
    except BaseException:
        if is_file(path) and not path.stat().st_size:
            path.unlink()
        raise
    path.unlink(missing_ok=True)


def _is_valid_json(record: bytes) -> bool:
    try:
        json.loads(record)
    except ValueError:
        return False
    return True
