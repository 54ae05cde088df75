"""A string in a request's `inputs` is media if it is a base64-encoded file, and text otherwise."""

import random
from base64 import b64encode, encodebytes, urlsafe_b64encode

import pytest
from media_factories import make_tone, write_media

from hf_msa.common.errors import InputError
from hf_msa.inference.request_validation import open_request


@pytest.mark.parametrize("amplitude", [0, 1])
@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg", ".webm", ".mp4", ".aac", ".ts"])
def test_base64_file_is_media(suffix, amplitude, tmp_path):
    content = write_media(tmp_path / f"clip{suffix}", amplitude * make_tone(0.5)).read_bytes()
    encoded = b64encode(content).decode()
    inputs = [
        encoded,
        encodebytes(content).decode(),
        f" {encoded}\r\n",
        f"data:audio/webm;codecs=opus;base64,{encoded}",
    ]
    with open_request({"inputs": inputs}) as (clips, _):
        assert [clip["media"].read_bytes() for clip in clips] == [content] * len(inputs)


@pytest.mark.parametrize(
    "text",
    [
        "good",
        "UklGR",
        "Lo" + "o" * 5000 + "ve",
        "Rindfleischetikettierungsueberwachungsaufgabenuebertragungsgesetz",
        "ThisIsTheBestFilmOf2024AndEveryoneShouldWatchItTwice" * 20,
        "The quick brown fox jumps over 13 lazy dogs " * 50,
        "good\nfilm\n" * 100,
        "/" * 100,
        "data: the film was good",
        "/home/user/recordings/interviews/january/first_candidate/second_take",
    ],
    ids=lambda text: repr(text[:20]),
)
def test_long_word_or_sentence_is_text(text):
    with open_request({"inputs": text}) as (clip, _):
        assert clip == {"text": text}


@pytest.mark.parametrize("encode", [b64encode, urlsafe_b64encode])
def test_base64_of_unsupported_data_is_rejected(encode):
    encoded = encode(b"\x89PNG" + random.Random(0).randbytes(2000)).decode()
    with pytest.raises(InputError, match="media"), open_request({"inputs": encoded}):
        pass
    with open_request({"inputs": {"text": encoded}}) as (clip, _):
        assert clip == {"text": encoded}
