"""Per-clip disk cache of extracted features, which avoids repeated extraction after a crash or a table edit."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from hf_msa.common.errors import MediaError
from hf_msa.common.iteration import batched
from hf_msa.data.checksums import compute_cache_key, compute_checksum, get_cache_directory
from hf_msa.media.config import ExtractorSettings
from hf_msa.media.decoding import probe_modalities
from hf_msa.media.transcripts import find_sidecar_files

FEATURE_CACHE_VERSION = 2  # Increment when a change to decoding or ASR corrects cached values.
ROW_BATCH_SIZE = 32


class MediaRow(NamedTuple):
    """The media of one table row.

    Attributes:
        path: The media file.
        text: The transcript. None uses a sidecar transcript file or ASR.
        start: The start in seconds, or None for the start of the file.
        end: The end in seconds, or None for the end of the file.
    """

    path: Path
    text: str | None = None
    start: float | None = None
    end: float | None = None


class CachedExtractor:
    """A feature extractor that caches each clip in `media/<cache_key>/<clip key>.npz`.

    Args:
        settings: The extractor settings. Hub models without a revision are pinned to their current commit.
        languages: The languages that the model supports. Empty accepts any language.
        device: The device for the extraction models. None selects a GPU if one is available.

    Attributes:
        cache_key: A hash of the pinned settings and of the files of any local models.
    """

    def __init__(self, settings: ExtractorSettings, languages: Sequence[str] = (), device: str | None = None) -> None:
        # These modules import torch, which the conversion of other sources does not need.
        from hf_msa.common.devices import resolve_device
        from hf_msa.extraction.extractor import Extractor
        from hf_msa.extraction.model_loading import pin_revisions

        self.settings = pin_revisions(settings)
        self.extractor = Extractor(self.settings, resolve_device(device), languages)
        local_model_checksums = [
            _compute_directory_checksum(Path(name))
            for name in self.settings.models
            if name not in self.settings.revisions
        ]
        self.cache_key = compute_cache_key(self.settings, local_model_checksums, FEATURE_CACHE_VERSION)
        # Consecutive clips often come from the same media file.
        self._get_checksum = lru_cache(4)(lambda path: compute_checksum([path]))

    @classmethod
    def from_files(
        cls, paths: list[Path], settings: ExtractorSettings, languages: Sequence[str], device: str | None
    ) -> Self:
        """Creates an extractor, disabling the encoder of any modality that is absent from all files.

        Args:
            paths: The media files to probe.
            settings: The extractor settings.
            languages: The languages that the model supports. Empty accepts any language.
            device: The device for the extraction models. None selects a GPU if one is available.

        Returns:
            The extractor.
        """
        disabled_encoders: dict[str, Any] = {
            name: None for name in ("audio_encoder", "vision_encoder") if getattr(settings, name)
        }
        for path in dict.fromkeys(paths):
            for modality in probe_modalities(path):
                disabled_encoders.pop(f"{modality}_encoder", None)
            if not disabled_encoders:
                break
        return cls(replace(settings, **disabled_encoders), languages, device)

    def extract_rows(self, rows: Iterable[MediaRow]) -> Iterator[dict[str, np.ndarray] | MediaError]:
        """Loads the features of each row from the cache, or extracts and caches them. Each row is one clip.

        Args:
            rows: The rows, which are consumed in batches.

        Yields:
            For each row, the error that makes its file unreadable, or arrays under the keys `text`, `notes`, each
            extracted modality, and `reason` if the extractor abstained.
        """
        for batch in batched(rows, ROW_BATCH_SIZE):
            cache_files = list(map(self._get_cache_file, batch))
            entries = list(map(_load_entry, cache_files))
            extracted = self._extract_arrays([row for row, entry in zip(batch, entries, strict=True) if not entry])
            for cache_file, entry in zip(cache_files, entries, strict=True):
                arrays = entry or next(extracted)
                if not entry and isinstance(arrays, dict) and "reason" not in arrays:
                    np.savez(cache_file, allow_pickle=False, **arrays)
                yield arrays

    def _get_cache_file(self, row: MediaRow) -> Path:
        languages = self.extractor.languages
        checksums = [self._get_checksum(file) for file in get_input_files(row.path, languages)]
        # The languages affect the choice of a transcript and the result of ASR.
        clip_key = compute_cache_key(checksums, list(languages) if row.text is None else row.text, row.start, row.end)
        return get_cache_directory(f"media/{self.cache_key}") / f"{clip_key}.npz"

    def _extract_arrays(self, rows: list[MediaRow]) -> Iterator[dict[str, Any] | MediaError]:
        from hf_msa.extraction.recording import MediaRequest
        from hf_msa.extraction.stages import extract_batches

        requests = (MediaRequest(row.path, row.text, row.start or 0.0, row.end) for row in rows)
        for events in extract_batches(self.extractor, requests):
            for clip, error in events:
                if error:
                    yield error
                elif clip:
                    yield self._convert_clip(clip)

    def _convert_clip(self, clip: dict[str, Any]) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {name: np.array(clip[name]) for name in ("text", "reason") if name in clip}
        arrays["notes"] = np.array(clip.get("notes", []), str)
        for modality in self.settings.kinds:
            frames = clip.get(f"{modality}_features")
            if frames is None:
                frames = np.zeros((0, self.extractor.get_feature_dim(modality)), np.float32)
            arrays[modality] = frames
        return arrays


def get_input_files(path: Path, languages: Sequence[str] = ()) -> list[Path]:
    """Lists the files that extraction reads for a media file.

    Args:
        path: The media file.
        languages: The languages used to select a sidecar transcript.

    Returns:
        `path` and its sidecar files, excluding any that is missing or unreadable.
    """
    files = [path]
    with suppress(MediaError):  # Extraction reports the same error later.
        files += find_sidecar_files(path, languages)
    return [file for file in files if os.access(file, os.R_OK) and file.is_file()]


def _load_entry(cache_file: Path) -> dict[str, Any] | None:
    """Returns None for a missing or partially written file."""
    with suppress(OSError, EOFError, ValueError, BadZipFile), np.load(cache_file) as archive:
        return dict(archive)
    return None


def _compute_directory_checksum(directory: Path) -> str:
    return compute_checksum(sorted(file for file in directory.iterdir() if file.is_file()))
