"""Hub uploads that are private by default and preserve edits made on the Hub."""

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoCard

from hf_msa.common.errors import InputError
from hf_msa.core.three_way_merge import MergeConflictError

MODEL_CARD_FILE = "README.md"
# This repo file stores the local version of each merged file at the last push, which is the base of the next merge.
MERGE_BASE_FILE = ".hf_msa_merge_base.json"

MergeFunction = Callable[[str, str, str], str]  # Maps (base, local, remote) to the merged text.


def ensure_repo(
    repo_id: str, private: bool | None = None, token: str | bool | None = None, repo_type: str = "model"
) -> str:
    """Creates the repo if it does not exist, and checks its visibility, which is never changed.

    Args:
        repo_id: The repo id, with or without its namespace.
        private: Only False creates a public repo or accepts an existing public repo.
        token: A Hub token; defaults to the cached token.
        repo_type: "model" or "dataset".

    Returns:
        The repo id with its namespace.

    Raises:
        InputError: The repo is public and `private` is not False.
    """
    api = HfApi(token=token)
    must_be_private = private is not False
    repo_id = api.create_repo(repo_id, repo_type=repo_type, private=must_be_private, exist_ok=True).repo_id
    if must_be_private and not api.repo_info(repo_id, repo_type=repo_type).private:
        raise InputError(
            f"{repo_id} is a public repo, so nothing was uploaded. To publish there, pass --public to `hf-msa push`, "
            "--hub_private_repo false to `train`, or private=False to push_to_hub; otherwise choose a private repo"
        )
    return repo_id


def upload_files(
    repo_id: str,
    files: Mapping[str, Path],
    token: str | bool | None = None,
    *,
    repo_type: str = "model",
    merge_functions: Mapping[str, MergeFunction] | None = None,
    marker_file: str | None = None,
    obsolete_files: Collection[str] = (),
    license: str | None = None,
    revision: str | None = None,
    **commit_options: Any,
) -> str:
    """Uploads files in one commit.

    Args:
        repo_id: A repo id returned by `ensure_repo`.
        files: Local paths, by path in the repo.
        token: A Hub token; defaults to the cached token.
        repo_type: "model" or "dataset".
        merge_functions: For each file that users edit on the Hub, the function that merges their edits.
        marker_file: A file that only a push writes. Its last commit is the merge base if `MERGE_BASE_FILE` is absent.
        obsolete_files: Paths to delete from the repo.
        license: A license id to set in the card.
        revision: The branch to commit to, which is created if necessary.
        **commit_options: Further arguments of `HfApi.create_commit`.

    Returns:
        The commit's URL.

    Raises:
        InputError: An edit on the Hub conflicts with a local change. Nothing is uploaded.
    """
    api = HfApi(token=token)
    if revision and not commit_options.get("create_pr"):
        api.create_branch(repo_id, repo_type=repo_type, branch=revision, exist_ok=True)
    head = _RemoteCommit(api, repo_id, repo_type, revision)
    texts = _merge_files(head, files, merge_functions, marker_file) if merge_functions else {}
    if license:
        card = RepoCard(texts[MODEL_CARD_FILE])
        card.data["license"] = license
        texts[MODEL_CARD_FILE] = str(card)
    contents: dict[str, Path | bytes] = {**files, **{name: text.encode() for name, text in texts.items()}}
    operations: list[Any] = [CommitOperationAdd(name, content) for name, content in contents.items()]
    operations += [CommitOperationDelete(name) for name in obsolete_files if name in head.filenames]
    commit_options["commit_message"] = commit_options.get("commit_message") or f"Upload {repo_type}"
    # With `parent_commit`, the Hub rejects this commit if another commit is created during the upload.
    commit_options.setdefault("parent_commit", head.sha)
    return str(api.create_commit(repo_id, operations, repo_type=repo_type, revision=revision, **commit_options))


def push_processor(
    processor: Any, repo_id: str, private: bool | None = None, token: str | bool | None = None, **commit_options: Any
) -> str:
    """Uploads a processor's files and code. The repo's card is not changed.

    Args:
        processor: The processor to upload.
        repo_id: The repo id, with or without its namespace.
        private: As in `ensure_repo`.
        token: A Hub token; defaults to the cached token.
        **commit_options: `revision`, and arguments of `HfApi.create_commit`.

    Returns:
        The commit's URL.
    """
    repo_id = ensure_repo(repo_id, private, token)
    with TemporaryDirectory() as directory:
        processor.save_pretrained(directory)
        return upload_files(repo_id, list_files(directory), token, **commit_options)


def list_files(directory: str) -> dict[str, Path]:
    """Lists a directory's files recursively.

    Args:
        directory: The directory to list.

    Returns:
        Each file's path, by its relative POSIX path.
    """
    return {path.relative_to(directory).as_posix(): path for path in Path(directory).rglob("*") if path.is_file()}


def read_text(path: Path, description: str | None = None) -> str:
    """Reads a user-editable text file.

    Args:
        path: A UTF-8 file, with or without a byte order mark.
        description: Names the file in the error message; by default `path`.

    Returns:
        Its text, with LF line endings.
    """
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{description or path} is not UTF-8: convert the file to UTF-8") from None


class _RemoteCommit:
    """Provides read access to the files of one commit of a Hub repo."""

    def __init__(self, api: HfApi, repo_id: str, repo_type: str, revision: str | None) -> None:
        info: Any = api.repo_info(repo_id, repo_type=repo_type, revision=revision)
        self.api = api
        self.repo_id = repo_id
        self.repo_type = repo_type
        self.sha = info.sha
        self.filenames = {sibling.rfilename for sibling in info.siblings or ()}

    def read_file(self, filename: str) -> str:
        """Returns the file's text, or "" if the commit has no such file."""
        if filename not in self.filenames:
            return ""
        path = self.api.hf_hub_download(self.repo_id, filename, repo_type=self.repo_type, revision=self.sha)
        return read_text(Path(str(path)), f"{filename} in {self.repo_id}")

    def find_last_change(self, filename: str) -> "_RemoteCommit":
        """Returns the last commit that modified `filename`."""
        paths: list[Any] = self.api.get_paths_info(
            self.repo_id, filename, expand=True, repo_type=self.repo_type, revision=self.sha
        )
        return _RemoteCommit(self.api, self.repo_id, self.repo_type, paths[0].last_commit.oid)


def _merge_files(
    head: _RemoteCommit,
    files: Mapping[str, Path],
    merge_functions: Mapping[str, MergeFunction],
    marker_file: str | None,
) -> dict[str, str]:
    """Returns the text to upload for each merged file, and for `MERGE_BASE_FILE`."""
    bases = json.loads(head.read_file(MERGE_BASE_FILE) or "{}")
    if not bases and marker_file and marker_file in head.filenames:
        last_push = head.find_last_change(marker_file)
        bases = {name: last_push.read_file(name) for name in merge_functions}
    texts = {}
    for name, merge_function in merge_functions.items():
        if name not in files:
            continue
        base = bases.get(name, "")
        local = read_text(files[name], name)
        remote = head.read_file(name)
        try:
            texts[name] = local if remote in ("", local) else merge_function(base, local, remote)
        except MergeConflictError:
            raise InputError(
                f"{name} was edited in {head.repo_id} on the Hub, and this push changes the same lines, so nothing was "
                f"uploaded. Resolve the conflict in the local {name}, or delete the file on the Hub to replace it"
            ) from None
        # If `local` equals `remote`, it includes the Hub edits. Keep the old base, so that later merges preserve them.
        if local != remote or not base:
            bases[name] = local
    return texts | {MERGE_BASE_FILE: json.dumps(bases, indent=2, sort_keys=True) + "\n"}
