"""Recognition of audio and video files, by file extension or by content."""

import re
from contextlib import suppress
from os import PathLike
from pathlib import Path

from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_file
from hf_msa.media.config import import_media_library
from hf_msa.media.demux import open_container

_VIDEO_EXTENSIONS = (
    "mp4 m4v mov mkv webm avi flv mpg mpeg mts m2ts ts vob wmv asf ogv 3gp 3g2 "
    "3gpp qt f4v ismv m2t m2v mxf gxf dv ogm divx wtv rm rmvb dav nut ivf y4m"
)
_AUDIO_EXTENSIONS = (
    "wav mp3 m4a m4b aac ogg oga opus flac wma aiff aif mka weba "
    "wave w64 rf64 bwf aifc caf au snd sph nist voc sox ircam wv ape tta tak shn mpc dsf "
    "mp2 mpa mpga m4r 3ga adts spx ra oma ac3 eac3 ec3 dts thd "
    "gsm amr awb qcp dss g722 g729 sln ul ulaw al alaw"
)
# Video formats come first, and take precedence where a clip has files in several formats.
MEDIA_SUFFIXES = tuple(f".{extension}" for extension in f"{_VIDEO_EXTENSIONS} {_AUDIO_EXTENSIONS}".split())

_PREFIX_BYTES = 16_384
_CONTROL_BYTE_PATTERN = re.compile(rb"[\x00-\x08]")
# FFmpeg can mistake these for media: a pickle, HDF5, Parquet, ZIP, gzip, NumPy, UTF-16 text, and HEIF or AVIF images.
_NON_MEDIA_MAGIC_PATTERN = re.compile(
    rb"\x80[\x02-\x05]|\x89HDF|PAR1|PK\x03\x04|\x1f\x8b|\x93NUMPY|\xff\xfe|\xfe\xff|.{4}ftyp(hei[cx]|mif1|avif)",
    re.DOTALL,
)


def has_media_suffix(value: object) -> bool:
    """Checks for an audio or video file extension.

    Args:
        value: Any object.

    Returns:
        True if `value` is a string or path that ends with one of `MEDIA_SUFFIXES`, ignoring case.
    """
    return isinstance(value, str | PathLike) and str(value).lower().endswith(MEDIA_SUFFIXES)


def is_media_file(path: str | PathLike) -> bool:
    """Checks whether a path names audio or video. A file with any other extension is probed.

    Args:
        path: A local path.

    Returns:
        True if `path` has a media extension, or is a regular file with an audio or video stream.
    """
    if has_media_suffix(path):
        return True
    # `import_media_library` raises InputError without PyAV, which datasets and text do not need.
    with suppress(OSError, InputError):
        return is_file(path) and _may_be_media(Path(path)) and _has_media_stream(Path(path))
    return False


def _may_be_media(path: Path) -> bool:
    """Rules out text and dataset files by their first bytes."""
    with path.open("rb") as file:
        prefix = file.read(_PREFIX_BYTES)
    return bool(_CONTROL_BYTE_PATTERN.search(prefix)) and not _NON_MEDIA_MAGIC_PATTERN.match(prefix)


def _has_media_stream(path: Path) -> bool:
    with suppress(import_media_library("av").FFmpegError), open_container(path) as container:
        return bool(container.streams.audio or container.streams.video)
    return False
