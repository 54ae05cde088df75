"""Trainer callbacks for early stopping, checkpoint scheduling and progress logging."""

import logging
from collections.abc import Callable
from typing import Any

from transformers import (
    EarlyStoppingCallback,
    ProgressCallback,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

logger = logging.getLogger(__name__)


# trainer_state.json stores the callback's state under this class name, so renaming the class breaks resuming.
class EarlyStopping(EarlyStoppingCallback):
    """Stops training early without requiring `load_best_model_at_end`."""

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        """Skips the `load_best_model_at_end` warning, because `run_training` loads the best checkpoint."""


class SaveOnValidationCallback(TrainerCallback):
    """Saves a checkpoint after every evaluation, so that the best step is on disk, and at most once per step."""

    last_saved_step = -1

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        is_epoch_end = state.epoch == int(state.epoch) or control.should_training_stop
        if is_epoch_end and args.eval_strategy == "epoch":
            control.should_save = False  # the end-of-epoch evaluation saves this step

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.global_step == self.last_saved_step:
            control.should_save = False

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_save = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.last_saved_step = state.global_step


class ValidationProgressCallback(ProgressCallback):
    """Shows the training losses in the progress bar, and logs one line of metrics per evaluation."""

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if self.training_bar is not None and "loss" in logs:
            losses = {name: f"{value:.3f}" for name, value in logs.items() if name.startswith("loss")}
            self.training_bar.set_postfix(losses)
        if state.is_world_process_zero and "eval_loss" in logs:
            names = dict.fromkeys((args.metric_for_best_model, "mae", "corr", "accuracy"))
            metrics = [f"{name} {logs[f'eval_{name}']:.4f}" for name in names if f"eval_{name}" in logs]
            logger.info(f"epoch {state.epoch or 0:.3g}: validation {', '.join(metrics)}")


class EpochCallback(TrainerCallback):
    """Reports the index of each epoch before its first batch is loaded, including an epoch that is resumed.

    Args:
        set_epoch: Receives the index.
    """

    def __init__(self, set_epoch: Callable[[int], None]) -> None:
        self.set_epoch = set_epoch

    def on_epoch_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.set_epoch(int(state.epoch or 0))


class FunctionCallback(TrainerCallback):
    """Adapts two functions to the callback interface.

    Args:
        train_begin_hook: Called when training begins.
        optimizer_step_hook: Called after each optimizer step.
    """

    def __init__(self, train_begin_hook: Callable[[], None], optimizer_step_hook: Callable[[], None]) -> None:
        self.train_begin_hook = train_begin_hook
        self.optimizer_step_hook = optimizer_step_hook

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.train_begin_hook()

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        self.optimizer_step_hook()
