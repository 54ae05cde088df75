"""The state of one file as it passes through the extraction stages."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import Event
from typing import Any, NamedTuple

from hf_msa.common.errors import InputError, MediaError
from hf_msa.extraction.extractor import Extractor
from hf_msa.extraction.speech import ChannelWindow, DetectedSpeech
from hf_msa.extraction.utterances import (
    MAX_SINGLE_CLIP_SECONDS,
    Utterance,
    merge_utterances,
    segment_asr_words,
    segment_transcript,
    select_cues,
)
from hf_msa.media.asr import FAILED_DECODE_REASON
from hf_msa.media.decoding import MediaFile, resolve_time_range
from hf_msa.media.in_memory import materialize_media
from hf_msa.media.languages import describe_unsupported_language
from hf_msa.media.rttm import read_speaker_turns
from hf_msa.media.segmentation import MAX_UTTERANCE_SECONDS
from hf_msa.media.speakers import Diarization
from hf_msa.media.subtitles import CENSORED_WORD
from hf_msa.media.transcript_matching import contradicts_speech
from hf_msa.media.transcript_selection import Transcript, detect_unsupported_language, select_transcript
from hf_msa.media.transcripts import has_language_tag
from hf_msa.media.words import Word

CENSORED_WORD_REASON = "the transcript masks a word, which ASR could not recover"
MAX_CACHED_TRANSCRIPT_CHECKS = 256
FULL_RANGE_TOLERANCE_SECONDS = 0.5  # Allows for a rounded `end`.


class MediaRequest(NamedTuple):
    """A file to extract clips from.

    Attributes:
        media: A path, or in-memory media.
        text: The transcript. If None, a sidecar file, a subtitle track or ASR provides it. A file of up to
            `MAX_SINGLE_CLIP_SECONDS` with `text` is one clip.
        start: Start time in seconds. If it or `end` is set, the range is one clip.
        end: End time in seconds.
    """

    media: Any
    text: str | None = None
    start: float | None = None
    end: float | None = None


class Recording(ExitStack):
    """Turns one request into clips. Call `open`, and then `read_windows` and `build_clips` for each section.

    These methods store a `MediaError` in `error` instead of raising it, and do nothing after an error.

    Args:
        request: The file and its options.
        extractor: The extraction models.

    Attributes:
        sections: The frame ranges that need ASR, or [None] if there are none.
        error: Why the file is unreadable, or None.
    """

    def __init__(self, request: MediaRequest, extractor: Extractor) -> None:
        super().__init__()
        self.sections: Sequence[slice | None] = [None]
        self.error: MediaError | None = None
        self._request = request
        self._extractor = extractor
        self._speech: DetectedSpeech | None = None
        self._pending_utterances: list[Utterance] = []
        self._has_clips = False
        self._asr_error: InputError | None = None

    def open(self, cancel_event: Event) -> None:
        """Probes the file, selects its transcript, and detects its speech. Can run in a worker thread.

        Args:
            cancel_event: Aborts the speech detection when it is set.
        """
        request = self._request
        with self._capture_error():
            path = self.enter_context(materialize_media(request.media))
            media = self._media = self.enter_context(MediaFile(path))
            has_range = request.start is not None or request.end is not None
            self._is_short = media.duration <= MAX_SINGLE_CLIP_SECONDS
            self._is_single_clip = has_range or (request.text is not None and self._is_short)
            self._start, self._end = 0.0, media.duration
            if has_range:
                self._start, self._end = resolve_time_range(media, request.start or 0.0, request.end)
            self._transcript = self._select_transcript() if request.text is None else Transcript(request.text)
            needs_speech = self._transcript.content is None or bool(self._transcript.reason) or not self._is_single_clip
            self._diarization = Diarization(read_speaker_turns(media) if needs_speech else [])
            if media.audio and needs_speech:
                # ASR reads ahead of the feature extraction, so it needs its own position in a long file.
                reader = media if self._is_short else self.enter_context(MediaFile(path))
                self._speech = DetectedSpeech(reader, self._start, self._end, cancel_event)
                if self._transcript.reason and self._speech.get_ranges():
                    media.add_note(f"{self._transcript.reason}, so the speech was transcribed")
                    self._transcript = Transcript(None)
                if self._transcript.content is None:
                    self.sections = self._speech.sections

    def read_windows(self, section: slice | None) -> list[ChannelWindow]:
        """Reads the ASR inputs of a section.

        Args:
            section: An item of `sections`.

        Returns:
            The windows with their channels.
        """
        with self._capture_error():
            if section and self._speech and not self.error:
                return self._speech.read_windows(section)
        return []

    def build_clips(
        self, channels: Sequence[int | None], transcripts: Sequence[list[Word]], is_last_section: bool
    ) -> Iterator[dict[str, Any]]:
        """Segments the text of a section, and extracts the features of each utterance.

        Args:
            channels: The channel of each window that `read_windows` returned.
            transcripts: The ASR words of each window.
            is_last_section: Whether no section follows.

        Yields:
            The clips of `Extractor.extract_clip` in order of start, with `speaker` and `transcript_confidence`, and
            `notes` if the file has warnings. A clip that cannot be scored has a `reason` and no features.
        """
        if self.error:
            return
        with self._capture_error():
            self._pending_utterances += segment_asr_words(channels, transcripts, self._diarization)
            if self._is_single_clip and not is_last_section:
                return
            utterances, self._pending_utterances = self._pending_utterances, []
            if self._transcript.reason:
                utterances = [Utterance("", self._start, self._end, reason=self._transcript.reason)]
            elif self._is_single_clip:
                utterances = [self._build_single_utterance(utterances)]
            else:
                utterances = self._complete_utterances(utterances, is_last_section)
            for utterance in utterances:
                self._has_clips = True
                yield self._build_clip(utterance)

    def _select_transcript(self) -> Transcript:
        transcript = select_transcript(self._media, self._extractor.languages)
        if transcript.content is None or transcript.reason:
            return transcript
        if isinstance(transcript.content, str) and not self._is_full_range:
            self._media.add_note(
                "the plain-text transcript has no timestamps, so the time range was transcribed with ASR"
            )
            return Transcript(None)
        is_mismatched = self._media.audio and self._detect_transcript_mismatch(transcript.content)
        if self._asr_error:
            self._media.add_note(f"{transcript.name} was not compared with the speech: {self._asr_error}")
        if not is_mismatched:
            return transcript
        # Subtitles with a language tag, such as NAME.en.vtt, can be a translation, whose words differ from the speech.
        if has_language_tag(transcript.name, self._media.path):
            self._media.add_note(f"{transcript.name} does not match the speech, and was scored as a translation")
            return transcript
        self._media.add_note(f"{transcript.name} does not match the speech, so the speech was transcribed")
        return Transcript(None)

    def _detect_transcript_mismatch(self, content: Any) -> bool:
        """Returns the result of `contradicts_speech`, which is cached because many table rows can share a file."""
        checks = self._extractor.transcript_checks
        stat = self._media.path.stat()
        key = (self._media.path.resolve(), stat.st_size, stat.st_mtime_ns, hash(tuple(content)))
        is_mismatched = checks.get(key)
        if is_mismatched is None:
            is_mismatched = contradicts_speech(content, self._media.duration, self._transcribe_range)
            if len(checks) >= MAX_CACHED_TRANSCRIPT_CHECKS:
                checks.clear()
            if not self._asr_error:
                checks[key] = is_mismatched
        return is_mismatched

    def _transcribe_range(self, start: float, end: float, channel: int | None = None) -> list[Word]:
        """Runs ASR on a short range, outside the shared batches. Returns no words if the model cannot be loaded."""
        speech = DetectedSpeech(self._media, start, end)
        windows = [
            window
            for section in speech.sections
            for window_channel, window in speech.read_windows(section)
            if channel is None or window_channel in (channel, None)
        ]
        if not windows or self._asr_error:
            return []
        try:
            transcriber = self._extractor.transcriber
        except InputError as error:  # A file with a transcript can be scored without ASR.
            self._asr_error = error
            return []
        return [word for words in transcriber(windows) for word in words]

    @property
    def _is_full_range(self) -> bool:
        return self._start == 0 and self._end > self._media.duration - FULL_RANGE_TOLERANCE_SECONDS

    def _build_single_utterance(self, utterances: list[Utterance]) -> Utterance:
        content = self._transcript.content
        if isinstance(content, str):
            utterances = [Utterance(content, self._start, self._end)]
        elif content:
            end = float("inf") if self._is_full_range else self._end
            utterances = select_cues(content, self._start, end, self._media.duration)
        for utterance in utterances:
            if utterance.reason == FAILED_DECODE_REASON:
                self._media.add_note(f"{utterance.reason} from {utterance.start:.1f} s to {utterance.end:.1f} s")
        utterances = [utterance for utterance in utterances if utterance.reason != FAILED_DECODE_REASON]
        return merge_utterances(utterances, self._start, self._end)

    def _complete_utterances(self, utterances: list[Utterance], is_last_section: bool) -> list[Utterance]:
        """Adds the utterances of a provided transcript, or fixed-length ones if the file has no words."""
        if self._transcript.content:
            utterances = segment_transcript(
                self._extractor, self._media, self._transcript, self._speech, self._diarization
            )
        has_features = bool(self._extractor.settings.kinds)
        if len(utterances) == 1 and self._is_short and has_features:
            # The features of a training clip also cover the whole file.
            return [utterances[0]._replace(start=self._start, end=self._end, channel=None)]
        if utterances or self._has_clips or not is_last_section:
            return utterances
        if self._is_short:
            return [Utterance("", self._start, self._end)]
        starts = range(0, int(self._end), int(MAX_UTTERANCE_SECONDS))
        return [Utterance("", start, start + MAX_UTTERANCE_SECONDS) for start in starts]

    def _build_clip(self, utterance: Utterance) -> dict[str, Any]:
        media = self._media
        start = max(0, min(utterance.start, media.duration - 0.01))
        utterance = utterance._replace(start=start, end=min(utterance.end, media.duration))
        if self._transcript.name:
            utterance = self._resolve_utterance_text(utterance)
        if utterance.reason:
            clip = {"text": utterance.text, "start": utterance.start, "end": utterance.end, "reason": utterance.reason}
        else:
            clip = self._extractor.extract_clip(
                media, utterance.text, utterance.start, utterance.end, utterance.channel
            )
        clip |= {"speaker": utterance.speaker, "transcript_confidence": utterance.confidence}
        return clip | {"notes": list(media.notes)} if media.notes else clip

    def _resolve_utterance_text(self, utterance: Utterance) -> Utterance:
        """Abstains on text in an unsupported language, and replaces text with a masked word by ASR output."""
        languages = self._extractor.languages
        if self._transcript.has_mixed_languages and (code := detect_unsupported_language(utterance.text, languages)):
            reason = describe_unsupported_language("the transcript here", code, languages)
            return utterance._replace(text="", reason=reason)
        if CENSORED_WORD not in utterance.text:
            return utterance
        words = []
        if self._media.audio:
            words = self._transcribe_range(utterance.start, utterance.end, utterance.channel)
        recognized = merge_utterances(segment_asr_words([None], [words], Diarization([])), 0, 0)
        # If the word is bleeped in the audio too, ASR omits it.
        if len(recognized.text.split()) < len(utterance.text.split()) or "*" in recognized.text:
            return utterance._replace(reason=CENSORED_WORD_REASON)
        self._media.add_note(f"{self._transcript.name} masks words, so their utterances were transcribed")
        return utterance._replace(text=recognized.text, confidence=recognized.confidence)

    @contextmanager
    def _capture_error(self) -> Iterator[None]:
        try:
            yield
        except MediaError as original_error:
            try:
                with self:  # `materialize_media` removes its temporary path from the error.
                    raise original_error
            except MediaError as error:
                self.error = error
