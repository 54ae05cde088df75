"""Command dispatch. Modules that depend on torch are imported lazily, so that `--help` is fast."""

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from hf_msa.cli.import_optimization import suspend_gc_for_imports
from hf_msa.cli.parser import build_parser
from hf_msa.cli.validation import check_paths, check_repeated_flags, check_training_paths
from hf_msa.common.logging import log_to_console
from hf_msa.data.options import SourceOptions
from hf_msa.reporting.error_formatting import format_error

_TRAINING_COMMANDS = ("train", "compare", "search")
_SIGINT_EXIT_CODE = 130
_SIGPIPE_EXIT_CODE = 141


def main(argv: Sequence[str] | None = None) -> None:
    """Runs an `hf-msa` command.

    Args:
        argv: Command-line arguments without the program name. None uses `sys.argv`.

    Raises:
        SystemExit: On invalid input (with a one-line message), a keyboard interrupt or a broken pipe.
    """
    argv = sys.argv[1:] if argv is None else argv
    try:
        check_repeated_flags(argv)
        with log_to_console():
            _dispatch_command(argv)
    except BrokenPipeError:  # The process that reads stdout, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_SIGPIPE_EXIT_CODE)
    except Exception as error:
        message = format_error(error)
        if not message:
            raise
        sys.exit(f"error: {message}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(_SIGINT_EXIT_CODE)


def _dispatch_command(argv: Sequence[str]) -> None:
    parser = build_parser()
    if argv and argv[0] in _TRAINING_COMMANDS:
        args, remaining_argv = parser.parse_known_args(argv)
        starts_with_positional = bool(remaining_argv) and not remaining_argv[0].startswith("-")
        if args.command == "compare" and starts_with_positional:
            _compare_run_directories(args, remaining_argv)
        else:
            _run_training_command(args, remaining_argv)
        return

    args = parser.parse_args(argv)
    check_paths(args)
    options = SourceOptions.from_arguments(args)
    if args.command == "prepare":
        _run_prepare_command(args, options)
    else:
        _run_checkpoint_command(args, options)


def _run_training_command(args: argparse.Namespace, training_flags: Sequence[str]) -> None:
    check_training_paths(training_flags)

    from hf_msa.cli.process_setup import use_all_cores

    use_all_cores()
    with suspend_gc_for_imports():
        from hf_msa.cli.openmp import adapt_openmp_to_load
        from hf_msa.common.verbosity import suppress_library_output
        from hf_msa.training.config.parsing import parse_settings
        from hf_msa.training.run import train_and_publish

    with suppress_library_output(), adapt_openmp_to_load():
        if args.command == "compare":
            from hf_msa.experiments.compare import run_comparison
            from hf_msa.experiments.rows import ComparisonOptions

            values = {entry.name: getattr(args, entry.name) for entry in fields(ComparisonOptions)}
            run_comparison(training_flags, ComparisonOptions(**values))
        elif args.command == "search":
            from hf_msa.experiments.search import run_search

            run_search(training_flags, args.trials, args.space)
        else:
            settings = parse_settings(training_flags)
            train_and_publish(settings)
            settings.training.distributed_state.destroy_process_group()


def _compare_run_directories(args: argparse.Namespace, remaining_argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="hf-msa compare")
    parser.add_argument("runs", nargs="+", help="output directories of completed runs")
    parser.add_argument("--output_dir", "--output-dir", type=Path, default=Path("out/comparison"))
    if args.model or args.sweep or args.missing_rates or args.variants is not None or args.controls is not None:
        parser.error(
            "--controls, --missing_rates, --model, --sweep and --variants cannot be combined with run directories"
        )
    comparison_args = parser.parse_args(remaining_argv)
    with suspend_gc_for_imports():
        from hf_msa.experiments.run_results import compare_finished_runs

    compare_finished_runs(comparison_args.runs, comparison_args.output_dir)


def _run_prepare_command(args: argparse.Namespace, options: SourceOptions) -> None:
    with suspend_gc_for_imports():
        from hf_msa.data.prepare import prepare_dataset

    prepare_dataset(args.source, args.out_dir, options, args.device)


def _run_checkpoint_command(args: argparse.Namespace, options: SourceOptions) -> None:
    with suspend_gc_for_imports():
        from hf_msa.cli.commands.router import route_command
        from hf_msa.cli.openmp import adapt_openmp_to_load
        from hf_msa.common.verbosity import suppress_library_output

    with suppress_library_output(), adapt_openmp_to_load():
        route_command(args, options)
