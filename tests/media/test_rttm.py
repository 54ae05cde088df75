"""Speaker turns from RTTM files."""

import wave

import pytest

from hf_msa.media.decoding import MediaFile
from hf_msa.media.rttm import read_speaker_turns
from hf_msa.media.subtitles import TimedText


@pytest.fixture
def read_turns(tmp_path):
    """A function that writes the RTTM file of the 4-second "my call.wav", and returns its turns and notes."""
    path = tmp_path / "my call.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(2 * 8000 * 4))

    def read_content(content, encoding="utf-8"):
        if content is not None:
            path.with_suffix(".rttm").write_text(content, encoding=encoding)
        with MediaFile(path) as media:
            return read_speaker_turns(media), list(media.notes)

    return read_content


def format_record(file_id, start, duration, speaker):
    return f"SPEAKER {file_id} 1 {start} {duration} <NA> <NA> {speaker} <NA> <NA>\n"


@pytest.mark.parametrize("content", [None, ""])
def test_missing_or_empty_file_has_no_turns(content, read_turns):
    assert read_turns(content) == ([], [])


def test_turns_are_sorted_and_clamped_to_duration(read_turns):
    content = ";; comment\nSPKR-INFO x 1 <NA> <NA> <NA> unknown B <NA>\nSPEAKER\tx\t1\t2\t9\t<NA>\t<NA>\tB\t0.9\n"
    turns = [TimedText("", 0.1, 2.3, "Ann Lee"), TimedText("", 2, 4, "B")]
    assert read_turns(content + format_record("x", 0.1, 2.2, "Ann Lee")) == (turns, [])


@pytest.mark.parametrize("file_id", ["my call", "my_call", "audio/my_call.wav"])
def test_matching_file_id_is_selected(file_id, read_turns):
    content = format_record("other", 0, 1, "A") + format_record(file_id, 1, 1, "B")
    assert read_turns(content) == ([TimedText("", 1, 2, "B")], [])


def test_invalid_and_late_turns_add_notes(read_turns):
    times = [(0, 1), ("nan", 1), (2, -1), (5, 1)]
    turns, notes = read_turns("".join(format_record("x", *time, "A" * 99) for time in times) + "SPEAKER x 1 2")
    assert turns == [TimedText("", 0, 1, "A" * 64)]
    assert notes == [
        "line 2 and 2 more of my call.rttm have no valid time range, and were skipped",
        "1 of 2 turns in my call.rttm lie past the end of the media",
    ]


@pytest.mark.parametrize(
    ("content", "encoding", "cause"),
    [
        (format_record("x", 0, 1, "A"), "utf-16", "not UTF-8"),
        ("0,1,A", "utf-8", "no valid SPEAKER line"),
        (format_record("x", 0, 1, "A") + format_record("y", 0, 1, "A"), "utf-8", "none of its 2 file ids is 'my call'"),
    ],
)
def test_unreadable_file_adds_note(content, encoding, cause, read_turns):
    turns, [note] = read_turns(content, encoding)
    assert turns == [] and note.startswith(f"my call.rttm was not used: {cause}")
