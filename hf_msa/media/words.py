"""Words with timestamps, from ASR tokens or from subtitle cues."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from hf_msa.common.text import has_unspaced_script
from hf_msa.media.speech_windows import SpeechWindow, get_segment_offsets
from hf_msa.media.subtitles import TimedText
from hf_msa.media.whisper_runtime import Hypothesis

MIN_WORD_SECONDS = 0.02
MAX_WORD_SECONDS = 1.0  # Limits the duration of a cue that has no end time.
# Chinese and Japanese have no space after a sentence.
_TRANSCRIPT_WORD_PATTERN = re.compile(r"\s*\S[^\s\u3002\uff01\uff1f]*[\u3002\uff01\uff1f\u300d\u201d]*")


class Word(NamedTuple):
    """A spoken word, or a range of speech that has no transcript.

    Attributes:
        text: The word, preceded by a space if one separates it from the previous word. Empty if `reason` is set.
        start: Start time in seconds.
        end: End time in seconds.
        speaker: The name of the speaker, if known.
        probability: The mean probability of its ASR tokens. None for a word of a provided transcript.
        reason: Why the speech has no transcript.
        channel: The audio channel of a subtitle word, if the channels are separate.
    """

    text: str
    start: float
    end: float
    speaker: str | None = None
    probability: float | None = None
    reason: str | None = None
    channel: int | None = None


def join_words(words: Iterable[Word]) -> str:
    """Concatenates words.

    Args:
        words: The words, in order.

    Returns:
        The text.
    """
    return "".join(word.text for word in words).strip()


def merge_tokens(hypothesis: Hypothesis, tokenizer: Tokenizer) -> list[Word]:
    """Groups ASR tokens into words. Punctuation and the parts of a number stay in one word.

    Args:
        hypothesis: The decoder's output.
        tokenizer: The tokenizer of the ASR model.

    Returns:
        The words, with times in seconds from the start of the ASR input.
    """
    decode_stream = DecodeStream()
    groups: list[list[Word]] = []
    for token_id, probability, (start, end) in zip(
        hypothesis.token_ids, hypothesis.probabilities, pairwise(hypothesis.boundaries), strict=True
    ):
        text = decode_stream.step(tokenizer, token_id)
        if not text:  # The token is an incomplete UTF-8 sequence.
            continue
        if not groups or text[0].isspace() or (text[0].isalpha() and has_unspaced_script(text[0])):
            groups.append([])
        groups[-1].append(Word(text, start, end, probability=probability))
    words = []
    for tokens in groups:
        # A punctuation token is aligned to the pause after the word, and its probability reflects style.
        spoken_tokens = [token for token in tokens if re.search(r"\w", token.text)] or tokens
        text = "".join(token.text for token in tokens)
        probability = fmean(token.probability or 0 for token in spoken_tokens)
        words.append(Word(text, spoken_tokens[0].start, spoken_tokens[-1].end, probability=probability))
    return words


def restore_timestamps(words: Sequence[Word], window: SpeechWindow) -> list[Word]:
    """Converts times in an ASR input to times in the recording.

    Args:
        words: The output of `merge_tokens`.
        window: The segments that were concatenated to form the input.

    Returns:
        The words, each inside one segment. The first and last word of a segment extend to its edges.
    """
    offsets = get_segment_offsets(window)
    anchors = map(_get_anchor_time, words, [None, *words])
    segment_indices = [min(bisect_right(offsets, anchor), len(window)) - 1 for anchor in anchors]
    restored_words = []
    for word_index, (word, segment_index) in enumerate(zip(words, segment_indices, strict=True)):
        segment = window[segment_index]
        shift = segment.padded_start - offsets[segment_index]
        is_first = word_index == 0 or segment_indices[word_index - 1] != segment_index
        is_last = word_index == len(words) - 1 or segment_indices[word_index + 1] != segment_index
        start = segment.start if is_first else min(max(word.start + shift, segment.start), segment.end)
        end = segment.end if is_last else min(max(word.end + shift, start), segment.end)
        restored_words.append(word._replace(start=start, end=end))
    return restored_words


def _get_anchor_time(word: Word, previous_word: Word | None) -> float:
    """Returns a time that is inside the spoken word, although its timestamps can include a pause or a noise."""
    midpoint = (word.start + word.end) / 2
    if previous_word and word.text[-1] in ".?!" and previous_word.text[-1] not in ".?!":
        return min(midpoint, word.start + 0.35)  # The last word of a sentence includes what follows it.
    return max(midpoint, word.end - 0.15)  # Any other word includes what precedes it.


def split_text(text: str) -> list[str]:
    """Splits a transcript at whitespace, and after the sentences of Chinese and Japanese.

    Args:
        text: The transcript.

    Returns:
        The `text` of each word.
    """
    return _TRANSCRIPT_WORD_PATTERN.findall(" " + " ".join(text.split()))


def interpolate_words(
    cues: Sequence[TimedText], speech_ranges: Sequence[tuple[float, float]], duration: float
) -> Iterator[list[Word]]:
    """Estimates word timestamps by distributing the characters of each cue over the speech inside it.

    Args:
        cues: The cues, sorted by start. A cue with an infinite end lasts until its speech ends.
        speech_ranges: The non-overlapping ranges of detected speech, in chronological order.
        duration: The duration of the recording in seconds.

    Yields:
        The words of each cue, which are contiguous.
    """
    cue_starts = [*(cue.start for cue in cues), math.inf]
    speech_ends = [end for _, end in speech_ranges]
    for cue in cues:
        texts = split_text(cue.text)
        has_end = math.isfinite(cue.end)
        end = min(cue.end if has_end else cue_starts[bisect_right(cue_starts, cue.start)], duration)
        ranges: list[tuple[float, float]] = []
        for index in range(bisect_right(speech_ends, cue.start), len(speech_ranges)):
            speech_start, speech_end = speech_ranges[index]
            # The next speaker can begin before a timestamp that is rounded to whole seconds.
            if speech_start >= end or (ranges and not has_end and speech_start > end - 1 and speech_end > end):
                break
            ranges.append((max(speech_start, cue.start), min(speech_end, end)))
        if not has_end:
            end = ranges[-1][1] if ranges else min(end, cue.start + MAX_WORD_SECONDS * len(texts))
        end = max(end, cue.start + MIN_WORD_SECONDS)
        range_edges = np.array(ranges or [(cue.start, end)])
        speech_offsets = np.r_[0, np.diff(range_edges).cumsum()]
        character_offsets = np.array([*accumulate(map(len, texts), initial=0)])
        word_offsets: np.ndarray = character_offsets * speech_offsets[-1] / max(1, len("".join(texts)))
        boundaries = list(map(float, np.interp(word_offsets, speech_offsets.repeat(2)[1:-1], range_edges.ravel())))
        boundaries[0], boundaries[-1] = cue.start, end
        yield [Word(text, *span, cue.speaker) for text, span in zip(texts, pairwise(boundaries), strict=True)]
