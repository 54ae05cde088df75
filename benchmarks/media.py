"""End-to-end benchmark of `hf-msa predict` on 720p video, including process startup.

python benchmarks/media.py out/tmrn-raw review.mp4 --minutes 2 30

The video is scaled to 720p and looped to each duration. The first run has no transcript and uses ASR. Videos of up to
5 minutes are run again with the ASR output as a .txt and as an .srt sidecar file.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import av
from timing import measure_command

MAX_SIDECAR_VIDEO_MINUTES = 5


def _transcode_to_720p(source: Path, target: Path) -> None:
    with av.open(source) as reader, av.open(target, "w") as writer:
        input_video = reader.streams.video[0]
        input_audio = reader.streams.audio[0]
        options = {"preset": "veryfast"}
        output_video = writer.add_stream("libx264", input_video.average_rate, options, width=1280, height=720)
        output_audio = writer.add_stream("aac", input_audio.rate, layout=input_audio.layout)
        for frame in reader.decode(input_video, input_audio):
            stream = output_video if isinstance(frame, av.VideoFrame) else output_audio
            writer.mux(stream.encode(frame))
        writer.mux([*output_video.encode(), *output_audio.encode()])


def _write_looped_video(source: Path, target: Path, duration_seconds: float) -> None:
    with av.open(target, "w") as writer:
        streams = []
        for loop_index in count():
            with av.open(source) as reader:
                if not streams:
                    streams = [writer.add_stream_from_template(stream) for stream in reader.streams]
                offset_seconds = loop_index * (reader.duration / av.time_base + 0.1)
                for packet in reader.demux():
                    if packet.dts is None:
                        continue
                    if offset_seconds + packet.dts * packet.time_base >= duration_seconds:
                        return
                    offset_ticks = round(offset_seconds / packet.time_base)
                    packet.pts += offset_ticks
                    packet.dts += offset_ticks
                    packet.stream = streams[packet.stream.index]
                    writer.mux(packet)


def _build_transcripts(predictions_path: Path) -> dict[str, str]:
    """Converts the ASR output in a predictions file to transcripts, keyed by file extension."""
    rows = list(map(json.loads, predictions_path.read_text(encoding="utf-8").splitlines()))
    cues = (f"{timedelta(seconds=row['start'])} --> {timedelta(seconds=row['end'])}\n{row['text']}\n" for row in rows)
    return {".txt": " ".join(row["text"] for row in rows), ".srt": "\n".join(cues)}


def _benchmark_video(checkpoint: str, video: Path, minutes: float) -> None:
    predictions_path = video.with_name("scores.jsonl")

    def measure_prediction(transcript_format: str) -> None:
        seconds, memory_gb = measure_command("predict", checkpoint, video, "--output", predictions_path)
        speed = 60 * minutes / seconds
        print(
            f"| {minutes:g} min | {transcript_format} | {seconds:.0f} s | {speed:.1f}x | {memory_gb:.2f} GB |",
            flush=True,
        )

    measure_prediction("none")
    if minutes <= MAX_SIDECAR_VIDEO_MINUTES:
        for suffix, transcript in _build_transcripts(predictions_path).items():
            video.with_suffix(suffix).write_text(transcript, encoding="utf-8")
            measure_prediction(suffix)


def main() -> None:
    """Prints a Markdown table with one row per duration and transcript format."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("video", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", default=[2])
    args = parser.parse_args()
    print("| Video | Transcript | Wall time | Throughput (x real time) | Peak memory |\n|---|---|---|---|---|")
    with TemporaryDirectory() as directory:
        transcoded_video = Path(directory, "720p.mp4")
        # Transcode in a worker process, because each measured subprocess inherits the peak memory of this process.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(_transcode_to_720p, args.video, transcoded_video).result()
        for minutes in args.minutes:
            looped_video = Path(directory, f"{minutes:g}-minutes.mp4")
            _write_looped_video(transcoded_video, looped_video, 60 * minutes)
            _benchmark_video(args.checkpoint, looped_video, minutes)


if __name__ == "__main__":
    main()
