"""Renders an explanation as an HTML fragment for the demo, or as a self-contained page."""

import base64
import hashlib
import io
import math
import mimetypes
import os
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from hf_msa.reporting.explanation import MODALITY_DISPLAY_NAMES, Explanation, RecordingExplanation
from hf_msa.reporting.table_io import write_rows

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
STYLESHEET_PATH = TEMPLATE_DIRECTORY / "result.css"
SCRIPT_PATH = TEMPLATE_DIRECTORY / "result.js"
MAX_EMBEDDED_MEDIA_BYTES = 30_000_000
MAX_TICK_COUNT = 6
# The label of a tick beyond this fraction of the time axis would overflow the chart.
MAX_TICK_POSITION_FRACTION = 0.94
TICK_INTERVALS_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400)
LOW_TRANSCRIPT_CONFIDENCE = 0.7  # An utterance with a lower `transcript_confidence` is marked.


def render_result(title: str, explanation: Explanation, media_url: str | None = None) -> str:
    """Renders an explanation as an HTML fragment.

    The enclosing page must include `STYLESHEET_PATH`, and `SCRIPT_PATH` if the explanation has a recording.

    Args:
        title: The heading.
        explanation: The explanation to render.
        media_url: The source of the media player, or None to omit the player.

    Returns:
        An `<article>` element.
    """
    low, high = explanation.label_range or (-1, 1)
    neutral = (low + high) / 2
    half_range = (high - low) / 2
    context = {
        **vars(explanation),
        "title": title,
        "media_url": media_url,
        "modality_names": MODALITY_DISPLAY_NAMES,
        "low": low,
        "high": high,
        "neutral": neutral,
        "half_range": half_range,
    }
    if recording := explanation.recording:
        # Limit the y-axis to the smallest integer range that contains the scores, so that small scores are visible.
        max_deviation = max((abs(row["score"] - neutral) for row in recording.scored_utterances), default=0)
        context["axis_limit"] = min(half_range, max(1, math.ceil(max_deviation)))
        context["ticks"] = _compute_ticks(recording.duration_seconds)
        context["table_url"] = _build_table_url(recording)
        context["poster_url"] = recording.poster and _build_data_url("image/jpeg", recording.poster)
        context["low_transcript_confidence"] = LOW_TRANSCRIPT_CONFIDENCE
    return _render_template("result", **context)


def render_page(title: str, explanation: Explanation, media_url: str | None = None) -> str:
    """Renders an explanation as a page that makes no network requests.

    Args:
        title: The page title and heading.
        explanation: The explanation to render.
        media_url: The result of `build_media_url`, or None to omit the player.

    Returns:
        An HTML document with its stylesheet and script inlined.
    """
    script = SCRIPT_PATH.read_text(encoding="utf-8") if explanation.recording else ""
    return _render_template(
        "page",
        title=title,
        result=render_result(title, explanation, media_url),
        style=STYLESHEET_PATH.read_text(encoding="utf-8"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def build_media_url(media_path: Path, page_path: Path) -> str:
    """Builds the media player's source for a saved page.

    Args:
        media_path: The video or audio file.
        page_path: The output path of the page.

    Returns:
        A data URL, which makes the page self-contained, or a relative URL if the file is larger than
        `MAX_EMBEDDED_MEDIA_BYTES`.
    """
    if media_path.stat().st_size > MAX_EMBEDDED_MEDIA_BYTES:
        relative_path = os.path.relpath(media_path.resolve(), page_path.resolve().parent)
        return quote(Path(relative_path).as_posix())
    mime_type = mimetypes.guess_type(media_path.name)[0] or "application/octet-stream"
    return _build_data_url(mime_type, media_path.read_bytes())


def format_timestamp(seconds: float) -> str:
    """Formats a time offset.

    Args:
        seconds: The offset, which is truncated to an integer.

    Returns:
        `M:SS`, or `H:MM:SS` for an offset of one hour or more.
    """
    minutes, seconds = divmod(int(seconds), 60)
    if minutes < 60:
        return f"{minutes}:{seconds:02}"
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _format_signed(value: float) -> str:
    """Formats `value` with a sign and two decimals. A value that rounds to zero has no sign."""
    return f"{value:+.2f}" if round(value, 2) else "0.00"


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.2f}%"


def _render_template(name: str, /, **context: object) -> str:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        undefined=StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_timestamp"] = format_timestamp
    environment.filters["format_signed"] = _format_signed
    environment.filters["format_percent"] = _format_percent
    return environment.get_template(f"{name}.html.jinja").render(context)


def _compute_ticks(duration_seconds: float) -> range:
    intervals = (interval for interval in TICK_INTERVALS_SECONDS if duration_seconds / interval <= MAX_TICK_COUNT)
    tick_interval = next(intervals, TICK_INTERVALS_SECONDS[-1])
    return range(0, int(MAX_TICK_POSITION_FRACTION * duration_seconds) + 1, tick_interval)


def _build_table_url(recording: RecordingExplanation) -> str:
    """Returns the utterance timeline as a CSV data URL."""
    effect_columns = {f"{MODALITY_DISPLAY_NAMES[modality]}_added": modality for modality in recording.effects}
    probability_columns = {f"p_{class_name}": class_name for class_name in recording.probabilities or ()}
    prediction_columns = list(probability_columns) or ["score", "polarity"]
    interval_columns = ["low", "high"] if any("low" in utterance for utterance in recording.timeline) else []
    optional_columns = [
        column
        for column in ("speaker", "transcript_confidence")
        if any(utterance.get(column) is not None for utterance in recording.timeline)
    ]
    columns = ["start", "end", "text", *optional_columns, *prediction_columns, *effect_columns, *interval_columns]
    columns.append("reason")

    rows = []
    for utterance in recording.timeline:
        probabilities = utterance.get("probabilities") or {}
        effects = utterance.get("effects", {})
        row = dict.fromkeys(columns) | utterance | {"polarity": utterance["label"]}
        row |= {column: probabilities.get(class_name) for column, class_name in probability_columns.items()}
        row |= {column: effects.get(modality) for column, modality in effect_columns.items()}
        rows.append({column: _round_cell(value) for column, value in row.items()})
    buffer = io.StringIO()
    write_rows(buffer, ".csv", columns, rows)
    # Excel requires the byte order mark to detect UTF-8.
    return _build_data_url("text/csv", buffer.getvalue().encode("utf-8-sig"))


def _round_cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 4) + 0.0  # Adding 0.0 converts -0.0 to 0.0.
    return value


def _build_data_url(mime_type: str, content: bytes) -> str:
    return f"data:{mime_type};base64,{base64.b64encode(content).decode()}"
