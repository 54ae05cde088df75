"""Tracks the directory or Hub commit of a loaded model. `name_or_path` omits the revision and the `subfolder`."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError
from transformers.utils import resolve_revision

from hf_msa.common.paths import is_directory, is_file

# Hub tokens by repo id. They are stored outside CheckpointSource, because a pickled model must not contain a token.
_load_tokens: dict[str, str | bool] = {}


@dataclass(frozen=True)
class CheckpointSource:
    """Identifies the location of a checkpoint's files.

    Attributes:
        name: A directory or a Hub repo id.
        revision: The Hub revision; a commit hash if the Hub resolved it.
        subfolder: The checkpoint's subdirectory within `name`.
        cache_dir: The Hub cache directory, if not the default.
    """

    name: str
    revision: str | None = None
    subfolder: str = ""
    cache_dir: str | Path | None = None

    @classmethod
    def resolve(cls, name: str | PathLike, **options: Any) -> Self:
        """Pins the arguments of a `from_pretrained` call.

        Args:
            name: A directory or a Hub repo id.
            **options: The keyword arguments of that call.

        Returns:
            A source that is unaffected by later commits and by changes of the working directory.
        """
        subfolder = options.get("subfolder") or ""
        if is_directory(name):
            return cls(str(Path(name, subfolder).absolute()))
        if options.get("token"):
            _load_tokens[str(name)] = options["token"]
        hub_options = {key: options[key] for key in ("token", "cache_dir", "local_files_only") if key in options}
        revision = resolve_revision(name, options.get("revision"), **hub_options)
        return cls(str(name), getattr(revision, "resolved", revision), subfolder, options.get("cache_dir"))

    def get_load_options(self, token: str | bool | None = None) -> dict[str, Any]:
        """Builds the keyword arguments that load another component of this checkpoint.

        Args:
            token: Used if the model was loaded without an explicit token.

        Returns:
            Arguments for `from_pretrained` or `hf_hub_download`.
        """
        token = _load_tokens.get(self.name, token)
        return {"revision": self.revision, "subfolder": self.subfolder, "cache_dir": self.cache_dir, "token": token}

    def get_file(self, filename: str, token: str | bool | None = None) -> Path | None:
        """Locates a file of the checkpoint, and downloads it if necessary.

        Args:
            filename: Its name within the checkpoint.
            token: Used if the model was loaded without an explicit token.

        Returns:
            Its local path, or None if the checkpoint has no such file.
        """
        if is_directory(self.name):
            path = Path(self.name, self.subfolder, filename)
            return path if is_file(path) else None
        try:
            return Path(hf_hub_download(self.name, filename, **self.get_load_options(token)))
        except (EntryNotFoundError, HFValidationError):
            # HFValidationError occurs if `name` is a directory that was deleted after loading.
            return None


class CheckpointSourceMixin:
    """Sets `checkpoint_source` on loaded models. Must precede `PreTrainedModel` in the base class list."""

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | PathLike | None, *args: Any, **kwargs: Any) -> Any:
        """Loads a model with `PreTrainedModel.from_pretrained` and records its source.

        Args:
            pretrained_model_name_or_path: A checkpoint directory or a Hub repo id.
            *args: Passed to `PreTrainedModel.from_pretrained`.
            **kwargs: Passed to `PreTrainedModel.from_pretrained`.

        Returns:
            The model or, with `output_loading_info=True`, the model and the loading info.
        """
        name = pretrained_model_name_or_path
        source = CheckpointSource.resolve(name, **kwargs) if name else None
        if source and source.revision:
            kwargs["revision"] = source.revision
        loaded = super().from_pretrained(name, *args, **kwargs)  # type: ignore[misc]
        model = loaded[0] if kwargs.get("output_loading_info") else loaded
        model.checkpoint_source = source
        return loaded


def get_checkpoint_source(model: Any) -> CheckpointSource | None:
    """Finds the checkpoint from which a model was loaded.

    Args:
        model: Any model, including one whose class lacks `CheckpointSourceMixin`.

    Returns:
        Its source, or None if unknown. A bare repo id counts as unknown, because it does not identify a revision.
    """
    if source := getattr(model, "checkpoint_source", None):
        return source
    if model.name_or_path and is_directory(model.name_or_path):
        return CheckpointSource(model.name_or_path)
    return None
