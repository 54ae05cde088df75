"""SubRip and WebVTT parsing, text normalization and speaker labels."""

import pytest

from hf_msa.common.errors import MediaError
from hf_msa.media.subtitles import CENSORED_WORD, MAX_SPEAKER_NAME_CHARACTERS, TimedText, extract_spoken_words
from hf_msa.media.transcripts import read_transcript

EXPECTED_CUES = [TimedText("I loved it & more", 1, 2.5), TimedText("42", 3661, 3662)]
SRT_CONTENT = "1\n00:00:01,000 --> 00:00:02,500\n<i>I loved it</i>\n& more\n\n2\n01:01:01,000 --> 01:01:02,000\n42\n"
VTT_CONTENT = (
    "WEBVTT\n\nNOTE a comment\n\nfirst\n00:01.000 --> 00:02.500 align:start\n<c.yellow>I loved it &amp; more\n\n"
    "NOTE another\n\n00:05.000 --> 00:06.000\n[Music]\n\nlast\n1:01:01.000 --> 1:01:02.000\n42"
)
ROLLING_VTT_CONTENT = (
    "WEBVTT\n\n00:01.000 --> 00:02.500\n \nI<00:00:01.500><c> loved it &amp; more</c>\n\n"
    "00:02.500 --> 00:02.510\nI loved it &amp; more\n \n\n1:01:01.000 --> 1:01:02.000\nI loved it &amp; more\n42\n"
)


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".srt", SRT_CONTENT),
        (".SRT", "\ufeff" + SRT_CONTENT.replace("\n", "\r\n")),
        (".srt", SRT_CONTENT.replace("\n\n", "\n")),
        (".srt", SRT_CONTENT.replace("\n", "\n\n")),
        (".txt", SRT_CONTENT),
        (".vtt", VTT_CONTENT),
        (".vtt", ROLLING_VTT_CONTENT),
    ],
)
def test_subtitle_format_variants_parse_identically(tmp_path, suffix, text):
    (tmp_path / f"a.b{suffix}").write_bytes(text.encode())
    assert read_transcript(tmp_path / "a.b.mp4").cues == EXPECTED_CUES


@pytest.mark.parametrize(
    ("content", "message"),
    [(SRT_CONTENT.encode("utf-16"), "UTF-8"), (b"only words", "no timing line")],
)
def test_malformed_subtitle_error_includes_path_and_cause(tmp_path, content, message):
    (tmp_path / "a.srt").write_bytes(content)
    with pytest.raises(MediaError, match=f"a.srt: .*{message}"):
        read_transcript(tmp_path / "a.mp4")


def test_subtitle_parser_drops_annotations_and_keeps_inline_arrows(tmp_path):
    cues = ["(upbeat music)", "[door\nslams]", "from 5 --> 10 (or so)"]
    (tmp_path / "a.srt").write_text(
        "".join(f"{index}\n00:00:0{index} --> 00:00:09\n{cue}\n\n" for index, cue in enumerate(cues))
    )
    assert read_transcript(tmp_path / "a.mp4").cues == [TimedText("from 5 --> 10 (or so)", 2, 9)]


@pytest.mark.parametrize("timing_line", ["00.00.03 --> 00.00.04", "00:00:04 --> 00:00:03", "0:03 --> later"])
def test_invalid_timing_line_skips_only_its_cue(timing_line, tmp_path):
    (tmp_path / "a.srt").write_text(f"1\n0:01 --> 0:02\ngood\n\n2\n{timing_line}\nbad\n\n3\n0:05 --> 0:06\nfine")
    transcript = read_transcript(tmp_path / "a.mp4")
    assert transcript.cues == [TimedText("good", 1, 2), TimedText("fine", 5, 6)]
    assert transcript.skipped == ["line 6"]


def parse_cues(directory, *cues, gap=0):
    """Writes `cues` as 1-second WebVTT cues that are `gap` seconds apart, and returns the parsed cues."""
    blocks = []
    for index, cue in enumerate(cues):
        start = index * (1 + gap)
        blocks.append(f"00:{start:02}.000 --> 00:{start + 1:02}.000\n{cue}")
    (directory / "a.vtt").write_text("\n\n".join(["WEBVTT", *blocks]), encoding="utf-8")
    return read_transcript(directory / "a.mp4").cues


def parse_cue_texts(directory, *cues, gap=0):
    return [cue.text for cue in parse_cues(directory, *cues, gap=gap)]


@pytest.mark.parametrize(
    "cues",
    [
        ["we all loved", "we all loved\nthis film.", "this film.\nIt ends badly."],
        ["we all", "we all loved", "we all loved this film.", "It ends", "It ends badly."],
        ["we all loved", "we all loved\nthis film.", "we all loved\nthis film.\nIt", "this film.\nIt ends badly."],
        [">> ANN: we all loved", ">> ANN: we all loved\nthis film.", "this film.\n>> BO: It ends badly."],
    ],
)
def test_rolling_captions_are_deduplicated(cues, tmp_path):
    assert " ".join(parse_cue_texts(tmp_path, *cues)) == "we all loved this film. It ends badly."


def test_spoken_repetitions_are_preserved(tmp_path):
    for cues, gap in ((["No.", "No.", "No. Never."], 0), (["I loved it", "I loved it so much"], 2)):
        assert parse_cue_texts(tmp_path, *cues, gap=gap) == cues


@pytest.mark.parametrize(
    ("label", "speaker"),
    [
        ("Host:", "Host"),
        ("[SPEAKER_01]:", "SPEAKER_01"),
        ("SPEAKER 2:", "SPEAKER 2"),
        ("Dr. Ann Lee:", "Dr. Ann Lee"),
        ("- ANN (V.O.):", "ANN"),
        ("(Ann):", "Ann"),
        ("speaker_0:", "speaker_0"),
        ("(speaker 0)", "speaker 0"),
        ("+1 555-010-0199:", "+1 555-010-0199"),
    ],
)
def test_speaker_label_becomes_speaker_and_continues(label, speaker, tmp_path):
    assert parse_cues(tmp_path, f"{label} I loved it.", "Verdict: good at 3:30") == [
        TimedText("I loved it.", 0, 1, speaker),
        TimedText("Verdict: good at 3:30", 1, 2, speaker),
    ]
    (tmp_path / "b.txt").write_text(f"{label} I loved it.\n\n{label}\nreally")
    turns = read_transcript(tmp_path / "b.mp4").cues
    assert [(turn.text, turn.speaker) for turn in turns] == [("I loved it.", speaker), ("really", speaker)]


@pytest.mark.parametrize(
    ("cues", "expected_speakers"),
    [
        (["<v.loud Ann &amp; Co>Good.</v>", "Unknown.", "<v Bo>Bad\nand late."], ["Ann & Co", None, "Bo"]),
        (["<v Ann>thank you very much", "<v Bo>thank you very much"], ["Ann", "Bo"]),
        (
            ["Ann McKay: Good.", "bo's iPad: Bad.", "Eva van Dam (she/her): So."],
            ["Ann McKay", "bo's iPad", "Eva van Dam"],
        ),
        (["&gt;&gt; ANN: Good.", "Yes.", "&gt;&gt; Bad.", "No."], ["ANN", "ANN", None, None]),
        (["One.", "ANN: Off screen", "and on.", "Two.", "Three.", "Four."], [None, "ANN", "ANN", None, None, None]),
    ],
)
def test_cue_speakers_follow_format_convention(cues, expected_speakers, tmp_path):
    assert [cue.speaker for cue in parse_cues(tmp_path, *cues)] == expected_speakers


@pytest.mark.parametrize(
    ("cue", "first_speaker", "second_speaker"),
    [
        ("<v Ann>Oh.</v> <v Bo>Not good.</v>", "Ann", "Bo"),
        ("ANN: Oh.\nBO: Not\ngood.", "ANN", "BO"),
        ("-Oh.\n-Not good.", None, None),
    ],
)
def test_cue_with_two_speakers_is_split_by_text_length(cue, first_speaker, second_speaker, tmp_path):
    assert parse_cues(tmp_path, cue) == [
        TimedText("Oh.", 0, 0.25, first_speaker),
        TimedText("Not good.", 0.25, 1, second_speaker),
    ]


def test_speaker_name_is_truncated_and_printable(tmp_path):
    [cue] = parse_cues(tmp_path, f"<v \x1b\u202eA\t{'n' * 500}>Good.")
    assert cue.speaker == "A ".ljust(MAX_SPEAKER_NAME_CHARACTERS, "n")


def test_numeric_last_line_is_text(tmp_path):
    assert parse_cue_texts(tmp_path, "I rate it\n10", "or\n9") == ["I rate it 10", "or 9"]
    (tmp_path / "b.srt").write_text("1\n0:01 --> 0:02\nI rate it\n10\n\n2\n0:02 --> 0:03\nor\n9\n")
    assert [cue.text for cue in read_transcript(tmp_path / "b.mp4").cues] == ["I rate it 10", "or 9"]


def test_ruby_annotations_are_removed(tmp_path):
    cue = "<ruby>最<rt>さい</rt>高<rp>(</rp><rt.small><b>こ</b>う</ruby>です"
    assert parse_cue_texts(tmp_path, cue) == ["最高です"]


@pytest.mark.parametrize(
    "mask", ["[ __ ]", "[__]", "[&nbsp;__&nbsp;]", r"[\h__\h]", "[BLEEP]", "(bleep)", "s***", "f**k"]
)
def test_masked_word_is_normalized(mask, tmp_path):
    assert parse_cue_texts(tmp_path, f"absolute {mask}.", mask) == [f"absolute {CENSORED_WORD}.", CENSORED_WORD]


def test_sound_effects_and_emphasis_are_not_masked_words():
    assert extract_spoken_words("[beep] a **very** good 5* film") == ["a", "**very**", "good", "5*", "film"]
    assert extract_spoken_words("a [beep] good [ __ ]ing ****") == ["a", "****", "good", "****", "****"]


@pytest.mark.parametrize(
    "cues",
    [
        ["Terrible: I want my money back."],
        ["Absolutely Awful: Do not buy it.", "Never."],
        ["Bad: the battery.", "Good: the screen.", "Bad: the price.", "Good: the sound."],
        ["AWFUL: the worst film ever.", "Terrible:", "so it is"],
        ["太糟糕了\N{FULLWIDTH COLON}我再也不来了"],
        ["Thank you.", "Thank you. That was kind.", "No.", "No. It was not."],
    ],
)
def test_label_like_prefixes_and_repetitions_are_preserved(cues, tmp_path):
    assert parse_cue_texts(tmp_path, *cues) == cues


@pytest.mark.parametrize(
    "cues",
    [
        ["<u>I</u> hated it. So bad.", "I <u>hated</u> it. So bad.", "I hated <u>it.</u> So bad."],
        ["I hated it. So", "hated it. So bad."],
        ["I hated", "I hated\nit. So bad."],
        ["Łukasz: I hated<br>it.", "Иван: So bad."],
        [">> JOHN: I hated it. >> MARY: So bad."],
        ["[00:00:01] Smith, John: I hated it.", "[00:00:02] Smith, John: So bad."],
        ["Speaker 1  0:00\nI hated it.\\NSo bad."],
    ],
)
def test_caption_styles_normalize_to_same_text(cues, tmp_path):
    assert " ".join(parse_cue_texts(tmp_path, *cues)) == "I hated it. So bad."
