"""Mapping from parsed arguments to the commands that create, upload or load a checkpoint."""

import argparse
from dataclasses import fields

from hf_msa.checkpoints.from_classifier import create_classifier_checkpoint
from hf_msa.checkpoints.push import push_to_hub
from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.cli.commands.export import run_export
from hf_msa.cli.commands.predict import PredictionOutput, run_predict
from hf_msa.data.options import SourceOptions
from hf_msa.demo.app import serve_demo
from hf_msa.evaluation.calibration import calibrate_checkpoint
from hf_msa.evaluation.report import EvaluationOptions

_CHECKPOINT_LOADING_FLAGS = ("bf16", "device", "revision")


def route_command(args: argparse.Namespace, options: SourceOptions) -> None:
    """Calls the implementation of `args.command`.

    Args:
        args: Parsed arguments of any command except `train`, `compare`, `search` and `prepare`.
        options: Options for reading the input data.
    """
    match args.command:
        case "start":
            create_classifier_checkpoint(args.classifier, args.output_dir, args.revision)
        case "push":
            push_to_hub(
                args.source,
                args.repo_id,
                private=not args.public,
                revision=args.revision,
                trust_remote_code=args.trust_remote_code,
                commit_message=args.commit_message,
                license=args.license,
            )
        case "evaluate":
            # This import and that of `explain` are deferred, because they load matplotlib.
            from hf_msa.cli.commands.evaluate import run_evaluate

            evaluation = EvaluationOptions(
                **{entry.name: getattr(args, entry.name) for entry in fields(EvaluationOptions)}
            )
            run_evaluate(_build_reference(args), args.data, options, evaluation, args.json, args.output)
        case "predict":
            output = PredictionOutput(args.output, args.row_unit, args.keep_columns, args.embeddings)
            run_predict(_build_reference(args), args.inputs, options, args.split, output)
        case "calibrate":
            calibrate_checkpoint(_build_reference(args), args.data, options, args.split)
        case "export":
            run_export(_build_reference(args), args.output)
        case "explain":
            from hf_msa.cli.commands.explain import run_explain

            run_explain(_build_reference(args), args.data, options, args.id, args.text, args.output)
        case "demo":
            serve_demo(_build_reference(args), args.port, options)
        case _:
            raise ValueError(f"unknown command {args.command!r}")


def _build_reference(args: argparse.Namespace) -> CheckpointReference:
    # Each command defines a different subset of the loading flags.
    loading_kwargs = {name: value for name, value in vars(args).items() if name in _CHECKPOINT_LOADING_FLAGS}
    return CheckpointReference(args.checkpoint, args.trust_remote_code, **loading_kwargs)
