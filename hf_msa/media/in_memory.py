"""Temporary files for in-memory media: encoded bytes, waveforms, and `datasets` Audio or Video values."""

import importlib
import wave
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hf_msa.common.errors import InputError, MediaError

MAX_CHANNEL_COUNT = 8
MIN_SAMPLE_RATE_HZ = 1_000
MAX_SAMPLE_RATE_HZ = 384_000
MAX_FLOAT_AMPLITUDE = 8  # A waveform with a higher peak is interpreted as 16-bit PCM values.
# Maps the torchcodec classes in dataset rows to `datasets` features. Matched by name because torchcodec is optional.
_FEATURE_BY_DECODER_CLASS = {"AudioDecoder": "Audio", "VideoDecoder": "Video"}


def is_in_memory(media: Any) -> bool:
    """Checks whether an object is in-memory media.

    Args:
        media: Any object.

    Returns:
        True for encoded bytes, a waveform dict, or a `datasets` Audio or Video value.
    """
    if isinstance(media, Mapping):
        return bool(media.keys() & {"array", "raw"}) or media.keys() == {"bytes", "path"}
    return isinstance(media, bytes | bytearray | memoryview) or type(media).__name__ in _FEATURE_BY_DECODER_CLASS


@contextmanager
def materialize_media(media: Any) -> Iterator[Path]:
    """Provides a file path for media.

    In-memory media is written to a new temporary directory, so that no other file is used as its sidecar transcript.

    Args:
        media: A path, or any object that `is_in_memory` accepts.

    Yields:
        The path. A temporary file is deleted on exit.

    Raises:
        InputError: If `media` has an unsupported type or is an invalid waveform.
    """
    if feature_name := _FEATURE_BY_DECODER_CLASS.get(type(media).__name__):
        feature_class = getattr(importlib.import_module("datasets"), feature_name)
        media = feature_class().encode_example(media)
    if isinstance(media, Mapping) and media.keys() == {"bytes", "path"}:
        media = media["path"] if media["bytes"] is None else media["bytes"]
    if isinstance(media, str | PathLike):
        yield Path(media)
        return
    if not is_in_memory(media):
        raise InputError(
            'media must be a path, the bytes of a file, or a waveform as {"array": ..., "sampling_rate": ...}, '
            f"got {type(media).__name__}"
        )
    with TemporaryDirectory() as directory:
        path = Path(directory, "media")
        if isinstance(media, Mapping):
            waveform = media["array"] if "array" in media else media["raw"]
            _write_wav(path, waveform, media.get("sampling_rate"))
        else:
            path.write_bytes(media)
        try:
            yield path
        except MediaError as error:
            # Remove the temporary path from the message.
            raise MediaError("media", error.cause.replace(str(path), "media")) from None


def _write_wav(path: Path, waveform: Any, sampling_rate: Any) -> None:
    if not isinstance(sampling_rate, Real) or not MIN_SAMPLE_RATE_HZ <= float(sampling_rate) <= MAX_SAMPLE_RATE_HZ:
        raise InputError(
            f"sampling_rate must be between {MIN_SAMPLE_RATE_HZ:,} and {MAX_SAMPLE_RATE_HZ:,} Hz, "
            f"got {sampling_rate!r:.40}"
        )
    try:
        samples = np.asarray(waveform)
    except ValueError:
        raise InputError(
            f"all channels of the waveform array must have the same length, got {waveform!r:.60}"
        ) from None
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2) or not samples.size:
        raise InputError(
            "the waveform must be a non-empty numeric array with 1 or 2 dimensions, "
            f"got dtype {samples.dtype} and shape {samples.shape}"
        )
    samples = samples.reshape(len(samples), -1)
    if len(samples) < samples.shape[1]:  # The shorter axis is the channel axis.
        samples = samples.T
    sample_count, channel_count = samples.shape
    if channel_count > MAX_CHANNEL_COUNT:
        raise InputError(f"the waveform must have at most {MAX_CHANNEL_COUNT} channels, got {channel_count}")
    if not np.isfinite(samples).all():
        raise InputError("the waveform must contain only finite values, got NaN or infinity")
    with wave.open(str(path), "wb") as file:
        file.setparams((channel_count, 4, round(float(sampling_rate)), sample_count, "NONE", ""))
        file.writeframes((_normalize_amplitude(samples) * (2**31 - 1)).astype(np.int32).tobytes())


def _normalize_amplitude(samples: np.ndarray) -> np.ndarray:
    """Scales `samples` to [-1, 1]. Float and int64 arrays with a high peak are treated as 16-bit PCM."""
    values = samples.astype(np.float64)
    if samples.dtype.kind in "iu" and samples.itemsize <= 4:
        full_scale = 2.0 ** (8 * samples.itemsize - 1)
        unsigned_offset = 1 if samples.dtype.kind == "u" else 0
        return values / full_scale - unsigned_offset
    peak = np.abs(values).max()
    full_scale = 2.0**15 if peak > MAX_FLOAT_AMPLITUDE else 1
    return values / max(peak, full_scale)
