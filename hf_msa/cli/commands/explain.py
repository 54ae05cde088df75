"""Implementation of `hf-msa explain`."""

from pathlib import Path

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.cli.commands.output_validation import check_not_overwritten, check_output, report_written
from hf_msa.common.atomic_io import write_text_atomically
from hf_msa.common.errors import InputError
from hf_msa.data.options import SourceOptions
from hf_msa.data.schema import Corpus
from hf_msa.evaluation.attribution import explain_clip, explain_media
from hf_msa.evaluation.data import check_media_support, load_corpus_for_pipeline
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.media.formats import is_media_file
from hf_msa.reporting.html import build_media_url, render_page


def run_explain(
    checkpoint: CheckpointReference,
    data: str | None,
    options: SourceOptions,
    clip_id: str | None,
    text: str | None,
    output: Path,
) -> None:
    """Writes an HTML attribution report for a dataset clip, a media file or a text.

    Args:
        checkpoint: Checkpoint whose prediction is explained.
        data: Dataset or media file. None explains `text` alone.
        options: Options for reading `data`.
        clip_id: Id of the clip. Required if `data` is a dataset, and invalid otherwise.
        text: Text to explain, or the transcript of the media file.
        output: Path of the HTML file.

    Raises:
        InputError: If the combination of arguments or `output` is invalid, or `clip_id` is not in the dataset.
    """
    check_output(output, (".html", ".htm"), [data] if data else [])
    _check_input_arguments(data, clip_id, text)
    pipeline = checkpoint.load_pipeline(options)
    media_url = None
    if data and clip_id:
        corpus = load_corpus_for_pipeline(pipeline, data, options)
        check_not_overwritten(output, corpus.files)
        title = f"{clip_id} in {corpus.info.name}"
        explanation = explain_clip(pipeline, _find_clip(pipeline, corpus, clip_id))
    elif data:
        check_media_support(pipeline, options)
        path = Path(data).expanduser()
        title = path.name
        explanation = explain_media(pipeline, path, text)
        media_url = build_media_url(path, output)
    else:
        title = "A transcript"
        explanation = explain_clip(pipeline, {"text": text})
    write_text_atomically(output, render_page(title, explanation, media_url))
    report_written(output, "the report")


def _check_input_arguments(data: str | None, clip_id: str | None, text: str | None) -> None:
    if data is not None and not is_media_file(Path(data).expanduser()):
        is_valid = clip_id is not None and not text
    else:
        is_valid = not clip_id and bool(data or text)
    if not is_valid:
        raise InputError(
            "explain requires one of: --data DATASET with --id, --data MEDIA_FILE, or --text; "
            f"got data={data!r}, id={clip_id!r}, text={text!r:.40}"
        )


def _find_clip(pipeline: MSAPipeline, corpus: Corpus, clip_id: str) -> dict:
    # A shell expands the $_ in an unquoted video$_$clip id, so video_clip is accepted if no id matches exactly.
    for is_match in (clip_id.__eq__, lambda candidate: candidate.replace("$_$", "_") == clip_id):
        for split in corpus.splits.values():
            matching_indices = [index for index, candidate in enumerate(split["id"][:]) if is_match(candidate)]
            if not matching_indices:
                continue
            # The other clips of the same video provide the context utterances.
            video_id = split[matching_indices[0]]["video_id"]
            video_indices = [index for index, candidate in enumerate(split["video_id"][:]) if candidate == video_id]
            video_clips = pipeline.to_clips(split.select(video_indices))
            return dict(next(clip for clip in video_clips if is_match(clip["id"])))
    example_id = next(iter(corpus.splits.values()))[0]["id"]
    raise InputError(f"{corpus.info.name} has no clip {clip_id!r}; pass --id in single quotes, such as {example_id!r}")
