"""Opt-out from the usage reporting of dependencies."""

import os


def disable_onnxruntime_telemetry() -> None:
    """Stops onnxruntime from uploading usage events, unless the user set the variable. Call it before the import."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
