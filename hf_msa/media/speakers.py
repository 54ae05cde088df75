"""Assignment of utterances to the speakers of a diarization, and to audio channels."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from hf_msa.media.channels import SpeechStream
from hf_msa.media.subtitles import TimedText
from hf_msa.media.vad import FRAME_SECONDS
from hf_msa.media.words import Word

MAX_TURN_DISTANCE_SECONDS = 1.0  # A word that is farther from every turn has no speaker.
EDGE_FRAMES = 12  # The number of VAD frames before and after a cue that are compared.
MIN_TURN_SECONDS = 0.7  # A shorter speaker change inside a sentence is attributed to imprecise timestamps.


class Diarization:
    """The speaker turns of a recording.

    Args:
        turns: The start, end and speaker of each turn. Turns can overlap.
    """

    def __init__(self, turns: Sequence[TimedText]) -> None:
        self._speakers = [turn.speaker for turn in turns]
        self._starts = np.array([turn.start for turn in turns])
        self._ends = np.array([turn.end for turn in turns])

    def assign_speakers(self, utterances: Sequence[list[Word]]) -> Iterator[list[Word]]:
        """Sets the speaker of each word, and splits an utterance in which the speaker changes.

        Args:
            utterances: The utterances of one stream. Those that have a speaker are unchanged.

        Yields:
            The utterances.
        """
        candidates = [[self._find_speakers(word) for word in words] for words in utterances]
        stream_counts = Counter(speaker for lists in candidates for speakers in lists for speaker in speakers)
        for words, speaker_lists in zip(utterances, candidates, strict=True):
            if words[0].speaker is not None or not any(speaker_lists):
                yield words
                continue
            # In overlapping turns, prefer the main speaker of the utterance, then the closest turn, then the stream.
            counts = Counter(speaker for speakers in speaker_lists for speaker in speakers)
            ious = self._compute_ious(words[0].start, words[-1].end)
            ranks = {speaker: (count, ious[speaker], stream_counts[speaker]) for speaker, count in counts.items()}
            labeled_words = [
                word._replace(speaker=max(speakers or ranks, key=ranks.__getitem__))
                for word, speakers in zip(words, speaker_lists, strict=True)
            ]
            main_speaker = max(ranks, key=ranks.__getitem__)
            smoothed_words = []
            for run in _group_by_speaker(labeled_words):
                is_short = run[-1].end - run[0].start < MIN_TURN_SECONDS
                smoothed_words += [word._replace(speaker=main_speaker) for word in run] if is_short else run
            yield from _group_by_speaker(smoothed_words)

    def _compute_ious(self, start: float, end: float) -> dict[str | None, float]:
        """Returns the highest intersection over union of each speaker's turns with a range, rounded to allow ties."""
        intersections = np.minimum(self._ends, end) - np.maximum(self._starts, start)
        unions = np.maximum(self._ends, end) - np.minimum(self._starts, start)
        ious: dict[str | None, float] = defaultdict(float)
        for index in np.flatnonzero(intersections > 0):
            speaker = self._speakers[index]
            ious[speaker] = max(ious[speaker], round(float(intersections[index] / unions[index]), 1))
        return ious

    def _find_speakers(self, word: Word) -> list[str | None]:
        """Returns the speakers of the turns that contain the midpoint of `word`, or else of the nearest turn."""
        midpoint = (word.start + word.end) / 2
        distances = np.maximum(self._starts - midpoint, midpoint - self._ends).clip(0)
        max_distance = distances.min(initial=MAX_TURN_DISTANCE_SECONDS)
        return list(dict.fromkeys(self._speakers[index] for index in np.flatnonzero(distances <= max_distance)))


def find_active_channel(streams: Sequence[SpeechStream], start: float, end: float) -> int | None:
    """Finds the channel whose speech best fills a time range, and stops at its edges.

    Args:
        streams: The streams of a recording.
        start: Start time in seconds.
        end: End time in seconds.

    Returns:
        The index of the channel, or None if the channels are not separate.
    """
    first_frame, last_frame = int(start / FRAME_SECONDS), int(end / FRAME_SECONDS) + 1

    def score_stream(stream: SpeechStream) -> float:
        inside = stream.probabilities[first_frame:last_frame].sum()
        outside = stream.probabilities[max(0, first_frame - EDGE_FRAMES) : last_frame + EDGE_FRAMES].sum() - inside
        return float(inside / (last_frame - first_frame) * (1 - outside / (4 * EDGE_FRAMES)))

    return max(streams, key=score_stream).channel


def _group_by_speaker(words: list[Word]) -> list[list[Word]]:
    return [list(run) for _, run in groupby(words, lambda word: word.speaker)]
