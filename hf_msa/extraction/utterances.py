"""Utterances with text, times and speakers, from ASR output or from a provided transcript."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, groupby, pairwise, repeat
from statistics import fmean
from typing import NamedTuple

from hf_msa.extraction.extractor import Extractor
from hf_msa.extraction.speech import DetectedSpeech
from hf_msa.media.decoding import MediaFile
from hf_msa.media.segmentation import MIN_LONG_PAUSE_SECONDS, is_sentence_boundary, segment_utterances
from hf_msa.media.speakers import Diarization, find_active_channel
from hf_msa.media.subtitles import TimedText
from hf_msa.media.transcript_matching import find_uncovered_speech
from hf_msa.media.transcript_selection import Transcript
from hf_msa.media.words import Word, interpolate_words, join_words, split_text

MAX_SINGLE_CLIP_SECONDS = 30  # A file up to this duration can be one clip, like the rows of a training table.
MIN_UTTERANCE_SECONDS = 0.1
ALIGNMENT_MARGIN_SECONDS = 0.1  # CTC timestamps exclude the onset and the decay of a word.
MAX_WORDS_PER_SENTENCE = 40  # A transcript with a higher mean is treated as unpunctuated.


class Utterance(NamedTuple):
    """A sentence or another short unit of one speaker's speech.

    Attributes:
        text: The words.
        start: Start time in seconds.
        end: End time in seconds.
        speaker: The speaker's name in a transcript or RTTM file, else `channel_N`, else None.
        channel: The audio channel that carries the utterance, or None if the channels are not separate.
        confidence: The mean probability of the ASR words. None for a provided transcript.
        reason: Why the utterance cannot be scored, or None.
    """

    text: str
    start: float
    end: float
    speaker: str | None = None
    channel: int | None = None
    confidence: float | None = None
    reason: str | None = None


def segment_asr_words(
    channels: Sequence[int | None], transcripts: Sequence[list[Word]], diarization: Diarization
) -> list[Utterance]:
    """Builds the utterances of a section.

    Args:
        channels: The channel of each ASR window. Windows are ordered by channel and then by time.
        transcripts: The words of each window.
        diarization: The speaker turns of the recording.

    Returns:
        The utterances, sorted by start.
    """
    utterances = []
    for channel, pairs in groupby(zip(channels, transcripts, strict=True), lambda pair: pair[0]):
        sentences = list(segment_utterances(word for _, words in pairs for word in words))
        utterances += [_build_utterance(words, channel) for words in diarization.assign_speakers(sentences)]
    return sorted(utterances, key=lambda utterance: utterance.start)


def segment_transcript(
    extractor: Extractor,
    media: MediaFile,
    transcript: Transcript,
    speech: DetectedSpeech | None,
    diarization: Diarization,
) -> list[Utterance]:
    """Builds the utterances of a provided transcript. Only an untimed transcript needs forced alignment.

    Args:
        extractor: Provides the aligner.
        media: The open file. Speech that the cues do not cover is reported in its `notes`.
        transcript: A transcript with content.
        speech: The speech of the whole file, or None if it has no audio.
        diarization: The speaker turns of the recording.

    Returns:
        The utterances, sorted by start.
    """
    if isinstance(transcript.content, list):
        speech_ranges = speech.get_ranges() if speech else []
        words = [
            word
            for cue_words in interpolate_words(transcript.content, speech_ranges, media.duration)
            for word in _assign_channel(cue_words, speech)
        ]
        for start, end in find_uncovered_speech(words, speech_ranges, media.duration):
            media.add_note(f"the audio from {start:.0f} s to {end:.0f} s has no subtitles, and was not scored")
        sentences = list(segment_utterances(words))
        margin_seconds = 0.0
    else:
        sentences = [_assign_channel(words, speech) for words in _align_sentences(extractor, media, transcript)]
        margin_seconds = ALIGNMENT_MARGIN_SECONDS
    utterances = [
        _build_utterance(words, words[0].channel, margin_seconds) for words in diarization.assign_speakers(sentences)
    ]
    return sorted(utterances, key=lambda utterance: utterance.start)


def select_cues(cues: Sequence[TimedText], start: float, end: float, duration: float) -> list[Utterance]:
    """Selects the text of a time range.

    Args:
        cues: The cues of the whole file, sorted by start.
        start: Start time in seconds.
        end: End time in seconds.
        duration: The duration of the file in seconds.

    Returns:
        The cues whose midpoint is in the range. Cues without an end time are selected word by word.
    """
    spans: Iterable[TimedText | Word] = cues
    if any(math.isinf(cue.end) for cue in cues):
        spans = chain.from_iterable(interpolate_words(cues, [], duration))
    return [
        Utterance(span.text.strip(), span.start, span.end, span.speaker)
        for span in spans
        if start <= (span.start + span.end) / 2 < end
    ]


def merge_utterances(utterances: Sequence[Utterance], start: float, end: float) -> Utterance:
    """Combines the utterances of a time range into one.

    Args:
        utterances: The utterances in order. May be empty.
        start: Start time in seconds.
        end: End time in seconds.

    Returns:
        An utterance without a channel, which has a speaker only if all of `utterances` have the same one. If any
        has a `reason`, the result has that reason and no text.
    """
    speakers = {utterance.speaker for utterance in utterances}
    speaker = speakers.pop() if len(speakers) == 1 else None
    for utterance in utterances:
        if utterance.reason:
            return Utterance("", start, end, speaker, reason=utterance.reason)
    confidences = [utterance.confidence for utterance in utterances if utterance.confidence is not None]
    text = " ".join(utterance.text for utterance in utterances)
    return Utterance(text, start, end, speaker, confidence=round(fmean(confidences), 3) if confidences else None)


def _assign_channel(words: list[Word], speech: DetectedSpeech | None) -> list[Word]:
    channel = find_active_channel(speech.streams, words[0].start, words[-1].end) if speech else None
    return [word._replace(channel=channel) for word in words]


def _align_sentences(extractor: Extractor, media: MediaFile, transcript: Transcript) -> list[list[Word]]:
    tokens = str(transcript.content).split()
    words = [
        Word(text, 0, media.duration, speaker)
        for token, speaker in zip(tokens, transcript.word_speakers or repeat(None), strict=False)
        for text in split_text(token)
    ]
    boundary_count = sum(
        word.speaker != next_word.speaker or is_sentence_boundary(word.text, next_word.text)
        for word, next_word in pairwise(words)
    )
    if words and not boundary_count and media.duration <= MAX_SINGLE_CLIP_SECONDS:
        return [words]
    spans = extractor.align_words(media, [word.text for word in words], 0, media.duration)
    aligned_words = (word._replace(start=span.start, end=span.end) for word, span in zip(words, spans, strict=True))
    # The aligner leaves gaps around numbers and symbols, so segment by punctuation if there is any.
    if boundary_count and len(words) <= MAX_WORDS_PER_SENTENCE * (boundary_count + 1):
        return list(segment_utterances(aligned_words, MIN_LONG_PAUSE_SECONDS))
    return list(segment_utterances(aligned_words))


def _build_utterance(words: list[Word], channel: int | None, margin_seconds: float = 0) -> Utterance:
    speaker = words[0].speaker
    if speaker is None and channel is not None:
        speaker = f"channel_{channel}"
    start = max(0, words[0].start - margin_seconds)
    end = max(start + MIN_UTTERANCE_SECONDS, *(word.end + margin_seconds for word in words))
    probabilities = [word.probability for word in words if word.probability is not None]
    confidence = round(fmean(probabilities), 3) if probabilities else None
    return Utterance(join_words(words), round(start, 2), round(end, 2), speaker, channel, confidence, words[0].reason)
