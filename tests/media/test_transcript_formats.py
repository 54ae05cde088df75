"""Meeting exports, corpus transcripts, ASR output and the less common subtitle formats."""

import json
import time
from math import inf

import pytest

from hf_msa.common.errors import MediaError
from hf_msa.media.subtitles import TimedText
from hf_msa.media.transcripts import read_transcript

QUESTION = "How was it?"
ANSWER = "Awful, really."
ASS_HEADER = (
    "[Script Info]\nScriptType: v4.00+\n\n[Events]\n"
    "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
)


@pytest.fixture
def parse(tmp_path):
    """A function that writes `a{suffix}`, with {q} and {a} replaced by `QUESTION` and `ANSWER`, and parses it."""

    def parse_text(suffix, text):
        (tmp_path / f"a{suffix}").write_bytes(text.replace("{q}", QUESTION).replace("{a}", ANSWER).encode())
        return read_transcript(tmp_path / "a.mp4")

    return parse_text


def build_dialogue(first_speaker=None, second_speaker=None, first_end=2.5, second_end=64):
    return [TimedText(QUESTION, 1, first_end, first_speaker), TimedText(ANSWER, 62, second_end, second_speaker)]


@pytest.mark.parametrize(
    "text",
    [
        "Ann Lee\n0 minutes 1 seconds\n{q}\nBo\n1 minute 2 seconds\n{a}\n",
        "AL\nAnn Lee\n0 minutes 1 second0:01\nAnn Lee 0 minutes 1 second\n{q}\n"
        "B\nBo\n1 minute 2 seconds1:02\nBo 1 minute 2 seconds\n{a}",
        "Review-Meeting Recording\nMay 1, 2026, 10:00AM\n1m 5s\n\nAnn Lee started transcription\n\n"
        "Ann Lee   0:01\n{q}\n\nBo (Guest)   1:02\nAwful,\nreally.\n\nAnn Lee stopped transcription",
        "SUMMARY KEYWORDS\nreview\n\nAnn Lee  0:01  \n{q}\n\nBo  1:02  \n{a}\n\nTranscribed by https://otter.ai\n",
        "Ann Lee 0:01\n{q}\nBo 1:02\n{a}",
        "[00:00:01] Ann Lee: {q}\n[00:01:02] Bo: {a}",
        "Review\n\n00:01 Ann Lee: {q}\n01:02 - Bo: {a}",
        "00:00:01 Ann Lee\n{q}\n00:01:02 Bo\n{a}",
        "Ann Lee (00:01):\n{q}\n\nBo (01:02): {a}",
        "Ann Lee: [00:00:01] {q}\nBo: [00:01:02] {a}",
        "[00:00:01] \x1b[32mAnn Lee: {q}\x1b[0m\n\u200e[00:01:02]\xa0Bo: {a}",
        "[Ann Lee] 00:00:01\n{q}\n\n[Bo] 00:01:02\n{a}",
    ],
)
def test_meeting_export_has_speakers_and_start_times(text, parse):
    transcript = parse(".txt", text)
    assert transcript.is_timed and transcript.cues == build_dialogue("Ann Lee", "Bo", inf, inf)


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".txt", "0:0:1.0 --> 0:0:2.500\nF\n{q}\n0:1:2.0 --> 0:1:4.0\nM\n{a}"),
        (".txt", "[00:01.000 - 00:02.500] F: {q}\n[01:02.000 - 01:04.000] M: {a}"),
        (
            ".txt",
            "Ses01F_script01_1_F000 [001.0000-002.5000]: {q}\nSes01F_script01_1_F001 [003.0000-004.0000]: [LAUGHTER]\n"
            "Ses01F_script01_1_M000 [062.0000-064.0000]: {a}",
        ),
        (".tsv", "id\tstart\tend\tspeaker\ttext\n0\t1000\t2500\tF\t{q}\n1\t62000\t64000\tM\t{a}"),
        (
            ".json",
            '{"segments": [{"start": 1, "end": 2.5, "text": " {q}", "speaker": "F", "words": []},'
            '{"start": 62, "end": 64, "text": "{a}", "speaker": "M"}], "word_segments": []}',
        ),
        (
            ".ass",
            ASS_HEADER + "Dialogue: 0,0:00:01.00,0:00:02.50,Default,F,0,0,0,,{\\i1}How{a comment}\\Nwas\\hit?\n"
            "Comment: 0,0:00:03.00,0:00:04.00,Default,F,0,0,0,,unspoken\n"
            "Dialogue: 0,0:00:05.00,0:00:06.00,Default,,0,0,0,,{\\p1}m 0 0 l 9 9{\\p0}\n"
            "Dialogue: 0,0:01:02.00,0:01:04.00,Default,M,0,0,0,,{a}\n",
        ),
        (
            ".ttml",
            '<tt xmlns="http://www.w3.org/ns/ttml" xmlns:m="http://www.w3.org/ns/ttml#metadata"><head><metadata>'
            '<m:agent xml:id="one"><m:name>F</m:name></m:agent></metadata></head><body>'
            '<div><p begin="00:00:01" dur="1500ms" m:agent="one">How<br/><span>was</span>\n it?</p></div>'
            '<div begin="1m" m:agent="M"><p begin="2s" end="4s">{a}</p></div></body></tt>',
        ),
    ],
)
def test_format_has_speakers_and_time_ranges(suffix, text, parse):
    assert parse(suffix, text).cues == build_dialogue("F", "M")


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".txt", "-x_y____0___1.0___2.5___{q}\n-x_y____1___62.0___64.0___{a}\n"),
        (".txt", "b___0___1___2___Other.\na___1___62___64___{a}\na___0___1___2.5___{q}"),
        (".txt", "[00:00:01.000 --> 00:00:02.500]   {q}\n[00:01:02.000 --> 00:01:04.000]   {a}"),
        (".tsv", "start\tend\ttext\n1000\t2500\t{q}\n62000\t64000\t{a}\n"),
        (".tsv", 'Text\tStart\tEnd\r\n{q}\t1\t2,5\r\n\t\t\r\n"{a}"\t1:02\t64\r\n'),
        (
            ".json",
            '{"text": "", "segments": [{"start": 1, "end": 2.5, "text": "{q}"},'
            '{"start": 62, "end": 64, "text": "{a}"}]}',
        ),
        (
            ".mp4.json",
            '{"transcription": [{"offsets": {"from": 1000, "to": 2500}, "text": " {q}", "speaker": "?"},'
            '{"offsets": {"from": 62000, "to": 64000}, "text": " {a} [BLANK_AUDIO]"}]}',
        ),
        (".json", '{"chunks": [{"timestamp": [1, 2.5], "text": "{q}"}, {"timestamp": [62, 64], "text": "{a}"}]}'),
        (".sbv", "0:00:01.000,0:00:02.500\nHow was\nit?\n\n0:01:02.000,0:01:04.000\n{a}\n"),
        (".sub", "{1}{1}10\n{10}{25}{y:i}How was|it?\n{620}{640}{a}\n"),
        (
            ".smi",
            "<SAMI><BODY>\n<SYNC Start=1000><P>How was<br>it?\n<SYNC Start=2500><P>&nbsp;\n"
            "<SYNC Start=62000><P>{a}\n<SYNC Start=64000><P>&nbsp;\n</BODY></SAMI>",
        ),
        (
            ".dfxp",
            '<tt tickRate="10" frameRate="50"><body><div><p begin="10t" end="00:00:02:25">{q}</p>'
            '<p begin="3100f" end="640t">{a}<span ruby="text">gloss</span></p></div></body></tt>',
        ),
    ],
)
def test_format_has_time_ranges(suffix, text, parse):
    assert parse(suffix, text).cues == build_dialogue()


@pytest.mark.parametrize(
    ("suffix", "text"), [(".lrc", "[ti:Review]\n[00:01.00]{q}\n[01:02.00]{a}"), (".txt", "0:01\n{q}\n1:02\n{a}")]
)
def test_format_has_only_start_times(suffix, text, parse):
    assert parse(suffix, text).cues == build_dialogue(first_end=inf, second_end=inf)


@pytest.mark.parametrize(
    ("suffix", "prefix"), [(".sbv", "0:00:01.000,0:00:02.000\n"), (".lrc", "[00:01.00]"), (".sub", "{1}{1}25\n{2}{3}")]
)
def test_line_that_starts_with_bracket_is_kept(suffix, prefix, parse):
    assert [cue.text for cue in parse(suffix, f"{prefix}[ __ ] awful").cues] == ["**** awful"]


def test_entry_without_name_continues_speaker(parse):
    cues = parse(".txt", "Ann (00:01):\nOne.\n(59:59):\nTwo.\nBo (1:00:01):\nThree.").cues
    assert [(cue.start, cue.speaker) for cue in cues] == [(1, "Ann"), (3599, "Ann"), (3601, "Bo")]


def test_speech_before_first_timestamp_is_kept(parse):
    assert parse(".txt", "{q}\n[00:01:02]\n{a}").cues == [TimedText(QUESTION, 0, inf), TimedText(ANSWER, 62, inf)]


def test_google_meet_export_is_untimed(parse):
    transcript = parse(
        ".txt",
        "Review (2026-05-01 10:00 GMT) - Transcript\nAttendees\nAnn Lee, bo\nTranscript\n"
        "This editable transcript was computer generated and might contain errors.\n"
        "Ann Lee: {q}\nbo: {a}\n00:05:00\n\nAnn Lee: why?\nbo: Bugs.\nMeeting ended after 00:05:09",
    )
    assert not transcript.is_timed
    assert [turn.text for turn in transcript.cues] == [QUESTION, ANSWER, "why?", "Bugs."]
    assert [turn.speaker for turn in transcript.cues] == ["Ann Lee", "bo"] * 2


@pytest.mark.parametrize(
    "text",
    [
        "10:45 was when I called.\nNobody answered.",
        "I called at 10:45\nand waited for\n20 minutes\nuntil 11:05",
        "It was awful.\nJohn (3:16) says otherwise.",
        "10:45 was early.\n9:30 was earlier.",
    ],
)
def test_spoken_times_are_not_timestamps(text, parse):
    transcript = parse(".txt", text)
    assert not transcript.is_timed and [turn.text for turn in transcript.cues] == text.splitlines()


@pytest.mark.parametrize(
    ("suffix", "text", "location"),
    [
        (".txt", "a___0___1___2.5___{q}\na___1___9___8___Reversed.", "line 2"),
        (".tsv", "start\tend\ttext\n1000\t2500\t{q}\nnan\t9\tUntimed.", "line 3"),
        (".json", json.dumps({"segments": [{"start": 1, "end": 2.5, "text": QUESTION}, {"text": "x"}]}), "segment 2"),
        (".ttml", '<tt><body><p begin="1s" end="2.5s">{q}</p><p begin="soon">x</p></body></tt>', "paragraph 2"),
    ],
)
def test_invalid_entry_is_skipped(suffix, text, location, parse):
    transcript = parse(suffix, text)
    assert transcript.cues == [TimedText(QUESTION, 1, 2.5)] and transcript.skipped == [location]


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (".txt", "b___0___1___2___{q}\nc___0___1___2___{a}", "none of its 2 file ids is 'a'"),
        (".json", '{"segments": [{"start": 1, "te', "invalid JSON"),
        (".ttml", "<tt><body>", "invalid TTML"),
        (".ass", "[Script Info]", "no ass cue"),
        (".sub", "{10}{25}{q}", "frame rate"),
    ],
)
def test_malformed_file_error_includes_cause(suffix, text, message, parse):
    with pytest.raises(MediaError, match=message):
        parse(suffix, text)


@pytest.mark.parametrize("suffix", [".vtt", ".txt"])
def test_long_repetitive_lines_parse_in_linear_time(suffix, parse):
    lines = [f"a{unit * 10_000}b" for unit in (" ", "1", "[", "(", "<a", "{\\", "*", "_")]
    start_time = time.process_time()
    parse(suffix, "\n".join(["00:01.000 --> 00:02.000" if suffix == ".vtt" else "", *lines]))
    assert time.process_time() - start_time < 0.5
