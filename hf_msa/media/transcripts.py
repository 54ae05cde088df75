"""Discovery and loading of sidecar files."""

import errno
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from hf_msa.common.errors import MediaError
from hf_msa.common.paths import is_file
from hf_msa.media.languages import get_language_code
from hf_msa.media.subtitle_tracks import DEMUXER_BY_SUFFIX, MAX_TRANSCRIPT_BYTES, parse_subtitle_file, rank_language
from hf_msa.media.subtitles import ParsedTranscript
from hf_msa.media.text_transcripts import parse_text_transcript
from hf_msa.media.ttml import parse_ttml
from hf_msa.media.webvtt import parse_webvtt
from hf_msa.media.whisper_output import is_whisper_output, parse_whisper_json, parse_whisper_tsv

# In order of preference.
_PARSER_BY_SUFFIX = {
    ".srt": parse_webvtt,
    ".vtt": parse_webvtt,
    ".ttml": parse_ttml,
    ".dfxp": parse_ttml,
    **dict.fromkeys(DEMUXER_BY_SUFFIX, parse_subtitle_file),
    ".json": parse_whisper_json,
    ".tsv": parse_whisper_tsv,
    ".txt": parse_text_transcript,
}
TRANSCRIPT_SUFFIXES = tuple(_PARSER_BY_SUFFIX)
SIDECAR_SUFFIXES = (*TRANSCRIPT_SUFFIXES, ".rttm")
_UNSUPPORTED_SUFFIXES = (".docx", ".scc", ".stl", ".sup")
_GENERIC_TAGS = frozenset({"transcript", "cc", "sdh", "default", "und"})  # Zoom writes NAME.transcript.vtt.


def find_sidecar_files(media_path: Path, languages: Sequence[str] = ()) -> list[Path]:
    """Lists the sidecar files that extraction reads, for use in cache keys.

    Args:
        media_path: Path of the media file.
        languages: Accepted language codes; see `find_transcript_file`.

    Returns:
        The paths of the transcript and the RTTM file, omitting one that is missing or inaccessible.
    """
    paths = []
    with suppress(MediaError):
        paths.append(find_transcript_file(media_path, languages))
    with suppress(MediaError):
        paths.append(find_rttm_file(media_path))
    return [path for path in paths if path]


def find_transcript_file(media_path: Path, languages: Sequence[str] = ()) -> Path | None:
    """Finds the sidecar transcript, preferring `NAME.srt` to a language-tagged file such as `NAME.en.vtt`.

    Args:
        media_path: Path of the media file.
        languages: Accepted language codes, in order of preference. If empty, any is accepted and English is preferred.

    Returns:
        The path of the transcript, or None if there is none.

    Raises:
        MediaError: If a candidate file is inaccessible.
    """
    if path := next(filter(_is_transcript, _iterate_untagged_files(media_path, TRANSCRIPT_SUFFIXES)), None):
        return path
    ranks = {
        path: (rank, TRANSCRIPT_SUFFIXES.index(path.suffix.lower()))
        for path, code in _find_tagged_transcripts(media_path).items()
        if code is not None
        and path.suffix.lower() in TRANSCRIPT_SUFFIXES
        and (rank := rank_language(code, languages)) is not None
    }
    return next(filter(_is_transcript, sorted(ranks, key=ranks.__getitem__)), None)


def has_language_tag(transcript_name: str, media_path: Path) -> bool:
    """Checks whether a transcript is a sidecar file with a language in its name, such as `NAME.en.vtt`.

    Args:
        transcript_name: The file name of the transcript, or the description of a subtitle track.
        media_path: Path of the media file.

    Returns:
        Whether the name has a language tag.
    """
    return bool(_find_tagged_transcripts(media_path).get(media_path.with_name(transcript_name)))


def find_rttm_file(media_path: Path) -> Path | None:
    """Finds `NAME.rttm`, or a name that keeps the media suffix, such as `NAME.wav.rttm`.

    Args:
        media_path: Path of the media file.

    Returns:
        The path, or None if there is no such file.

    Raises:
        MediaError: If the file is inaccessible.
    """
    return next(_iterate_untagged_files(media_path, (".rttm", f"{media_path.suffix}.rttm")), None)


def read_transcript(media_path: Path, languages: Sequence[str] = ()) -> ParsedTranscript | None:
    """Finds and parses the sidecar transcript of a media file.

    Args:
        media_path: Path of the media file.
        languages: Accepted language codes; see `find_transcript_file`.

    Returns:
        The transcript, or None if there is none.

    Raises:
        MediaError: If the transcript is too large, unreadable, not UTF-8, or malformed.
    """
    path = find_transcript_file(media_path, languages)
    if path is None:
        return None
    return _PARSER_BY_SUFFIX[path.suffix.lower()](path, read_sidecar_text(path))._replace(name=path.name)


def read_sidecar_text(path: Path) -> str:
    """Reads a UTF-8 sidecar file.

    Args:
        path: Path of the file.

    Returns:
        The text, with universal newlines.

    Raises:
        MediaError: If the file is unreadable, larger than `MAX_TRANSCRIPT_BYTES`, or not UTF-8.
    """
    try:
        size = path.stat().st_size
        if size > MAX_TRANSCRIPT_BYTES:
            raise MediaError(path, f"size {size:,} bytes exceeds the limit of {MAX_TRANSCRIPT_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = None
    except OSError as error:
        raise MediaError(path, f"cannot be read ({error.strerror})") from None
    if text is None or "\0" in text:
        raise MediaError(path, "not UTF-8 text; save it with UTF-8 encoding")
    return text


def describe_unused_file(error: MediaError) -> str:
    """Formats the note for an unreadable sidecar file or subtitle track.

    Args:
        error: The error from reading it.

    Returns:
        A message with the file name, without its directory, and the cause.
    """
    return f"{Path(str(error.path)).name} was not used: {error.cause}"


def describe_unselected_transcripts(media_path: Path) -> Iterator[str]:
    """Explains why `find_transcript_file` selected none of the files that are named after a media file.

    Args:
        media_path: Path of the media file.

    Yields:
        One note per file, except for files that are not transcripts, such as metadata.
    """
    for path in _find_tagged_transcripts(media_path):
        if path.suffix.lower() in _UNSUPPORTED_SUFFIXES or _is_vobsub(path):
            yield f"{path.name} was not used: its format is not supported; convert it to .srt, .vtt or .txt"
        elif _is_transcript(path):
            yield f"{path.name} was not used: the tag in its name is not a language of the model, or is 'forced'"


def _iterate_untagged_files(media_path: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    for suffix in suffixes:
        for spelling in (suffix, suffix.upper()):
            path = media_path.with_name(media_path.stem + spelling)
            if _check_file_exists(path):
                yield path


def _check_file_exists(path: Path) -> bool:
    try:
        return is_file(path)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:  # The sidecar suffix is longer than the media suffix.
            return False
        raise MediaError(path, f"cannot be read ({error.strerror})") from None


def _is_transcript(path: Path) -> bool:
    """Excludes the other file types that share a suffix with a transcript format."""
    suffix = path.suffix.lower()
    if suffix not in (".json", ".tsv", ".txt"):
        return not _is_vobsub(path)
    try:
        with path.open("rb") as file:
            if suffix == ".txt":  # `predict --output NAME.txt` writes CSV.
                return not {b"text", b"prediction"} <= set(file.readline(10_000).strip().split(b","))
            content = file.read(MAX_TRANSCRIPT_BYTES)
    except OSError:
        return suffix == ".txt"
    # Only ASCII keys are inspected, so a transcript in any encoding is recognized, and later rejected with a note.
    return is_whisper_output(path, content.replace(b"\0", b"").decode("ascii", errors="ignore"))


def _is_vobsub(path: Path) -> bool:
    return path.suffix.lower() == ".sub" and path.with_suffix(".idx").exists()


def _find_tagged_transcripts(media_path: Path) -> dict[Path, str | None]:
    """Lists the candidate files, including those in unsupported formats, with the language code of each.

    The code is "" if the file name has no language, and None if the name has another tag, such as "forced".
    """
    directory = media_path.parent
    try:
        names_by_prefix = _index_transcript_names(directory.absolute(), directory.stat().st_mtime_ns)
    except OSError:  # The directory does not exist or cannot be listed.
        return {}
    transcripts: dict[Path, str | None] = {}
    for name in names_by_prefix.get(media_path.name.partition(".")[0], ()):
        path = media_path.with_name(name)
        if path.stem in (media_path.stem, media_path.name):
            transcripts[path] = ""
        elif path.stem.startswith(f"{media_path.stem}."):
            tags = path.stem.removeprefix(f"{media_path.name}.").removeprefix(f"{media_path.stem}.").lower().split(".")
            # If talk.part2.mp4 exists, talk.part2.srt is its transcript and not a transcript of talk.mp4.
            if not _check_file_exists(media_path.with_name(f"{media_path.stem}.{tags[0]}{media_path.suffix}")):
                transcripts[path] = _parse_language_tags(tags)
    return transcripts


def _parse_language_tags(tags: list[str]) -> str | None:
    if "forced" in tags:  # Forced subtitles cover only the dialogue that is in another language.
        return None
    if _GENERIC_TAGS.issuperset(tags):
        return ""
    codes = (get_language_code(tag.partition(" ")[0]) for tag in tags)
    return next(filter(None, codes), None)


@lru_cache(16)  # Avoids listing a directory once per media file. `mtime_ns` invalidates the cache.
def _index_transcript_names(directory: Path, mtime_ns: int) -> dict[str, list[str]]:
    """Groups the transcript file names in `directory` by the text before their first period."""
    names = [path.name for path in directory.iterdir()]
    names.sort(key=lambda name: (len(name), name))
    names_by_prefix = defaultdict(list)
    for name in names:
        if name.lower().endswith(TRANSCRIPT_SUFFIXES + _UNSUPPORTED_SUFFIXES):
            names_by_prefix[name.partition(".")[0]].append(name)
    return names_by_prefix
