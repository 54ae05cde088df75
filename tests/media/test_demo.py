"""Browser tests of the Gradio demo and the saved HTML page."""

import csv
import os
import re
import shutil
import signal
import socket
from itertools import pairwise
from pathlib import Path
from threading import Semaphore
from types import SimpleNamespace

import av
import numpy as np
import pytest
from factories import load_pipeline, run_expecting_error
from media_factories import PORTRAIT_IMAGE, make_tone, write_media
from playwright.sync_api import expect, sync_playwright

from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.demo.app import launch_demo, serve_demo
from hf_msa.demo.session import Session
from hf_msa.evaluation.attribution import explain_media
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.media.transcripts import find_transcript_file, has_language_tag
from hf_msa.reporting.explanation import Explanation, RecordingExplanation
from hf_msa.reporting.html import render_page

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SUBTITLE_TEXTS = ["the film was excellent.", "the plot was awful.", "the ending was average."]
TRANSCRIPT_WITH_MARKUP = '<img src="x"> {{1+1}} ${2+2} @children good'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("HF_MSA_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("Chromium is not on PATH; set HF_MSA_BROWSER to its executable")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """Yields a page, and fails the test on a JavaScript error or a request to a host other than 127.0.0.1."""
    errors = []

    def block_request(route):
        errors.append(route.request.url)
        route.abort()

    with browser.new_context(viewport={"width": 1100, "height": 800}) as context:
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), block_request)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def write_subtitles(path, start_times):
    cues = []
    for index, start in enumerate(start_times):
        end = start + 2
        cues.append(f"{start // 60}:{start % 60}.0 --> {end // 60}:{end % 60}.0\n{SUBTITLE_TEXTS[index % 3]}")
    path.write_text("\n\n".join(cues))


@pytest.fixture(scope="module")
def media_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("media")
    for name, frequency_hz, seconds in (("first", 300, 5), ("second", 700, 5), ("talk", 500, 36)):
        waveform = make_tone(seconds, frequency_hz, 48_000)
        write_media(directory / f"{name}.webm", waveform, [PORTRAIT_IMAGE] * seconds, range(seconds), 48_000)
    write_media(directory / "sound.wav", make_tone(2))
    write_subtitles(directory / "talk.srt", (0, 12, 24))
    write_subtitles(directory / "other.srt", (0,))
    (directory / "words.txt").write_text(TRANSCRIPT_WITH_MARKUP)
    return directory


@pytest.fixture(scope="module")
def upload_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="module")
def pipeline(media_runs):
    return load_pipeline(str(media_runs["qmf"]))


@pytest.fixture(scope="module")
def demo_app(pipeline, upload_directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(upload_directory))
        app = launch_demo(pipeline, None)
        yield app
        app.close()


@pytest.fixture(scope="module")
def talk_result(pipeline, media_directory):
    return pipeline(media_directory / "talk.webm")


def upload_file(page, input_id, path):
    preview = page.locator(f"#{input_id} .file-preview")
    if preview.count():
        page.locator(f"#{input_id}").get_by_label("Clear").click()
        expect(preview).to_have_count(0)
    page.locator(f"#{input_id} input[type=file]").set_input_files(path)
    expect(preview).to_contain_text(path.stem)


def submit_form(page, media_path=None, transcript_path=None):
    if media_path:
        upload_file(page, "media", media_path)
    if transcript_path:
        upload_file(page, "transcript", transcript_path)
    page.get_by_role("button", name="Score", exact=True).click()


def open_saved_page(page, checkpoint, media_path, output_directory):
    main(["explain", str(checkpoint), "--data", str(media_path), "--output", str(output_directory / "page.html")])
    page.goto((output_directory / "page.html").as_uri())


def make_utterance(start, end, score, label, **fields):
    defaults = {"text": "words", "effects": {}, "truncated": False}
    return {"start": start, "end": end, "score": score, "label": label} | defaults | fields


def open_report(page, output_directory, recording, label_range=(-3, 3), **fields):
    explanation = Explanation("TMRN", label_range, None, recording=recording, **fields)
    (output_directory / "page.html").write_text(render_page("title", explanation))
    page.goto((output_directory / "page.html").as_uri())


def get_bounding_boxes(page, selector):
    return page.eval_on_selector_all(selector, "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())")


def assert_bars_start_at_zero(page):
    classes = page.eval_on_selector_all("td.bar i", "bars => bars.map(bar => bar.className)")
    cells, bars = get_bounding_boxes(page, "td.bar"), get_bounding_boxes(page, "td.bar i")
    assert classes
    for class_name, cell, bar in zip(classes, cells, bars, strict=True):
        zero_edge = bar["left" if class_name == "positive" else "right"]
        assert zero_edge == pytest.approx(cell["left"] + cell["width"] / 2, abs=0.6)


def wait_for_playback_position(page, seconds):
    predicate = f"video => video.readyState && Math.abs(video.currentTime - {seconds}) < 0.3"
    page.wait_for_function(f"({predicate})(document.querySelector('video'))")


def assert_fits_mobile_viewport(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("document.documentElement.scrollWidth <= 390")
    font_sizes = page.eval_on_selector_all(
        ".msa *", "elements => elements.map(element => parseFloat(getComputedStyle(element).fontSize))"
    )
    right_edges = page.eval_on_selector_all(
        ".msa :is(table, li, .chart)", "elements => elements.map(element => element.getBoundingClientRect().right)"
    )
    ticks = [tick.bounding_box() for tick in page.locator(".ticks span").all()]
    assert min(font_sizes) >= 12
    assert max(right_edges) <= 390
    assert page.locator(".timeline").bounding_box()["width"] > 280
    assert len(ticks) > 2 and all(left["x"] + left["width"] < right["x"] for left, right in pairwise(ticks))


def test_replacing_media_clears_only_sidecars_of_previous_file(demo_app, page, media_directory):
    assert demo_app.local_url.startswith("http://127.0.0.1:") and not demo_app.analytics_enabled and not demo_app.share
    page.goto(demo_app.local_url)
    upload_file(page, "transcript", media_directory / "words.txt")
    submit_form(page, media_directory / "first.webm")
    expect(page.locator(".transcript")).to_contain_text(TRANSCRIPT_WITH_MARKUP)

    upload_file(page, "transcript", media_directory / "other.srt")
    expect(page.locator(".msa")).to_have_count(0)
    submit_form(page, media_directory / "second.webm")
    expect(page.locator(".title")).to_have_text("second.webm")
    expect(page.locator(".transcript span")).to_have_text(SUBTITLE_TEXTS[0])

    upload_file(page, "media", media_directory / "first.webm")
    expect(page.locator(".msa, #transcript .file-preview")).to_have_count(0)


def test_demo_reports_progress_and_supports_cancel_and_restart(demo_app, page, media_directory, monkeypatch):
    extraction_permits = Semaphore(1)
    extraction_started = Semaphore(0)
    run_finished = Semaphore(0)
    extracted_start_times = []
    original_score_upload = Session.score_upload

    def extract_after_permit(self, media):
        for start in (0, 12, 24):
            extraction_started.release()
            assert extraction_permits.acquire(timeout=60)
            extracted_start_times.append(start)
            yield {"text": "good", "start": start, "end": start + 2, "speaker": None, "transcript_confidence": None}

    def score_and_signal_completion(*args):
        try:
            yield from original_score_upload(*args)
        finally:
            run_finished.release()

    def finish_canceled_run():
        extraction_permits.release()
        assert run_finished.acquire(timeout=60)
        page.wait_for_timeout(500)  # Wait for the run's last update to reach the browser.

    monkeypatch.setattr(MSAPipeline, "extract_clips", extract_after_permit)
    monkeypatch.setattr(Session, "score_upload", score_and_signal_completion)
    status = page.locator(".msa [role=status]")
    page.goto(demo_app.local_url)
    submit_form(page, media_directory / "talk.webm", media_directory / "talk.srt")
    expect(status).to_have_text("Scored 0:02 of 0:36.")
    assert extraction_started.acquire(timeout=60) and extraction_started.acquire(timeout=60)
    submit_form(page)
    expect(status).to_contain_text("Reading the file")
    finish_canceled_run()
    assert "Reading the file" in status.inner_text()

    extraction_permits.release()
    expect(status).to_have_text("Scored 0:02 of 0:36.")
    assert extraction_started.acquire(timeout=60) and extraction_started.acquire(timeout=60)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".msa")).to_have_count(0)
    finish_canceled_run()
    assert not page.locator(".msa").count() and not page.get_by_role("button", name="Cancel").count()

    extraction_permits.release(9)
    submit_form(page)
    expect(page.locator(".transcript li")).to_have_count(3)
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
    # All three runs extracted the first utterance, and only the third run reached the last utterance.
    assert (extracted_start_times.count(0), extracted_start_times.count(24)) == (3, 1)


@pytest.mark.parametrize("page_type", ["demo", "saved"])
def test_video_result_supports_seeking_csv_download_and_dark_mode(
    page_type, demo_app, talk_result, page, media_directory, media_runs, tmp_path
):
    if page_type == "demo":
        page.goto(demo_app.local_url)
        submit_form(page, media_directory / "talk.webm", media_directory / "talk.srt")
    else:
        open_saved_page(page, media_runs["qmf"], media_directory / "talk.webm", tmp_path)
    assert float(page.locator(".score b").inner_text()) == pytest.approx(talk_result["score"], abs=0.0051)
    expect(page.get_by_role("heading", name="What the words, voice and face added")).to_be_visible()
    assert not page.locator("iframe").count()
    assert_bars_start_at_zero(page)

    wait_for_playback_position(page, 0)
    expect(page.locator(".player .note:visible")).to_have_count(0)
    page.locator(".transcript button").nth(2).click()
    wait_for_playback_position(page, 24)
    page.keyboard.press("ArrowUp")
    wait_for_playback_position(page, 12)
    expect(page.locator(".transcript [aria-current]")).to_be_focused()
    page.locator(".timeline").click(position={"x": page.locator(".timeline").bounding_box()["width"] / 6, "y": 9})
    wait_for_playback_position(page, 6)
    page.keyboard.press("End")
    wait_for_playback_position(page, 24)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download the table").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [row["text"] for row in rows] == SUBTITLE_TEXTS and {"words_added", "voice_added", "face_added"} < rows[
        0
    ].keys()
    expected_scores = [utterance["score"] for utterance in talk_result["utterances"]]
    assert [float(row["score"]) for row in rows] == pytest.approx(expected_scores, abs=1e-4)

    red_channel = "parseInt(getComputedStyle(document.querySelector('.msa .title')).color.slice(4))"
    for color_scheme, operator in (("light", "<"), ("dark", ">")):
        page.emulate_media(color_scheme=color_scheme)
        page.wait_for_function(f"{red_channel} {operator} 128")
    assert_fits_mobile_viewport(page)


def test_timeline_of_long_recording_fits_mobile_viewport(page, tmp_path):
    timeline = [make_utterance(start, start + 2, start % 5 / 50, "positive") for start in range(0, 1200, 6)]
    open_report(page, tmp_path, RecordingExplanation(1200, False, 0.1, None, [], timeline))
    assert page.locator(".ticks span").all_inner_texts() == ["0:00", "5:00", "10:00", "15:00"]
    assert_fits_mobile_viewport(page)
    bars = get_bounding_boxes(page, ".timeline i")
    assert len(bars) == 200 and min(min(bar["width"], bar["height"]) for bar in bars) >= 1
    assert bars[-1]["x"] - bars[0]["x"] > 280


def test_audio_result_omits_vision_and_closing_tab_deletes_upload(demo_app, page, media_directory, upload_directory):
    page.goto(demo_app.local_url)
    submit_form(page, media_directory / "sound.wav", media_directory / "other.srt")
    expect(page.locator(".subsets th")).to_have_text(["words", "voice", "words + voice"])
    assert "face" not in page.locator(".msa").inner_text().lower() and list(upload_directory.rglob("sound.wav"))

    context = page.context
    page.close()
    storage = context.storage_state(indexed_db=True)
    assert "sound" not in str(storage) and not any(origin.get("indexedDB") for origin in storage["origins"])
    polling_page = context.new_page()
    for _ in range(300):
        if not list(upload_directory.rglob("sound.wav")):
            break
        polling_page.wait_for_timeout(100)
    assert not list(upload_directory.rglob("sound.wav"))


def test_classifier_transcript_shows_probability_of_each_lines_own_class(page, tmp_path):
    timeline = [
        make_utterance(0, 8, 0.9, "joy", probabilities={"anger": 0.1, "joy": 0.9}, speaker="A"),
        make_utterance(8, 10, 0.29, "anger", probabilities={"anger": 0.71, "joy": 0.29}, speaker="B"),
    ]
    speaker = {"label": "anger", "score": 0.71, "probabilities": timeline[1]["probabilities"]}
    recording = RecordingExplanation(10, False, 0.78, None, [], timeline, probabilities={"anger": 0.22, "joy": 0.78})
    recording.speakers = {"B": speaker | {"seconds": 2, "utterance_count": 1}}
    open_report(page, tmp_path, recording, label_range=None)
    expect(page.locator(".transcript b")).to_have_text(["joy 90%", "anger 71%"])
    expect(page.locator(".transcript small")).to_have_text(["joy 29%"])
    expect(page.locator(".speakers b")).to_have_text(["anger 71%"])


def test_call_shows_score_talk_time_and_timeline_of_each_speaker(page, tmp_path):
    customer = '=<img src="x">'
    timeline = [
        make_utterance(0, 15, 0.2, "neutral", speaker="agent", transcript_confidence=0.9),
        make_utterance(0, 2, -2.0, "negative", speaker=customer, transcript_confidence=0.45),
        make_utterance(16, 19, -1.0, "negative", speaker=customer, transcript_confidence=None),
        make_utterance(19, 20, None, None, speaker="guest", reason="the speech is in German"),
    ]
    recording = RecordingExplanation(20, False, -0.2, None, [], timeline)
    recording.speakers = {
        "agent": {"label": "neutral", "score": 0.2, "seconds": 15, "utterance_count": 1},
        customer: {"label": "negative", "score": -1.4, "seconds": 5, "utterance_count": 2},
        "guest": {"label": None, "score": None, "seconds": 1, "utterance_count": 1},
    }
    open_report(page, tmp_path, recording, polarity="neutral")
    expect(page.locator(".score")).to_have_text("-0.20 neutral")
    expect(page.locator(".speakers p")).to_have_text(
        [
            "agent +0.20 neutral 0:15 talk time (71%), 1 utterance",
            f"{customer} -1.40 negative 0:05 talk time (24%), 2 utterances",
            "guest no score 0:01 talk time (5%), 1 utterance",
        ]
    )
    expect(page.locator(".transcript .speaker")).to_have_text(["agent", customer, customer, "guest"])
    expect(page.locator(".transcript li:has(.low-confidence)")).to_contain_text("Low transcript confidence: 45%")
    expect(page.locator(".transcript li").last).to_contain_text("the speech is in German")
    assert not page.locator("img").count()

    lane = get_bounding_boxes(page, ".speaker-timeline")[1]
    bars = get_bounding_boxes(page, ".speakers li:nth-child(2) i")
    times = [20 * (bar[edge] - lane["left"]) / lane["width"] for bar in bars for edge in ("left", "right")]
    assert times == pytest.approx([0, 2, 16, 19], abs=0.05)

    # At 10 s the agent still speaks, although the customer's overlapping utterance is later in the transcript.
    page.locator(".speaker-timeline").first.click()
    rows = page.locator(".transcript button")
    expect(rows.first).to_have_attribute("aria-current", "true")
    rows.nth(2).click()
    for index in (1, 0):  # These two rows have the same start time.
        page.keyboard.press("ArrowUp")
        expect(rows.nth(index)).to_be_focused()

    with page.expect_download() as download:
        page.get_by_role("link", name="Download the table").click()
    table = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert (table[1]["speaker"], table[1]["transcript_confidence"]) == (f"'{customer}", "0.45")
    assert_fits_mobile_viewport(page)


def test_undecodable_video_codec_shows_poster_and_notice(page, pipeline, tmp_path):
    # Browsers decode HEVC only with hardware support, and never MPEG-4 Part 2, so this codec gives a stable test.
    path = write_media(tmp_path / "a.mkv", make_tone(1), [PORTRAIT_IMAGE] * 5)
    explanation = explain_media(pipeline, path, "good film")
    (tmp_path / "page.html").write_text(render_page("title", explanation, path.name))
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator(".player .note:visible")).to_contain_text("cannot decode the video's codec")
    load_poster = "video => Object.assign(new Image(), {src: video.poster}).decode()"
    page.locator("video").evaluate(load_poster)  # Rejects if the content security policy blocks the image.
    [frame] = av.Codec("mjpeg").create().decode(av.Packet(explanation.recording.poster))
    assert np.abs(frame.to_ndarray(format="rgb24") - PORTRAIT_IMAGE.astype(float)).mean() < 10


def test_modality_effects_of_recording_include_words(pipeline, media_directory):
    explanation = explain_media(pipeline, media_directory / "first.webm", "good film")
    assert list(explanation.recording.effects) == ["text", "audio", "vision"]
    assert explanation.recording.effects == pytest.approx(explanation.modalities, abs=1e-5)


def test_demo_reads_speakers_and_names_uploaded_files_in_notes(demo_app, page, media_directory, tmp_path):
    turns = [(0, 3, "Ada"), (12, 3, "{{Bo}}"), (24, 3, "Ada"), (500, 1, "Ada")]
    lines = [f"SPEAKER talk 1 {start} {seconds} <NA> <NA> {name} <NA> <NA>" for start, seconds, name in turns]
    (tmp_path / "turns.rttm").write_text("\n".join(lines))
    write_subtitles(tmp_path / "captions.srt", (0, 12, 24, 500))
    page.goto(demo_app.local_url)
    upload_file(page, "speakers", tmp_path / "turns.rttm")
    submit_form(page, media_directory / "talk.webm", tmp_path / "captions.srt")
    expect(page.locator(".notice", has_text="cues in captions.srt")).to_be_visible()
    expect(page.locator(".speakers .speaker")).to_have_text(["Ada", "{{Bo}}"])
    expect(page.locator(".transcript .speaker")).to_have_text(["Ada", "{{Bo}}", "Ada"])
    expect(page.locator(".notice", has_text="turns in turns.rttm")).to_be_visible()
    assert not re.search(r"talk\.(srt|rttm)", page.locator(".msa").inner_text())


@pytest.mark.parametrize(
    ("file_names", "expected_message"),
    [
        ({}, "expected a video or audio file, got no file"),
        ({"media": "a.wav", "transcript": "b.pdf"}, "b.pdf: expected a transcript file that ends in .srt, "),
        ({"media": "a.wav", "transcript": "b.json"}, "b.json: expected the .json output of Whisper"),
        ({"media": "a.wav", "transcript": "b.srt"}, "Not scored: b.srt: cannot be used, tagged=False"),
        ({"media": "a.wav", "transcript": "b.en.srt"}, "Not scored: b.en.srt: cannot be used, tagged=True"),
    ],
)
def test_session_reports_errors_with_names_of_uploads(file_names, expected_message, pipeline, tmp_path, monkeypatch):
    def raise_sidecar_error(self, media):
        assert media["media"].is_relative_to(tmp_path)  # The copies are deleted with the upload directory.
        path = find_transcript_file(media["media"])
        raise InputError(f"{path}: cannot be used, tagged={has_language_tag(path.name, media['media'])}")

    monkeypatch.setattr(MSAPipeline, "languages", ["en"])
    monkeypatch.setattr(MSAPipeline, "extract_clips", raise_sidecar_error)
    for name in file_names.values():
        (tmp_path / name).write_text("{}")
    write_media(tmp_path / "a.wav", make_tone(1))
    paths = dict.fromkeys(["media", "transcript", "speakers"])
    paths |= {input_name: str(tmp_path / name) for input_name, name in file_names.items()}
    *_, (content, is_running) = Session().score_upload(pipeline, paths)
    assert expected_message in content and not is_running


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_termination_signal_deletes_uploads(signal_name, monkeypatch):
    signal_number = getattr(signal, signal_name)

    def upload_and_terminate():
        Path(os.environ["GRADIO_TEMP_DIR"], "call.wav").touch()
        assert callable(signal.getsignal(signal_number))  # The default action would end the test process.
        signal.raise_signal(signal_number)

    monkeypatch.setenv("GRADIO_TEMP_DIR", "")
    monkeypatch.setattr("hf_msa.demo.app.launch_demo", lambda *_: SimpleNamespace(block_thread=upload_and_terminate))
    previous_handler = signal.signal(signal_number, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit, match=str(128 + signal_number)):
            serve_demo(SimpleNamespace(load_pipeline=lambda options: None), None, None)
    finally:
        signal.signal(signal_number, previous_handler)
    assert not Path(os.environ["GRADIO_TEMP_DIR"]).exists()


def test_demo_reports_port_in_use_without_traceback(media_runs):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "is in use" in run_expecting_error("demo", media_runs["qmf"], "--port", server.getsockname()[1])
