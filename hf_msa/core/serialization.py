"""Checkpoint saving and upload. This module is bundled with checkpoints to support `model.push_to_hub`."""

import hashlib
import json
import re
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from huggingface_hub import ModelCardData
from transformers import PreTrainedModel, ProcessorMixin
from transformers.utils import SAFE_WEIGHTS_NAME

from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_file
from hf_msa.common.permissions import apply_umask
from hf_msa.core.checkpoint_source import CheckpointSource, get_checkpoint_source
from hf_msa.core.hub_upload import MODEL_CARD_FILE, ensure_repo, list_files, read_text, upload_files
from hf_msa.core.licenses import check_license
from hf_msa.core.processor import MSAProcessor
from hf_msa.core.remote_code import get_class_reference, save_code
from hf_msa.core.requirements import BASE_REQUIREMENTS, MEDIA_REQUIREMENTS, OBSOLETE_REQUIREMENTS
from hf_msa.core.three_way_merge import (
    MergeConflictError,
    merge_card,
    merge_requirements,
    merge_text,
    split_requirements,
)
from hf_msa.media.config import check_publishable

if TYPE_CHECKING:
    # This import makes save_code() bundle inference/pipeline.py in the checkpoint.
    from hf_msa.inference.pipeline import MSAPipeline  # noqa: F401

PIPELINE_TASK = "multimodal-sentiment"
PIPELINE_CLASS_REFERENCE = "msa_inference_pipeline.MSAPipeline"
RESULTS_FILE = "results.json"
HANDLER_FILE = "handler.py"
REQUIREMENTS_FILE = "requirements.txt"
# This file stores hashes of the training clips. It is never uploaded, because it would allow membership inference.
TRAINING_FINGERPRINTS_FILE = "seen_clips.npy"
CHECKPOINT_PLACEHOLDER = "folder-or-repo-id"
# The Hub has no multimodal classification tag, so a model uses the tag of its first modality.
PIPELINE_TAGS = {"text": "text-classification", "audio": "audio-classification", "vision": "video-classification"}
# Model cards of released checkpoints contain this wording, which `_REQUIREMENTS_SENTENCE_PATTERN` must match.
REQUIREMENTS_SENTENCE = f"It needs only Python 3.11 or later, and `{'`, `'.join(BASE_REQUIREMENTS)}`."
_REQUIREMENTS_SENTENCE_PATTERN = rb"It needs only Python 3\.\d+ or later, and `transformers>=[^`]*`(, `[^`]*`)*\."
USAGE_TEMPLATE = f"""{REQUIREMENTS_SENTENCE}
The model's code is in this repository; read it before you trust it.

```python
from transformers import pipeline

checkpoint = "{CHECKPOINT_PLACEHOLDER}"
scorer = pipeline("multimodal-sentiment", model=checkpoint, trust_remote_code=True)
print(scorer("the acting was wonderful"))
```"""
# Do not edit: `_merge_handler` compares this text with the handlers of released checkpoints to detect user edits.
HANDLER_SOURCE = f'''"""Serves this checkpoint on Hugging Face's Inference Endpoints."""

from transformers import pipeline


class EndpointHandler:
    def __init__(self, path=""):
        self.scorer = pipeline("{PIPELINE_TASK}", model=str(path or "."), trust_remote_code=True)

    def __call__(self, data):
        return self.scorer.answer(data)
'''


def save_model_code(model: PreTrainedModel, directory: str | PathLike) -> None:
    """Writes the code of a model and its pipeline, and sets `auto_map` and `custom_pipelines` in its config.

    Args:
        model: The model to bundle.
        directory: The checkpoint directory.
    """
    save_code(type(model), directory)
    model_reference = get_class_reference(type(model))
    model.config.auto_map = {
        "AutoModel": model_reference,
        "AutoModelForSequenceClassification": model_reference,
        "AutoConfig": get_class_reference(type(model.config)),
    }
    model.config.custom_pipelines = {PIPELINE_TASK: {"impl": PIPELINE_CLASS_REFERENCE, "pt": ["AutoModel"]}}


def save_checkpoint(
    model: PreTrainedModel, processor: ProcessorMixin, directory: str | PathLike, **options: Any
) -> None:
    """Saves the weights, config, processor, code and Inference Endpoints handler of a model.

    The files are moved from a staging directory after all are written, so a full disk does not corrupt a checkpoint.

    Args:
        model: The model to save.
        processor: The processor of the model.
        directory: The output directory, which is created if necessary.
        **options: Passed to `model.save_pretrained`.
    """
    _write_checkpoint(model, processor, directory, None, options)


def _write_checkpoint(
    model: PreTrainedModel,
    processor: ProcessorMixin,
    directory: str | PathLike,
    token: str | bool | None,
    options: dict[str, Any],
) -> None:
    Path(directory).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=directory) as staging_directory:
        model.save_pretrained(staging_directory, **options)
        processor.save_pretrained(staging_directory)
        sources = [CheckpointSource(str(directory))]
        if model_source := get_checkpoint_source(model):
            sources.append(model_source)
        _write_endpoint_files(Path(staging_directory), processor, sources, token)
        card_path = Path(directory, MODEL_CARD_FILE)
        if is_file(card_path):
            card = card_path.read_bytes()
            updated_card = _update_card_requirements(card)
            if updated_card != card:
                Path(staging_directory, MODEL_CARD_FILE).write_bytes(updated_card)
        apply_umask(*Path(staging_directory).glob("*.safetensors"))
        for file in Path(staging_directory).iterdir():
            file.replace(Path(directory, file.name))


def _write_endpoint_files(
    directory: Path, processor: ProcessorMixin, sources: list[CheckpointSource], token: str | bool | None
) -> None:
    """Writes handler.py and requirements.txt, preserving user edits to those files in `sources`."""
    if is_file(directory / HANDLER_FILE):
        raise InputError(f"{HANDLER_FILE} is reserved for the Inference Endpoints handler: rename your module")
    handler_paths = _find_files(sources, HANDLER_FILE, token)
    requirements = [
        line
        for path in _find_files(sources, REQUIREMENTS_FILE, token)
        for line in split_requirements(read_text(path))
        if line not in OBSOLETE_REQUIREMENTS
    ]
    requirements += BASE_REQUIREMENTS
    if processor.extractor or not processor.features:
        requirements += MEDIA_REQUIREMENTS
    handler = handler_paths[0].read_bytes() if handler_paths else HANDLER_SOURCE.encode()
    (directory / HANDLER_FILE).write_bytes(handler)
    requirements_text = "".join(f"{line}\n" for line in dict.fromkeys(requirements))
    (directory / REQUIREMENTS_FILE).write_text(requirements_text, encoding="utf-8")


def _find_files(sources: list[CheckpointSource], filename: str, token: str | bool | None) -> list[Path]:
    paths = [source.get_file(filename, token) for source in sources]
    return [path for path in paths if path]


def _update_card_requirements(card: bytes) -> bytes:
    """Replaces the `REQUIREMENTS_SENTENCE` of any release with the current sentence."""
    return re.sub(_REQUIREMENTS_SENTENCE_PATTERN, REQUIREMENTS_SENTENCE.encode(), card)


def save_checkpoint_copy(
    model: PreTrainedModel, processor: ProcessorMixin, directory: str | PathLike, **options: Any
) -> None:
    """Saves a checkpoint with the training fingerprints, results and model card of its source checkpoint.

    The results and the card are copied only if the weights are unchanged, and never replace existing files.

    Args:
        model: The model to save.
        processor: The processor of the model.
        directory: The output directory, which is created if necessary.
        **options: Passed to `model.save_pretrained`.
    """
    source = get_checkpoint_source(model)
    save_checkpoint(model, processor, directory, **options)
    if source:
        fingerprints_path = Path(source.name, TRAINING_FINGERPRINTS_FILE)
        if is_file(fingerprints_path):
            Path(directory, TRAINING_FINGERPRINTS_FILE).write_bytes(fingerprints_path.read_bytes())
    if is_file(Path(directory, SAFE_WEIGHTS_NAME)) and not is_file(Path(directory, RESULTS_FILE)):
        card, results = _load_card_and_results(model, compute_weights_checksum(directory), None)
        Path(directory, RESULTS_FILE).write_text(results, encoding="utf-8")
        if not is_file(Path(directory, MODEL_CARD_FILE)):
            Path(directory, MODEL_CARD_FILE).write_text(card, encoding="utf-8")


def find_checkpoint_file(checkpoint: str, name: str) -> Path | None:
    """Locates a file of a checkpoint, and downloads it if necessary.

    Args:
        checkpoint: A directory or a Hub repo id.
        name: The file name within the checkpoint.

    Returns:
        The local path, or None if the checkpoint has no such file.
    """
    return CheckpointSource(checkpoint).get_file(name)


def compute_weights_checksum(directory: str | PathLike) -> str:
    """Hashes the weights of a checkpoint.

    Args:
        directory: A checkpoint directory.

    Returns:
        The SHA-256 hex digest of model.safetensors.
    """
    with Path(directory, SAFE_WEIGHTS_NAME).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def push_model(
    model: PreTrainedModel,
    processor: ProcessorMixin | None,
    repo_id: str,
    private: bool | None = None,
    token: str | bool | None = None,
    license: str | None = None,
    **commit_options: Any,
) -> str:
    """Saves a checkpoint to a temporary directory and uploads it, so that no other file of a run is published.

    Args:
        model: The model to upload.
        processor: The processor of the model. If None, it is loaded from the source checkpoint.
        repo_id: The repo id, with or without its namespace.
        private: Only False creates a public repo or accepts an existing public repo.
        token: A Hub token; defaults to the cached token.
        license: A Hub license id to set in the model card.
        **commit_options: `revision`, and arguments of `HfApi.create_commit`.

    Returns:
        The URL of the commit.

    Raises:
        InputError: An argument is invalid, or an edit on the Hub conflicts with a local change.
    """
    check_license(license)
    if processor is None:
        source = get_checkpoint_source(model)
        if not source:
            raise InputError("this model was not loaded from a checkpoint: pass its processor as `processor=`")
        processor = MSAProcessor.from_pretrained(source.name, trust_remote_code=False, **source.get_load_options(token))
    check_publishable(processor.extractor)
    repo_id = ensure_repo(repo_id, private, token)
    with TemporaryDirectory() as directory:
        _write_checkpoint(model, processor, directory, token, {})
        card, results = _load_card_and_results(model, compute_weights_checksum(directory), token)
        Path(directory, MODEL_CARD_FILE).write_text(card.replace(CHECKPOINT_PLACEHOLDER, repo_id), encoding="utf-8")
        Path(directory, RESULTS_FILE).write_text(results, encoding="utf-8")
        merge_functions = {
            MODEL_CARD_FILE: merge_card,
            HANDLER_FILE: _merge_handler,
            REQUIREMENTS_FILE: merge_requirements,
        }
        options = {"merge_functions": merge_functions, "marker_file": RESULTS_FILE, "license": license}
        return upload_files(repo_id, list_files(directory), token, **{**options, **commit_options})


def _merge_handler(base: str, local: str, remote: str) -> str:
    """Merges handler.py. The generated handler never replaces an edited handler."""
    if local == HANDLER_SOURCE:
        return remote
    if remote == HANDLER_SOURCE and local != base:
        return local
    if not base:  # Without a common ancestor, a line merge would combine two unrelated programs.
        raise MergeConflictError
    return merge_text(base, local, remote)


def _load_card_and_results(model: PreTrainedModel, checksum: str, token: str | bool | None) -> tuple[str, str]:
    """Returns the card and results.json of the source checkpoint, or placeholders if its checksum is not `checksum`."""
    source = get_checkpoint_source(model)
    card_path = source.get_file(MODEL_CARD_FILE, token) if source else None
    results_path = source.get_file(RESULTS_FILE, token) if source else None
    if card_path and results_path:
        results = read_text(results_path)
        if json.loads(results).get("weights_sha256") == checksum:
            card = _update_card_requirements(read_text(card_path).encode()).decode()
            card = re.sub(r'(?m)^checkpoint = ".*"$', f'checkpoint = "{CHECKPOINT_PLACEHOLDER}"', card, count=1)
            return card, results
    description = "A multimodal sentiment model. No results have been measured for these weights."
    return build_minimal_model_card(model, description), "{}\n"


def build_minimal_model_card(model: PreTrainedModel, description: str, **metadata: Any) -> str:
    """Builds a model card for weights that have no training results.

    Args:
        model: The model to describe.
        description: The Markdown text before the usage example.
        **metadata: Additional `ModelCardData` fields.

    Returns:
        The content of README.md.
    """
    pipeline_tag = PIPELINE_TAGS.get(model.config.modalities[0], "other")
    card_data = ModelCardData(library_name="transformers", pipeline_tag=pipeline_tag, tags=[PIPELINE_TASK], **metadata)
    return f"---\n{card_data.to_yaml()}\n---\n\n{description}\n\n{USAGE_TEMPLATE}\n"
