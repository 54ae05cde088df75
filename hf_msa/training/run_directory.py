"""Manages the output directory of a run: locking, compatibility checks and checkpoint selection for resuming."""

import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from transformers import TrainerState
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME
from transformers.trainer_utils import sort_checkpoints
from transformers.utils import SAFE_WEIGHTS_NAME

from hf_msa.checkpoints.loading import load_results
from hf_msa.common.atomic_io import write_text_atomically
from hf_msa.common.errors import InputError
from hf_msa.common.paths import exists
from hf_msa.core.serialization import RESULTS_FILE
from hf_msa.models.custom import compute_code_checksum
from hf_msa.training.config.arguments import Settings

RECIPE_FILE = "recipe.yaml"
RUN_IDENTITY_FILE = "run.json"
LOCK_FILE = ".lock"
RESUME_EXEMPT_FLAGS = {"dataloader_num_workers", "cuda_graphs"}  # these affect throughput, but not the weights
MAX_REPORTED_DIFFERENCES = 3


class RunDirectory:
    """Manages the `output_dir` of a training run.

    Args:
        path: The directory, which does not have to exist.
        process_count: The number of DDP processes.
    """

    def __init__(self, path: str, process_count: int) -> None:
        self.path = Path(path)
        self.process_count = process_count

    @contextmanager
    def acquire_lock(self, settings: Settings, data_checksum: str) -> Iterator[None]:
        """Locks the directory inside the context, writes run.json and recipe.yaml, and deletes unusable checkpoints.

        Args:
            settings: The run's settings.
            data_checksum: The checksum of the run's corpus.

        Raises:
            InputError: If another process holds the lock, or if `check_compatible` fails.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        self._check_no_unrelated_files()
        try:
            lock = FileLock(self.path / LOCK_FILE).acquire(timeout=0)
        except Timeout as error:
            raise InputError(f"{self.path} is locked by another run; choose another --output_dir") from error
        with lock:
            self.check_compatible(settings, data_checksum)
            identity = self._build_identity(settings, data_checksum)
            write_text_atomically(self.path / RUN_IDENTITY_FILE, json.dumps(identity, indent=2))
            write_text_atomically(self.path / RECIPE_FILE, yaml.safe_dump(settings.recipe, sort_keys=False))
            resume_checkpoint = self.find_latest_checkpoint() if self.load_results() is None else None
            self._delete_checkpoints(after=resume_checkpoint)
            yield

    def check_compatible(self, settings: Settings, data_checksum: str) -> None:
        """Checks that a run can use the directory without overwriting other data.

        Args:
            settings: The run's settings.
            data_checksum: The checksum of the run's corpus.

        Raises:
            InputError: If the directory contains unrelated files, or a run with different settings or data.
        """
        if not exists(self.path):
            return
        self._check_no_unrelated_files()
        if self.load_results() is not None or any(map(self._has_weights, self._list_checkpoints())):
            self._check_identity(self._build_identity(settings, data_checksum), settings.defaults)

    def load_results(self) -> dict[str, Any] | None:
        """Loads results.json.

        Returns:
            The results, or None if the run is not complete.
        """
        return load_results(str(self.path)) if exists(self.path / RESULTS_FILE) else None

    def mark_complete(self, results: dict[str, Any]) -> None:
        """Marks the run as complete by writing results.json, and deletes the intermediate checkpoints.

        Args:
            results: The contents of results.json.
        """
        write_text_atomically(self.path / RESULTS_FILE, json.dumps(results, indent=2) + "\n")
        self._delete_checkpoints()

    def find_latest_checkpoint(self) -> Path | None:
        """Finds the checkpoint to resume from.

        Returns:
            The latest checkpoint whose files are all intact, or None if there is no such checkpoint.
        """
        return next(filter(self._is_complete, reversed(self._list_checkpoints())), None)

    def get_best_checkpoint(self, state: TrainerState) -> Path:
        """Returns the checkpoint with the best validation metric.

        Args:
            state: The Trainer's state.

        Returns:
            The checkpoint directory of the best step, or of the current step if no evaluation has run.
        """
        return self.path / f"checkpoint-{state.best_global_step or state.global_step}"

    def _check_no_unrelated_files(self) -> None:
        if exists(self.path / RUN_IDENTITY_FILE):
            return
        if any(not entry.name.startswith(".") for entry in self.path.iterdir()):
            raise InputError(f"{self.path}: directory is not empty; choose a new or empty --output_dir")

    def _build_identity(self, settings: Settings, data_checksum: str) -> dict[str, Any]:
        """Returns the contents of run.json. Its keys are a stored format."""
        identity = settings.recipe | {"data checksum": data_checksum, "processes": self.process_count}
        if code_checksum := compute_code_checksum(settings.model_class):
            identity |= {"model": settings.model_name, "the model's code": code_checksum}
        # The checksum identifies the data, so its paths can change.
        return {name: value for name, value in identity.items() if name not in ("data", "test_data")}

    def _check_identity(self, identity: dict[str, Any], defaults: dict[str, Any]) -> None:
        saved_identity = json.loads((self.path / RUN_IDENTITY_FILE).read_bytes())
        exempt_flags = set(RESUME_EXEMPT_FLAGS)
        if "fusion_weight" not in (self.load_results() or {}):  # The run has not reached late fusion, or predates it.
            exempt_flags.add("select_fusion_weight")
        differences = [
            f"{name} was {saved_identity.get(name, 'the default')}, now {identity.get(name, 'the default')}"
            for name in sorted((saved_identity.keys() | identity.keys()) - exempt_flags)
            if saved_identity.get(name, defaults.get(name)) != identity.get(name, defaults.get(name))
        ]
        if not differences:
            return
        summary = "; ".join(differences[:MAX_REPORTED_DIFFERENCES])
        if len(differences) > MAX_REPORTED_DIFFERENCES:
            summary += "; and more"
        raise InputError(f"{self.path} contains a run with different settings ({summary}); choose another --output_dir")

    def _list_checkpoints(self) -> list[Path]:
        return [Path(path) for path in sort_checkpoints(str(self.path)) if path.rpartition("-")[2].isdigit()]

    def _delete_checkpoints(self, after: Path | None = None) -> None:
        """Deletes the checkpoints that are newer than `after`, or all checkpoints if it is None."""
        checkpoints = self._list_checkpoints()
        first_index = checkpoints.index(after) + 1 if after else 0
        for checkpoint in checkpoints[first_index:]:
            shutil.rmtree(checkpoint)

    def _is_complete(self, checkpoint: Path) -> bool:
        """Validates each file, because the Trainer does not save atomically and ignores missing files on resume."""
        if self.process_count > 1:
            rng_state_files = [f"rng_state_{rank}.pth" for rank in range(self.process_count)]
        else:
            rng_state_files = ["rng_state.pth"]
        try:
            best_checkpoint = self.get_best_checkpoint(load_trainer_state(checkpoint))
        except (OSError, ValueError):
            return False
        archive_files = [OPTIMIZER_NAME, SCHEDULER_NAME, *rng_state_files]
        has_valid_archives = all(zipfile.is_zipfile(checkpoint / name) for name in archive_files)
        return has_valid_archives and self._has_weights(checkpoint) and self._has_weights(best_checkpoint)

    @staticmethod
    def _has_weights(checkpoint: Path) -> bool:
        try:
            with safe_open(checkpoint / SAFE_WEIGHTS_NAME, framework="pt"):
                return True
        except (OSError, SafetensorError):
            return False


def load_trainer_state(checkpoint: Path) -> TrainerState:
    """Loads trainer_state.json.

    Args:
        checkpoint: An intermediate checkpoint directory.

    Returns:
        The Trainer's state at that checkpoint.
    """
    return TrainerState.load_from_json(checkpoint / TRAINER_STATE_NAME)


def has_stopped_training(state: TrainerState) -> bool:
    """Checks whether training ended at a checkpoint. The Trainer resets this flag on resume and would continue.

    Args:
        state: The Trainer state of the checkpoint.

    Returns:
        True if the run reached its last step or stopped early.
    """
    return bool(state.stateful_callbacks["TrainerControl"]["args"]["should_training_stop"])
