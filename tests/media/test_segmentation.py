"""Sentence segmentation, word timestamps from cues, and speaker assignment."""

import math
from itertools import chain

import pytest

from hf_msa.media.segmentation import segment_utterances
from hf_msa.media.speakers import Diarization
from hf_msa.media.subtitles import TimedText
from hf_msa.media.words import Word, interpolate_words, join_words, split_text


def build_words(text, seconds_per_word=0.3):
    """Spaces the words of `text` evenly. Each "|" is a pause of 1.5 seconds."""
    words = []
    time = 0
    for token in split_text(text):
        if token == " |":
            time += 1.5
        else:
            words.append(Word(token, time, time + seconds_per_word))
            time += seconds_per_word
    return words


@pytest.mark.parametrize(
    "sentences",
    [
        ["Okay.", "No!", "Why?", "So do I.", "Fine"],
        ["Ask Dr. Lee and J. Smith.", "they know."],
        ["It came to $1,249.99.", "That was at 9 a.m. on 12/03/2024.", "Call at 5 p.m.", "Order No. 5 is late."],
        ["Well... maybe.", 'He said "stop."', "Done."],
        ["很好。", "太差了\N{FULLWIDTH EXCLAMATION MARK}"],
        ["यह अच्छी है।", "वह बुरी है।"],
    ],
)
def test_sentences_are_utterances(sentences):
    separator = "" if sentences[0].endswith("。") else " "
    assert list(map(join_words, segment_utterances(build_words(separator.join(sentences))))) == sentences


def test_pause_ends_utterance_except_inside_number():
    words = build_words("hello | my number is 4471 | 9920 | it cost twenty | five | dollars | bye")
    assert list(map(join_words, segment_utterances(words))) == [
        "hello",
        "my number is 4471 9920",
        "it cost twenty five dollars",
        "bye",
    ]


@pytest.mark.parametrize(
    ("text", "expected_lengths"),
    [("on " * 20, [15, 5]), ("on " * 9 + "on, " + "on " * 10, [10, 10]), ("on " * 13 + "1 2 3 4", [13, 4])],
)
def test_long_utterance_is_split_at_comma_and_outside_number(text, expected_lengths):
    assert list(map(len, segment_utterances(build_words(text, 1)))) == expected_lengths


def test_cue_words_are_distributed_over_speech():
    cues = [TimedText("aaa. bbb ccc.", 0, 12, "Ann"), TimedText("ddd", 20, math.inf), TimedText("eee", 30, math.inf)]
    words = list(chain.from_iterable(interpolate_words(cues, [(1, 3), (10, 11), (20.5, 22), (29.5, 31)], 100)))
    assert [word.text for word in words] == [" aaa.", " bbb", " ccc.", " ddd", " eee"]
    # The first cue has 14 characters and 3 seconds of speech.
    expected_ends = [1 + 3 * 5 / 14, 1 + 3 * 9 / 14, 12, 22, 31]
    assert [word.end for word in words] == pytest.approx(expected_ends)
    assert [word.speaker for word in words] == ["Ann"] * 3 + [None] * 2


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([("A", 0, 2), ("B", 2, 5)], [("A", 4), ("B", 6)]),
        ([("A", 0, 0.4), ("B", 0.4, 5)], [("B", 10)]),
        ([("A", 1, 3), ("B", 0, 5)], [("B", 10)]),
        ([("A", -5, 9), ("B", 0, 5)], [("B", 10)]),
        ([("A", 0, 1)], [("A", 10)]),
        ([("A", 20, 30)], [(None, 10)]),
        ([], [(None, 10)]),
    ],
)
def test_diarization_splits_only_at_long_turns(turns, expected):
    diarization = Diarization([TimedText("", start, end, speaker) for speaker, start, end in turns])
    utterances = diarization.assign_speakers([build_words("on " * 10, 0.5)])
    assert [(words[0].speaker, len(words)) for words in utterances] == expected
