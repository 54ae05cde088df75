"""Uploads checkpoints and prepared datasets to the Hugging Face Hub."""

import logging
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from hf_msa.checkpoints.loading import load_checkpoint, load_model_class
from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_file
from hf_msa.core.hub_upload import MODEL_CARD_FILE, ensure_repo, upload_files
from hf_msa.core.licenses import check_license
from hf_msa.core.serialization import push_model
from hf_msa.core.three_way_merge import merge_card
from hf_msa.data.sources.download import translate_hub_errors
from hf_msa.data.storage.prepared import MANIFEST_FILE, SPLIT_FILES, is_prepared_dataset, load_prepared_dataset
from hf_msa.media.config import check_publishable

logger = logging.getLogger(__name__)


@translate_hub_errors("cannot reach the Hub")
def reserve_repo(repo_id: str, repo_type: str, private: bool = True, token: str | None = None) -> str:
    """Creates a repo if it does not exist, and checks its visibility and the token's write permission.

    Args:
        repo_id: The repo id, with or without a namespace.
        repo_type: "model" or "dataset".
        private: Whether the repo must be private.
        token: A Hub token. Defaults to the stored login or `HF_TOKEN`.

    Returns:
        The repo id with its namespace.

    Raises:
        InputError: The id is invalid, the visibility conflicts with `private`, or the token has no write access.
    """
    if not (token or get_token()):
        raise InputError("pushing requires a Hub token: run `hf auth login`, or set HF_TOKEN")
    api = HfApi(token=token)
    try:
        repo_id = ensure_repo(repo_id, private, token, repo_type)
        api.auth_check(repo_id, repo_type=repo_type, write=True)
    except HFValidationError as error:
        raise InputError(str(error)) from error
    except HfHubHTTPError as error:
        if error.response.status_code in (401, 403, 404):
            raise InputError(
                f"the Hub token has no write access to {repo_id}: use a write token of the repo owner"
            ) from error
        raise
    return repo_id


@translate_hub_errors("the upload failed; retry it with `hf-msa push`")
def push_to_hub(
    source: str,
    repo_id: str,
    private: bool = True,
    token: str | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    commit_message: str | None = None,
    license: str | None = None,
) -> None:
    """Validates and uploads a checkpoint or a prepared dataset.

    Args:
        source: A checkpoint or a prepared dataset directory.
        repo_id: The destination repo, which is created if it does not exist.
        private: Whether the repo must be private.
        token: A Hub token. Defaults to the stored login or `HF_TOKEN`.
        revision: The destination branch. Defaults to the main branch.
        trust_remote_code: Whether to execute the bundled code of a custom model.
        commit_message: The commit message, or None for the default.
        license: A Hub license id for the model card. Not supported for datasets.

    Raises:
        InputError: `source` or `license` is invalid, or the upload failed.
    """
    commit_options: dict[str, Any] = {"revision": revision, "commit_message": commit_message}
    if is_prepared_dataset(Path(source)):
        if license:
            raise InputError(
                f"--license applies only to checkpoints; set a dataset's license in {Path(source, 'README.md')}"
            )
        corpus = load_prepared_dataset(Path(source))  # Raises InputError for a corrupt dataset.
        check_publishable(corpus.info.extractor)
        repo_id = reserve_repo(repo_id, "dataset", private, token)
        _upload_dataset(Path(source), repo_id, token, **commit_options)
    else:
        check_license(license)
        model, processor = load_checkpoint(source, load_model_class(source, trust_remote_code))
        repo_id = reserve_repo(repo_id, "model", private, token)
        push_model(model, processor, repo_id, private, token, license, **commit_options)
    logger.info(f"Pushed {source} to {repo_id}")


def _upload_dataset(directory: Path, repo_id: str, token: str | None, **commit_options: Any) -> None:
    filenames = [MODEL_CARD_FILE, MANIFEST_FILE, *SPLIT_FILES.values()]
    files = {name: directory / name for name in filenames if is_file(directory / name)}
    upload_files(
        repo_id,
        files,
        token,
        repo_type="dataset",
        merge_functions={MODEL_CARD_FILE: merge_card},
        marker_file=MANIFEST_FILE,
        obsolete_files=[name for name in SPLIT_FILES.values() if name not in files],
        **commit_options,
    )
