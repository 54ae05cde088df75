"""Per-tab state of the demo: the uploaded files and the current inference run."""

import html
import re
import shutil
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from urllib.parse import quote

from hf_msa.common.errors import InputError
from hf_msa.evaluation.attribution import explain_incrementally, probe_media
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.media.formats import is_media_file
from hf_msa.media.languages import get_language_code
from hf_msa.media.transcripts import TRANSCRIPT_SUFFIXES, find_transcript_file
from hf_msa.reporting.error_formatting import format_error
from hf_msa.reporting.explanation import Explanation
from hf_msa.reporting.html import format_timestamp, render_result

# The uploaded file of each input, or None. The keys are "media" and those of `SUFFIXES_BY_SIDECAR_INPUT`.
type InputPaths = dict[str, str | None]

SUFFIXES_BY_SIDECAR_INPUT = {"transcript": TRANSCRIPT_SUFFIXES, "speakers": (".rttm",)}
# Gradio interprets these characters as template syntax anywhere in the HTML.
_TEMPLATE_ESCAPE_TABLE = str.maketrans({character: f"&#{ord(character)};" for character in "{}$`@\\"})
_inference_lock = Lock()


class Session:
    """Holds the state of one browser tab, which has at most one active run.

    Attributes:
        uploads: All files that the tab has uploaded.
        current_run: The input paths of the displayed run, or None if there is none or it was canceled.
    """

    def __init__(self) -> None:
        self.uploads: set[str | None] = set()
        self.current_run: InputPaths | None = None
        self._last_scored_paths: InputPaths = {}

    def record_upload(self, input_name: str, path: str | None) -> None:
        """Records a change of a file input.

        Args:
            input_name: "media" or a key of `SUFFIXES_BY_SIDECAR_INPUT`.
            path: The new value of that input, or None if it was cleared.
        """
        self.uploads.add(path)
        if path is None and input_name != "media":
            self._last_scored_paths.pop(input_name, None)

    def find_stale_sidecars(self, paths: InputPaths) -> list[str]:
        """Finds the sidecar files that belong to a previous media file. A file that was never scored is not stale.

        Args:
            paths: The current value of each input.

        Returns:
            The names of the inputs whose file was scored with another media file.
        """
        scored_paths = self._last_scored_paths
        if scored_paths.get("media") == paths["media"]:
            return []
        return [name for name in SUFFIXES_BY_SIDECAR_INPUT if paths[name] and paths[name] == scored_paths.get(name)]

    def is_run_stale(self, input_name: str, path: str | None) -> bool:
        """Checks whether a change event invalidates the current run.

        The event can arrive after the click event of a run that already uses the new file.

        Args:
            input_name: "media" or a key of `SUFFIXES_BY_SIDECAR_INPUT`.
            path: The new value of that input.

        Returns:
            Whether a run exists and uses a different file.
        """
        run = self.current_run
        return run is not None and run[input_name] != path

    def cancel_run(self) -> None:
        """Cancels the current run, which stops after the utterance in progress."""
        self.current_run = None

    def close(self, paths_in_use: set[str | None]) -> None:
        """Cancels the current run and deletes the session's uploads.

        Args:
            paths_in_use: The uploads of other sessions, which are not deleted.
        """
        self.cancel_run()
        for path in self.uploads - paths_in_use:
            if path:
                Path(path).unlink(missing_ok=True)

    def score_upload(self, pipeline: MSAPipeline, paths: InputPaths) -> Iterator[tuple[str, bool]]:
        """Scores a media file. Stops early if the run is canceled or a newer run starts.

        Args:
            pipeline: The pipeline, which all sessions use.
            paths: The current value of each input. Without a transcript, ASR is used.

        Yields:
            The HTML to display, and whether the run is still in progress.
        """
        run = dict(paths)
        self.current_run = run
        self._last_scored_paths = dict(paths)
        yield _render_progress("Reading the file. The first run also downloads its models."), True
        # The server deletes its upload directory on exit, which includes these copies if the run is still active.
        upload_directory = Path(paths["media"]).parent if paths["media"] else None
        with (
            TemporaryDirectory(dir=upload_directory) as directory,
            closing(_generate_updates(pipeline, run, Path(directory))) as updates,
        ):
            is_running = True
            while is_running and self.current_run is run:
                with _inference_lock:
                    content, is_running = next(updates)
                if self.current_run is run:
                    yield content.translate(_TEMPLATE_ESCAPE_TABLE), is_running
        if self.current_run is None:
            # Clear the output: the last progress update can race with the cancel event.
            yield "", False


def _generate_updates(pipeline: MSAPipeline, paths: InputPaths, directory: Path) -> Generator[tuple[str, bool]]:
    upload_names: dict[str, str] = {}
    try:
        media_path = paths["media"]
        if not media_path or not is_media_file(media_path):
            raise InputError(
                f"expected a video or audio file, got {Path(media_path).name if media_path else 'no file'}"
            )
        # Copy the files to the empty `directory`, so that the uploads are the only sidecar files.
        path = Path(shutil.copy(media_path, directory))
        upload_names = _copy_sidecars(paths, path, pipeline.languages)
        duration_seconds, _ = probe_media(path)
        for update in explain_incrementally(pipeline, path):
            if isinstance(update, Explanation):
                _restore_names_in_explanation(update, upload_names)
                yield render_result(path.name, update, f"gradio_api/file={quote(media_path)}"), False
            else:
                status = f"Scored {format_timestamp(update)} of {format_timestamp(duration_seconds)}."
                yield _render_progress(status, update / duration_seconds), True
    except Exception as error:  # For an unhandled exception, Gradio displays only "Error".
        description = format_error(error) or f"{type(error).__name__}: {error}"
        message = html.escape(_restore_names(description.replace(f"{directory}/", ""), upload_names))
        yield f'<div class="msa"><p class="notice" role="alert">Not scored: {message}</p></div>', False


def _copy_sidecars(paths: InputPaths, media_path: Path, languages: list[str]) -> dict[str, str]:
    """Copies the sidecar uploads to the stem of `media_path`. Returns each upload's name by the name of its copy."""
    upload_names = {}
    for input_name, suffixes in SUFFIXES_BY_SIDECAR_INPUT.items():
        if not (upload := paths[input_name]):
            continue
        upload_path = Path(upload)
        suffix = upload_path.suffix.lower()
        if suffix not in suffixes:
            raise InputError(f"{upload_path.name}: expected a {input_name} file that ends in {', '.join(suffixes)}")
        # Keep a tag such as `.en`: extraction accepts tagged subtitles as a translation of the speech.
        tag = Path(upload_path.stem).suffix
        has_language_tag = input_name == "transcript" and get_language_code(tag[1:]) in languages
        copy_path = shutil.copy(upload_path, media_path.with_suffix(tag + suffix if has_language_tag else suffix))
        # Extraction ignores a JSON or TSV file with other content, without a note.
        if input_name == "transcript" and not find_transcript_file(media_path):
            raise InputError(f"{upload_path.name}: expected the {suffix} output of Whisper or WhisperX")
        upload_names[Path(copy_path).name] = upload_path.name
    return upload_names


def _restore_names_in_explanation(explanation: Explanation, upload_names: dict[str, str]) -> None:
    """Applies `_restore_names` to the notes and abstention reasons of the recording, in place."""
    recording = explanation.recording
    assert recording is not None
    recording.notes = [_restore_names(note, upload_names) for note in recording.notes]
    if recording.reason:
        recording.reason = _restore_names(recording.reason, upload_names)
    for row in recording.timeline:
        if row.get("reason"):
            row["reason"] = _restore_names(row["reason"], upload_names)


def _restore_names(message: str, upload_names: dict[str, str]) -> str:
    """Replaces the name of each sidecar copy in `message` with the name that the user uploaded."""
    if not upload_names:
        return message
    return re.sub("|".join(map(re.escape, upload_names)), lambda match: upload_names[match[0]], message)


def _render_progress(status: str, fraction: float | None = None) -> str:
    value = "" if fraction is None else f' value="{fraction:.3f}"'
    return f'<div class="msa"><progress aria-label="Scoring"{value}></progress><p role="status">{status}</p></div>'
