"""Implementation of `hf-msa export`."""

from pathlib import Path

from hf_msa.checkpoints.reference import CheckpointReference
from hf_msa.cli.commands.output_validation import check_output
from hf_msa.common.errors import InputError
from hf_msa.export.onnx import export_onnx


def run_export(checkpoint: CheckpointReference, output: Path) -> None:
    """Exports the model of a checkpoint to ONNX.

    Args:
        checkpoint: Checkpoint to export.
        output: Path of the .onnx file.

    Raises:
        InputError: If `output` is not a valid path for an .onnx file.
    """
    if output.suffix.lower() != ".onnx":
        raise InputError(f"--output must be an .onnx file, got {output}")
    check_output(output, (".onnx",), [])
    export_onnx(checkpoint, output)
