"""Gives each training run one run in TensorBoard, wandb and trackio, which includes the test metrics."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from transformers import Trainer, TrainerControl, TrainerState, TrainingArguments
from transformers.integrations import TensorBoardCallback, TrackioCallback, WandbCallback

TENSORBOARD_DIRECTORY = "runs"


class TrackerRun:
    """Scopes the tracker runs that the Trainer starts to a context, so that the next training run does not reuse them.

    A wandb run that the caller has started stays open.

    Args:
        args: The training arguments.
    """

    def __init__(self, args: TrainingArguments) -> None:
        self.args = args
        self.callbacks: list[Any] = []
        self.wandb = import_module("wandb") if "wandb" in (args.report_to or ()) else None

    def __enter__(self) -> Self:
        self.has_caller_run = self.wandb is not None and self.wandb.run is not None
        return self

    def __exit__(self, error_type: type | None, *_: Any) -> None:
        if self.wandb and self.wandb.run is not None and not self.has_caller_run:
            self.wandb.finish(1 if error_type else 0)

    def attach_trainer(self, trainer: Trainer) -> None:
        """Keeps the tracker callbacks of a trainer, and makes a resumed run continue the same tracker run.

        Args:
            trainer: A trainer that has not started.
        """
        self.args = args = trainer.args
        tracker_types = (TensorBoardCallback, TrackioCallback, WandbCallback)
        self.callbacks = [item for item in trainer.callback_handler.callbacks if isinstance(item, tracker_types)]
        for callback in self.callbacks:
            if isinstance(callback, TrackioCallback):  # trackio identifies a run by its name.
                args.run_name = args.run_name or Path(args.output_dir).resolve().name
            elif isinstance(callback, TensorBoardCallback) and callback.logging_dir:  # from TENSORBOARD_LOGGING_DIR
                callback.logging_dir = str(Path(callback.logging_dir, args.run_name or ""))
            elif isinstance(callback, TensorBoardCallback):
                callback.logging_dir = str(Path(args.output_dir, TENSORBOARD_DIRECTORY))

    def log_test_metrics(self, results: Mapping[str, Any], state: TrainerState) -> None:
        """Logs the metrics of the selected checkpoint as `test/METRIC`, or `test/DATASET/METRIC` for one of several.

        Args:
            results: The contents of results.json.
            state: The final Trainer state.
        """
        metrics = dict(results.get("test", {}))
        for dataset, values in (results.get("test_by_dataset", {}) | results.get("test_data", {})).items():
            metrics |= {f"{dataset}/{name}": value for name, value in values.items()}
        logs = {f"test_{name}": value for name, value in metrics.items() if value is not None}
        for callback in self.callbacks:
            # A callback that closed its run at the end of training reopens it.
            callback.on_log(self.args, state, TrainerControl(), logs=logs)
            if isinstance(callback, TrackioCallback):
                import_module("trackio").finish()
            elif isinstance(callback, TensorBoardCallback):
                callback.on_train_end(self.args, state, TrainerControl())
