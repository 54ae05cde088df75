"""Serves a local Gradio app that scores and explains an uploaded media file (`hf-msa demo`)."""

import importlib.util
import logging
import os
import signal
import socket
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.common.errors import InputError
from hf_msa.data.options import SourceOptions
from hf_msa.demo.session import SUFFIXES_BY_SIDECAR_INPUT, Session
from hf_msa.evaluation.data import check_media_support
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.reporting.html import SCRIPT_PATH, STYLESHEET_PATH

logger = logging.getLogger(__name__)

LOOPBACK_HOST = "127.0.0.1"
LABELS_BY_INPUT = {
    "media": "Video or audio",
    "transcript": "Optional: transcript or subtitles",
    "speakers": "Optional: speaker turns (.rttm)",
}
GRADIO_CSS_OVERRIDES = """
.gradio-container { max-width: 66rem !important; margin: auto; overflow: visible !important; }
.gradio-container .main { padding: 1rem !important; }
#result, #result * { overflow: visible; }
#result { color-scheme: light; }
.dark #result { color-scheme: dark; }
#result progress { width: 100%; }
"""


def serve_demo(checkpoint: CheckpointReference, port: int | None, options: SourceOptions) -> None:
    """Serves the demo until SIGINT, SIGTERM or SIGHUP, then deletes the uploaded files.

    Args:
        checkpoint: A checkpoint that supports media input.
        port: The port on localhost. None selects a free port.
        options: The source options, which can override the ASR and alignment models.

    Raises:
        InputError: Gradio is not installed, or `port` is unavailable.
    """
    if not importlib.util.find_spec("gradio"):
        raise InputError('the demo requires Gradio; run pip install -e ".[demo]" in the repository root')
    if port is not None:
        try:
            socket.create_server((LOOPBACK_HOST, port)).close()
        except (OSError, OverflowError):
            raise InputError(f"port {port} is in use or not permitted: choose another --port, or omit it") from None
    with _exit_on_termination_signals(), TemporaryDirectory(prefix="hf-msa-demo-") as upload_directory:
        os.environ["GRADIO_TEMP_DIR"] = upload_directory
        launch_demo(checkpoint.load_pipeline(options), port).block_thread()


def launch_demo(pipeline: MSAPipeline, port: int | None) -> Any:
    """Starts the demo server in a background thread.

    Args:
        pipeline: A pipeline that supports media input.
        port: The port on localhost. None selects a free port.

    Returns:
        The running `gradio.Blocks` app.
    """
    import gradio as gr

    check_media_support(pipeline)
    sessions: dict[str | None, Session] = defaultdict(Session)

    def cancel_run(request: gr.Request) -> tuple:
        sessions[request.session_hash].cancel_run()
        return "", gr.update(visible=False)

    def handle_file_change(input_name: str, path: str | None, request: gr.Request) -> tuple:
        session = sessions[request.session_hash]
        session.record_upload(input_name, path)
        if session.is_run_stale(input_name, path):
            return cancel_run(request)
        return gr.skip(), gr.skip()

    def handle_media_change(request: gr.Request, *values: str | None) -> tuple:
        paths = dict(zip(file_inputs, values, strict=True))
        stale_inputs = sessions[request.session_hash].find_stale_sidecars(paths)
        sidecar_updates = [None if name in stale_inputs else gr.skip() for name in SUFFIXES_BY_SIDECAR_INPUT]
        return *handle_file_change("media", paths["media"], request), *sidecar_updates

    def build_sidecar_handler(input_name: str) -> Callable[..., tuple]:
        # Gradio passes the request by type annotation, which it cannot read from a `functools.partial`.
        def handle_sidecar_change(path: str | None, request: gr.Request) -> tuple:
            return handle_file_change(input_name, path, request)

        return handle_sidecar_change

    def score_upload(request: gr.Request, *values: str | None) -> Any:
        paths = dict(zip(file_inputs, values, strict=True))
        for content, is_running in sessions[request.session_hash].score_upload(pipeline, paths):
            yield content, gr.update(visible=is_running)
        # Gradio resends the last value when the generator ends, and that value can be stale by then.
        yield gr.skip(), gr.skip()

    def close_session(request: gr.Request) -> None:
        if session := sessions.pop(request.session_hash, None):
            session.close(paths_in_use={path for other in list(sessions.values()) for path in other.uploads})

    with gr.Blocks(title="hf_msa", analytics_enabled=False, fill_width=True) as app:
        gr.Markdown("# Sentiment of a recording\nFiles stay on this computer, and are deleted when you close this tab.")
        with gr.Row():
            file_inputs = {
                name: gr.File(label=label, height=170, min_width=260, elem_id=name)
                for name, label in LABELS_BY_INPUT.items()
            }
        with gr.Row():
            score_button = gr.Button("Score", variant="primary")
            cancel_button = gr.Button("Cancel", visible=False)
        result = gr.HTML(elem_id="result", apply_default_css=False, js_on_load=None)

        outputs = [result, cancel_button]
        event_options: dict[str, Any] = {
            "show_progress": "hidden",
            "concurrency_limit": None,
            "api_visibility": "private",
        }
        inputs = list(file_inputs.values())
        media, *sidecars = inputs
        score_button.click(score_upload, inputs, outputs, trigger_mode="multiple", **event_options)
        cancel_button.click(cancel_run, None, outputs, **event_options)
        media.change(handle_media_change, inputs, [*outputs, *sidecars], trigger_mode="multiple", **event_options)
        for name, sidecar in zip(SUFFIXES_BY_SIDECAR_INPUT, sidecars, strict=True):
            sidecar.change(build_sidecar_handler(name), sidecar, outputs, trigger_mode="multiple", **event_options)
        app.unload(close_session)
    app.launch(
        server_name=LOOPBACK_HOST,
        server_port=port,
        share=False,
        quiet=True,
        prevent_thread_lock=True,
        run_history=False,
        footer_links=[],
        # System fonts avoid the default theme's web font requests.
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=GRADIO_CSS_OVERRIDES,
        head=_build_head(),
    )
    logger.info(f"The demo is at {app.local_url}. Press Ctrl-C to stop the server.")
    return app


def _build_head() -> str:
    """Returns the report's stylesheet and script as HTML.

    Gradio prefixes the selectors in its `css` argument, which changes their relative specificity. Nesting the rules
    under an id preserves it, and takes precedence over Gradio's own styles.
    """
    stylesheet = STYLESHEET_PATH.read_text(encoding="utf-8")
    return f"<style>#result {{ {stylesheet} }}</style><script>{SCRIPT_PATH.read_text(encoding='utf-8')}</script>"


@contextmanager
def _exit_on_termination_signals() -> Iterator[None]:
    """Converts SIGTERM and SIGHUP to `SystemExit`. Their default action ends the process without any cleanup."""
    signals = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    default_signals = [number for number in signals if signal.getsignal(number) == signal.SIG_DFL]  # Respects nohup.
    for number in default_signals:
        signal.signal(number, lambda received_number, _: sys.exit(128 + received_number))
    try:
        yield
    finally:
        for number in default_signals:
            signal.signal(number, signal.SIG_DFL)
