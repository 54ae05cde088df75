"""Argument parser of `hf-msa`. The training flags depend on the model and are parsed in `training/config/`."""

import argparse
from pathlib import Path
from typing import Any

from hf_msa import __version__
from hf_msa.data.options import add_source_arguments

DEFAULT_CLASSIFIER_ID = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_DATA_HELP = "a dataset file or directory, a table, a URL, a Hub dataset id, or `sample`"
_CHECKPOINT_HELP = "a checkpoint directory or a Hub model id"
_SPLIT_NAMES = ("train", "validation", "test")
_EXPERIMENT_PARSER_KWARGS: dict[str, Any] = {
    "epilog": "Also accepts the flags of `hf-msa train`, except --push_to_hub. In `compare`, --seeds replaces --seed.",
    "allow_abbrev": False,
}


def build_parser() -> argparse.ArgumentParser:
    """Builds the top-level argument parser.

    Returns:
        A parser with one subparser per command. It stores the name of the command in `command`.
    """
    parser = argparse.ArgumentParser(prog="hf-msa", description="Multimodal sentiment analysis.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    add_command = subparsers.add_parser

    # The flags of `train`, including --help, depend on the model and the recipe, so `parse_settings` parses them.
    add_command("train", help="train a model and save a checkpoint", add_help=False)

    start = add_command("start", help="create a checkpoint from a pretrained sentiment classifier, without training")
    start.add_argument(
        "classifier",
        nargs="?",
        default=DEFAULT_CLASSIFIER_ID,
        help="a Hub model id or a directory (default: %(default)s)",
    )
    start.add_argument(
        "--output_dir", type=Path, default=Path("out/start"), help="a new directory (default: %(default)s)"
    )

    prepare = add_command("prepare", help="convert a data source to a Parquet dataset")
    prepare.add_argument("source", help="a dataset file or directory, a table, a URL or an hf:// path")
    prepare.add_argument("out_dir", type=Path, help="a new directory")

    evaluate = add_command("evaluate", help="evaluate a checkpoint on labeled data")
    evaluate.add_argument("checkpoint", help=_CHECKPOINT_HELP)
    evaluate.add_argument("--data", required=True, help=_DATA_HELP)
    evaluate.add_argument(
        "--split", choices=_SPLIT_NAMES, help="default: test, or all held-out clips of a table without splits"
    )
    evaluate.add_argument("--json", action="store_true", help="print JSON instead of a table")
    evaluate.add_argument("--slice_by", nargs="+", default=(), metavar="NAME", help="add metrics by value of a column")
    evaluate.add_argument("--worst", type=int, default=0, metavar="N", help="list the N clips with the largest errors")
    evaluate.add_argument("--modalities", nargs="+", default=(), help="mask all modalities except these")
    evaluate.add_argument(
        "--missing_protocol",
        default="erasure",
        help="what --missing_rates removes: erasure (tokens and frames; default) or modalities",
    )
    evaluate.add_argument(
        "--missing_rates",
        type=float,
        nargs="+",
        default=(),
        metavar="RATE",
        help="also evaluate with these fractions of the input masked",
    )
    evaluate.add_argument(
        "--output", type=Path, default=Path("robustness.png"), help="path of the plot for --missing_rates"
    )
    evaluate.add_argument(
        "--literal_subsets", action="store_true", help="score modality subsets as defined in the model's paper"
    )

    predict = add_command("predict", help="write a prediction for each clip")
    predict.add_argument("checkpoint", help=_CHECKPOINT_HELP)
    predict.add_argument(
        "inputs", nargs="+", metavar="input", help=f"media files, a media directory, - for stdin, or {_DATA_HELP}"
    )
    predict.add_argument(
        "--output", type=Path, required=True, help="a .csv, .tsv, .json or .jsonl file, or - for stdout"
    )
    predict.add_argument("--split", choices=_SPLIT_NAMES, help="default: all splits")
    predict.add_argument("--keep_columns", nargs="+", default=(), metavar="NAME", help="input columns to copy")
    predict.add_argument("--embeddings", type=Path, help="a .npy file for the embedding of each row")
    predict.set_defaults(row_unit="utterance")
    row_units = predict.add_mutually_exclusive_group()
    for unit, description in (("file", "media file"), ("speaker", "speaker of each media file")):
        help_text = f"write one row per {description}, not per utterance"
        row_units.add_argument(f"--per_{unit}", dest="row_unit", action="store_const", const=unit, help=help_text)

    explain = add_command("explain", help="write an HTML attribution report for one prediction")
    explain.add_argument("checkpoint", help=_CHECKPOINT_HELP)
    explain.add_argument("--data", help=f"a media file, or {_DATA_HELP}")
    explain.add_argument("--id", help="id of the clip, if --data is a dataset")
    explain.add_argument("--text", help="text to explain, or the transcript of the media file")
    explain.add_argument("--output", type=Path, required=True, help="an .html file")

    calibrate = add_command("calibrate", help="calibrate prediction intervals and confidences on labeled data")
    calibrate.add_argument("checkpoint", help="a checkpoint directory, which is modified in place")
    calibrate.add_argument("--data", required=True, help=_DATA_HELP)
    calibrate.add_argument(
        "--split", choices=_SPLIT_NAMES, help="default: validation, or all clips of a table without splits"
    )

    export = add_command("export", help="export a checkpoint to ONNX")
    export.add_argument("checkpoint", help=_CHECKPOINT_HELP)
    export.add_argument("--output", type=Path, required=True, help="an .onnx file")

    demo = add_command("demo", help="serve a web demo for media files on 127.0.0.1")
    demo.add_argument("checkpoint", help=_CHECKPOINT_HELP)
    demo.add_argument("--port", type=int, help="default: the first free port, starting at 7860")
    demo.add_argument("--transcriber", help="Hub id of the Whisper ASR model for files without a transcript")

    compare = add_command(
        "compare",
        help="train models with multiple seeds and tabulate the metrics",
        description="If the arguments are directories of completed runs, tabulates their metrics without training.",
        **_EXPERIMENT_PARSER_KWARGS,
    )
    compare.add_argument("--model", nargs="+", default=(), help="model names or .py files; the first is the baseline")
    compare.add_argument(
        "--sweep", nargs="+", default=(), metavar=("SETTING", "VALUE"), help="compare values of one hyperparameter"
    )
    compare.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="default: 1 2 3")
    compare.add_argument("--variants", nargs="*", help="ablations from the model's paper; all of them if none is named")
    compare.add_argument(
        "--controls", nargs="*", help="control rows for one model: text-only, shuffled or none (default: both)"
    )
    compare.add_argument(
        "--missing_rates",
        type=float,
        nargs="+",
        default=(),
        metavar="RATE",
        help="train with --missing_protocol (default: erasure), and tabulate the test metric at these rates",
    )

    search = add_command(
        "search", help="run a hyperparameter search on the validation split", **_EXPERIMENT_PARSER_KWARGS
    )
    search.add_argument("--trials", type=int, default=20, help="default: 20")
    search.add_argument("--space", help="a YAML file with the choices or the range of each hyperparameter")

    push = add_command("push", help="upload a checkpoint or a prepared dataset to the Hub")
    push.add_argument("source", help="a checkpoint directory or a prepared dataset directory")
    push.add_argument("repo_id", help="a Hub repository id, such as your-name/your-model")
    push.add_argument("--public", action="store_true", help="create a public repository, or upload to an existing one")
    push.add_argument("--revision", help="the branch to commit to; created if it does not exist")
    push.add_argument("--commit_message")
    push.add_argument("--license", help="license id for the model card, such as apache-2.0 or cc-by-nc-4.0")

    for command in (evaluate, predict):
        command.add_argument(
            "--bf16", action="store_true", help="run the text encoder in bf16; faster on hardware with native support"
        )
    for command in (prepare, evaluate, predict, explain, calibrate, demo):
        command.add_argument("--device", help="a torch device, such as cpu, cuda or cuda:1 (default: GPU if available)")
    for command in (start, evaluate, predict, explain, export, demo):
        command.add_argument("--revision", help="the branch, tag or commit of a model on the Hub")
    for command in (evaluate, predict, explain, calibrate, export, demo, push):
        command.add_argument(
            "--trust_remote_code", action="store_true", help="allow a custom model's checkpoint to execute its code"
        )
    for command in (prepare, evaluate, predict, explain, calibrate):
        add_source_arguments(command)
    for command in (parser, *subparsers.choices.values()):
        command.suggest_on_error = True  # Set as an attribute because Python 3.12 rejects the constructor argument.
    return parser
