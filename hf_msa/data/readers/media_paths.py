"""Resolution of each table row's media file, from the `media` column, a sibling Raw/ directory or MELD's layout."""

from collections import Counter, defaultdict
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_directory
from hf_msa.data.parsing import add_error_location, parse_text
from hf_msa.data.readers.table import build_clip_records
from hf_msa.data.records import ClipRecord
from hf_msa.data.tables.table import Table, parse_split_from_path
from hf_msa.media.formats import MEDIA_SUFFIXES, has_media_suffix

# The published name of each split's directory, then the name of its archive. File names repeat across the splits.
_MELD_DIRECTORIES_BY_SPLIT = {
    "train": ("train_splits", "train"),
    "validation": ("dev_splits_complete", "dev"),
    "test": ("output_repeated_splits_test", "test"),
}


class MediaSource(NamedTuple):
    """The media file of one table row.

    Attributes:
        path: The file, which may not exist.
        is_trimmed: Whether the file contains only this clip, in which case the row's start and end are ignored.
    """

    path: Path
    is_trimmed: bool


def find_media_sources(table: Table) -> list[MediaSource]:
    """Finds the media file of each row.

    Args:
        table: The clip table. A note is appended if Raw/ contains media files but none matches a row.

    Returns:
        One source per row, or an empty list if the table has no media.

    Raises:
        InputError: If a media path is empty, or a row matches files in multiple directories.
    """
    if "media" in table.columns:
        return [MediaSource(_resolve_media_cell(table, location), is_trimmed=False) for location in table.rows]
    if table.has_dialogues and (meld_sources := _find_meld_sources(table)):
        return meld_sources
    raw_directory = next(filter(is_directory, (table.base_directory / name for name in ("Raw", "raw"))), None)
    if raw_directory is None:
        return []
    paths_by_name = _index_media_files(raw_directory)
    if not paths_by_name:
        return []

    clips = build_clip_records(table) if table.columns & {"id", "video_id", "clip_id"} else []
    clip_counts = Counter(clip.video_id for clip in clips)
    matches = [_match_media_file(clip, paths_by_name, clip_counts[clip.video_id] == 1) for clip in clips]
    if not any(matches):
        table.notes.append(f"No file name in {raw_directory.name}/ matches a row id; the table was read without media.")
        return []
    media_sources = []
    for clip, match in zip(clips, matches, strict=True):
        # For an unmatched row, use the expected path so that extraction reports the file as missing.
        expected_path = raw_directory / clip.video_id / clip.clip_id if clip.has_video else raw_directory / clip.id
        media_sources.append(match or MediaSource(expected_path, is_trimmed=True))
    return media_sources


def _find_meld_sources(table: Table) -> list[MediaSource]:
    """Maps each row to `diaN_uttM` in the directory of its split. Returns [] if no split has a directory of clips."""
    split_path = parse_split_from_path(table.path)
    default_split = split_path.split if split_path else ""
    clips = build_clip_records(table)
    paths_by_split = {
        split: _index_meld_split(table.base_directory, split)
        for split in {clip.split or default_split for clip in clips} & _MELD_DIRECTORIES_BY_SPLIT.keys()
    }
    if not any(paths_by_split.values()):
        return []
    media_sources = []
    for clip in clips:
        split = clip.split or default_split
        dialogue_id = clip.video_id.rpartition("/")[2]  # A merged table prefixes the dialogue id with the split.
        name = f"dia{dialogue_id}_utt{clip.clip_id}"
        # For an unmatched row, use the expected path so that extraction reports the file as missing.
        expected_path = table.base_directory / _MELD_DIRECTORIES_BY_SPLIT[split][0] / f"{name}.mp4"
        media_sources.append(MediaSource(paths_by_split[split].get(name, expected_path), is_trimmed=True))
    return media_sources


def _index_meld_split(base_directory: Path, split: str) -> dict[str, Path]:
    """Indexes the clips of a split by stem. Their directory may be nested, as in MELD.Raw/train/train_splits/."""
    for parent_pattern, name in product(("", "*/", "*/*/"), _MELD_DIRECTORIES_BY_SPLIT[split]):
        paths = sorted(filter(has_media_suffix, base_directory.glob(f"{parent_pattern}{name}/dia*_utt*")))
        if paths:
            return {path.stem: path for path in sorted(paths, key=_get_format_rank, reverse=True)}
    return {}


def _get_format_rank(path: Path) -> int:
    """Returns a sort key with video formats first, so that 1.mp4 takes precedence over 1.wav."""
    return MEDIA_SUFFIXES.index(path.suffix.lower())


def _resolve_media_cell(table: Table, location: str) -> Path:
    with add_error_location(location):
        cell = table.rows[location]["media"]
        if not cell:
            raise InputError("the media path is empty")
        return table.resolve_path(parse_text(cell))


def _index_media_files(directory: Path) -> dict[str, list[Path]]:
    """Indexes the media files up to three levels below `directory` by `stem` and by `parent/stem`."""
    paths_by_name: dict[str, list[Path]] = defaultdict(list)
    paths = chain.from_iterable(directory.glob(pattern) for pattern in ("*", "*/*", "*/*/*"))
    for path in filter(has_media_suffix, paths):
        paths_by_name[path.stem].append(path)
        paths_by_name[f"{path.parent.name}/{path.stem}"].append(path)
    return paths_by_name


def _match_media_file(clip: ClipRecord, paths_by_name: dict[str, list[Path]], is_only_clip: bool) -> MediaSource | None:
    candidate_names = [f"{clip.video_id}{separator}{clip.clip_id}" for separator in "/_-"]
    candidate_names.append(clip.id)
    if not clip.clip_id.isdigit():  # A numeric clip_id is not unique across videos.
        candidate_names.append(clip.clip_id)
    if clip.span or is_only_clip:
        candidate_names.append(clip.video_id)
    name = next((name for name in candidate_names if name in paths_by_name), None)
    if name is None:
        return None
    paths = paths_by_name[name]
    if len({path.parent for path in paths}) > 1:
        raise InputError(f"{clip.location}: multiple files are named {name}; add a media column with each row's path")
    path = min(paths, key=_get_format_rank)
    return MediaSource(path, is_trimmed=name != clip.video_id or not clip.has_video)
