"""Selection and validation of the transcript of a media file."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hf_msa.common.errors import MediaError
from hf_msa.common.iteration import batched
from hf_msa.media.decoding import MediaFile
from hf_msa.media.languages import describe_unsupported_language, detect_language
from hf_msa.media.subtitle_tracks import read_subtitle_track
from hf_msa.media.subtitles import ParsedTranscript, TimedText, describe_skipped_entries
from hf_msa.media.transcripts import describe_unselected_transcripts, describe_unused_file, read_transcript

WORDS_PER_LANGUAGE_CHUNK = 40


class Transcript(NamedTuple):
    """The transcript selected for a media file.

    Attributes:
        content: Plain text or subtitle cues. None if the audio must be transcribed with ASR.
        reason: The reason to abstain on the file, or None.
        has_mixed_languages: Whether some chunks, but at most half, are in an unsupported language.
        name: The file name or subtitle track, for use in notes.
        word_speakers: The speaker of each word of `content.split()`. None unless `content` is labeled plain text.
    """

    content: str | list[TimedText] | None
    reason: str | None = None
    has_mixed_languages: bool = False
    name: str = ""
    word_speakers: list[str | None] | None = None


def select_transcript(media: MediaFile, languages: Sequence[str]) -> Transcript:
    """Loads the sidecar transcript, or else an embedded subtitle track, and checks its timestamps and language.

    Args:
        media: The open file. Unreadable or unused transcripts and cues are reported in its `notes`.
        languages: Codes of the supported languages. If empty, the language is not checked.

    Returns:
        The transcript and the result of the language check. Its `content` is None if there is no usable transcript.
    """
    try:
        parsed = read_transcript(media.path, languages) or read_subtitle_track(media.path, languages)
        if parsed is None:
            for note in describe_unselected_transcripts(media.path):
                media.add_note(note)
            return Transcript(None)
    except MediaError as error:
        media.add_note(describe_unused_file(error))
        return Transcript(None)
    if parsed.skipped:
        media.add_note(describe_skipped_entries(parsed.name, parsed.skipped))
    transcript = _build_transcript(media, parsed)
    if not transcript.content:
        media.add_note(f"{parsed.name} has no words for this file, so the speech was transcribed")
        return Transcript(None)
    return _check_language(media, transcript, languages)


def detect_unsupported_language(text: str, languages: Sequence[str]) -> str | None:
    """Checks the language of a text.

    Args:
        text: The text to identify.
        languages: Codes of the supported languages. If empty, every language is supported.

    Returns:
        The detected language code if it is unsupported. None if it is supported or cannot be identified.
    """
    if not languages:
        return None
    code = detect_language(text)
    return None if code in languages else code


def _build_transcript(media: MediaFile, parsed: ParsedTranscript) -> Transcript:
    cues = [cue for cue in parsed.cues if _is_within_duration(cue, media.duration)]
    # Zoom's saved captions have the time of day, which does not locate them in the recording.
    has_time_of_day = all(math.isinf(cue.end) and cue.start >= media.duration for cue in parsed.cues)
    if not parsed.is_timed or has_time_of_day:
        speakers = [cue.speaker for cue in parsed.cues for _ in cue.text.split()]
        text = " ".join(cue.text for cue in parsed.cues)
        return Transcript(text, name=parsed.name, word_speakers=speakers if any(speakers) else None)
    if dropped_count := len(parsed.cues) - len(cues):
        media.add_note(
            f"{dropped_count} of {len(parsed.cues)} cues in {parsed.name} lie past the end of the media, "
            "and were not scored"
        )
    return Transcript(cues, name=parsed.name)


def _check_language(media: MediaFile, transcript: Transcript, languages: Sequence[str]) -> Transcript:
    content = transcript.content or ""
    text = content if isinstance(content, str) else " ".join(cue.text for cue in content)
    chunks = [" ".join(words) for words in batched(text.split(), WORDS_PER_LANGUAGE_CHUNK)]
    unsupported_codes = [code for chunk in chunks if (code := detect_unsupported_language(chunk, languages))]
    if not unsupported_codes:
        return transcript
    if len(unsupported_codes) > len(chunks) / 2:
        reason = describe_unsupported_language(transcript.name, unsupported_codes[0], languages)
        return transcript._replace(reason=reason)
    media.add_note(describe_unsupported_language(f"part of {transcript.name}", unsupported_codes[0], languages))
    return transcript._replace(has_mixed_languages=True)


def _is_within_duration(cue: TimedText, duration: float) -> bool:
    """Allows `cue` to end after `duration` if half of the cue, or 0.1 s per word, is inside the file."""
    min_overlap_seconds = min((cue.end - cue.start) / 2, 0.1 * len(cue.text.split()))
    return duration - cue.start > min_overlap_seconds
