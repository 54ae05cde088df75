"""Validation of requests from untrusted clients. A request is fully validated before any clip is scored."""

import re
from base64 import b64decode, urlsafe_b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hf_msa.common.errors import InputError, MediaError, build_unknown_name_error
from hf_msa.inference.inputs import FEATURE_COLUMNS
from hf_msa.media.decoding import MediaFile, probe_duration
from hf_msa.media.in_memory import materialize_media

# Maximum total per request, by unit.
REQUEST_LIMITS = {
    "clips": 256,
    "characters": 200_000,
    "numbers": 10_000_000,  # Counts the elements of feature and waveform arrays.
    "bytes of media": 50_000_000,
    "seconds of media": 600,
}
_STRING_KEYS = ("text", "speaker", "audio_kind", "vision_kind", "feature_rows")
_CLIP_KEYS = (*_STRING_KEYS, *FEATURE_COLUMNS, "context", "media", "start", "end")
_PARAMETER_TYPES = {"subsets": bool, "abstain": bool, "truncation": bool, "max_length": int}
_DATA_URL_PATTERN = re.compile(r"data:[^\s,]*;base64,")
# Matches standard or URL-safe base64, on one line or wrapped as by the `base64` command.
_BASE64_PATTERN = re.compile(r"(?=[\w+/-]{60})(?:[\w+/-]{60,}+\r?\n)*+[\w+/-]*+[=\s]*+", re.ASCII)
# Matches the magic bytes of WAV, AVI, AIFF, FLAC, Ogg, MP3, AAC, MP4, MOV, Matroska, WebM, FLV, MPEG-PS and ASF.
_MEDIA_SIGNATURE_PATTERN = re.compile(
    rb"RIFF|RF64|FORM|fLaC|OggS|ID3|\xff[\xe2\xe3\xf0-\xf3\xf8-\xfb]|....(ftyp|moov|mdat|wide)|\x1a\x45\xdf\xa3|FLV\x01"
    rb"|\x00\x00\x01\xba|\x30\x26\xb2\x75",
    re.DOTALL,
)
# Encoded binary data uses nearly all 64 base64 symbols, whereas natural-language words do not.
_MIN_DISTINCT_BASE64_SYMBOLS = 60
_BYTES_PER_BASE64_CHARACTER = 0.75


class _RequestQuota:
    """Tracks the size of one request against `REQUEST_LIMITS`."""

    def __init__(self) -> None:
        self._usage: dict[str, float] = dict.fromkeys(REQUEST_LIMITS, 0)

    def add_usage(self, unit: str, amount: float) -> None:
        """Adds `amount` to the total for `unit`, and raises `InputError` if that exceeds the limit."""
        self._usage[unit] += amount
        if self._usage[unit] > REQUEST_LIMITS[unit]:
            raise InputError(
                f"the request is too large: it exceeds the limit of {REQUEST_LIMITS[unit]:,} {unit}, "
                f"got at least {self._usage[unit]:,.0f}"
            )


@contextmanager
def open_request(request: Any, modalities: Sequence[str] = ()) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Validates a request and writes its media to temporary files, which are deleted on exit.

    Args:
        request: The decoded request body: `{"inputs": ..., "parameters": ...}`.
        modalities: The nonverbal modalities of the model, whose features a clip can have.

    Yields:
        The inputs (a clip or a list of clips) and the pipeline options. The only paths in the inputs are those of
        the temporary files.

    Raises:
        InputError: If the request is malformed or exceeds `REQUEST_LIMITS`.
    """
    if not isinstance(request, Mapping) or request.get("inputs") is None:
        raise InputError(
            'a request must be an object with "inputs" (a clip or a list) and optional "parameters", '
            f'got {type(request).__name__} without "inputs"'
        )
    options = _validate_parameters(request.get("parameters") or {})
    is_batch = isinstance(request["inputs"], list)
    raw_clips = request["inputs"] if is_batch else [request["inputs"]]
    quota = _RequestQuota()
    quota.add_usage("clips", len(raw_clips))
    feature_keys = [*FEATURE_COLUMNS, *(f"{modality}_features" for modality in modalities)]
    clips = [_validate_clip(raw_clip, feature_keys, quota) for raw_clip in raw_clips]
    with ExitStack() as temporary_files:
        for clip in clips:
            if "media" in clip:
                clip["media"] = temporary_files.enter_context(materialize_media(clip["media"]))
                _validate_duration(clip["media"], quota)
        inputs = clips if is_batch else clips[0]
        try:
            yield inputs, options
        except MediaError as error:
            raise MediaError("media", error.cause) from None


def _validate_parameters(parameters: Any) -> dict[str, Any]:
    if not isinstance(parameters, Mapping):
        raise InputError(
            f"parameters must be an object with any of {', '.join(_PARAMETER_TYPES)}, got {type(parameters).__name__}"
        )
    for name, value in parameters.items():
        if name not in _PARAMETER_TYPES:
            raise build_unknown_name_error("parameter", str(name)[:40], _PARAMETER_TYPES)
        if type(value) is not _PARAMETER_TYPES[name]:
            expected = "a boolean" if _PARAMETER_TYPES[name] is bool else "an integer"
            raise InputError(f"{name} must be {expected}, got {type(value).__name__}")
    return dict(parameters)


def _validate_clip(raw_clip: Any, feature_keys: list[str], quota: _RequestQuota) -> dict[str, Any]:
    """Returns a clip dict. A string is text, even if it is a path or URL, unless it is a base64-encoded file."""
    if isinstance(raw_clip, str | bytes):
        is_media = isinstance(raw_clip, bytes) or _is_base64_file(raw_clip)
        raw_clip = {"media": raw_clip} if is_media else {"text": raw_clip}
    if not isinstance(raw_clip, Mapping):
        raise InputError(
            f"a clip must be a string, the bytes of a media file, or an object with any of {', '.join(_CLIP_KEYS)}, "
            f"got {type(raw_clip).__name__}"
        )
    clip = {}
    for key, value in raw_clip.items():
        if value is None:
            continue
        if key not in (valid_keys := (*_CLIP_KEYS, *feature_keys)):
            raise build_unknown_name_error("clip key", str(key)[:40], valid_keys)
        if key == "media":
            value = _decode_media(value, quota)
        elif key in feature_keys:
            _validate_array(key, value, quota)
        elif key in ("start", "end"):
            _validate_time(key, value)
        elif key == "context" and isinstance(value, list):
            for utterance in value:
                _validate_string(key, utterance, quota)
        else:
            _validate_string(key, value, quota)
        clip[key] = value
    return clip


def _is_base64_file(value: str) -> bool:
    """Detects base64-encoded binary data in any format, so that unsupported formats are not scored as text."""
    value = value.lstrip()
    if _DATA_URL_PATTERN.match(value):
        return True
    if not _BASE64_PATTERN.fullmatch(value):
        return False
    header = urlsafe_b64decode(value[:12].replace("+", "-").replace("/", "_"))
    return bool(_MEDIA_SIGNATURE_PATTERN.match(header)) or len(set(value[:100_000])) >= _MIN_DISTINCT_BASE64_SYMBOLS


def _decode_media(media: Any, quota: _RequestQuota) -> Any:
    """Returns the bytes of a file or a validated waveform dict, and never a path."""
    if isinstance(media, Mapping) and media.keys() == {"array", "sampling_rate"}:
        _validate_array("array", media["array"], quota)
        return media
    if isinstance(media, bytes):
        quota.add_usage("bytes of media", len(media))
        return media
    message = "media must be a base64-encoded file, or an array with its sampling_rate. Paths and URLs are not read"
    if not isinstance(media, str):
        raise InputError(message)
    quota.add_usage("bytes of media", len(media) * _BYTES_PER_BASE64_CHARACTER)
    payload = media.partition(",")[2] if media.startswith("data:") else media
    try:
        return b64decode("".join(payload.split()), validate=True)
    except ValueError:
        raise InputError(message) from None


def _validate_string(key: str, value: Any, quota: _RequestQuota) -> None:
    if not isinstance(value, str):
        raise InputError(f"{key} must be a string, got {type(value).__name__}")
    quota.add_usage("characters", max(1, len(value)))


def _validate_time(key: str, value: Any) -> None:
    if type(value) not in (int, float) or not abs(value) < 1e9:
        raise InputError(f"{key} must be a number of seconds with an absolute value below 1e9, got {value!r:.40}")


def _validate_array(key: str, values: Any, quota: _RequestQuota) -> None:
    message = f"{key} must be a list of numbers or a list of lists of numbers"
    if not isinstance(values, list):
        raise InputError(f"{message}, got {type(values).__name__}")
    # Check the outer length first, to bound the cost of iterating over the rows.
    quota.add_usage("numbers", len(values))
    is_nested = bool(values) and all(isinstance(row, list) for row in values)
    rows = values if is_nested else [values]
    quota.add_usage("numbers", sum(map(len, rows)) - len(values))
    if not all({int, float, type(None)}.issuperset(map(type, row)) for row in rows):
        raise InputError(message)


def _validate_duration(path: Path, quota: _RequestQuota) -> None:
    # Check the declared duration first, because measuring the actual duration decodes all of the audio.
    declared_duration = probe_duration(path)
    quota.add_usage("seconds of media", declared_duration)
    with MediaFile(path) as media:
        quota.add_usage("seconds of media", max(0, media.duration - declared_duration))
