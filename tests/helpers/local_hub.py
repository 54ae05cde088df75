"""Mock Hugging Face Hub on 127.0.0.1. It tests the client side of uploads and downloads, not the real Hub."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

DEFAULT_NAMESPACE = "tester"
_REPO_ID_PATTERN = r"(?P<repo_id>[\w.-]+/[\w.-]+)"
_API_PREFIX_PATTERN = rf"/api/(?P<repo_type>\w+)/{_REPO_ID_PATTERN}"
_REPO_PREFIX_PATTERN = rf"/((?P<repo_type>datasets)/)?{_REPO_ID_PATTERN}"


@dataclass
class Repo:
    """In-memory state of a repository at the head of one branch.

    Attributes:
        private: Whether reading requires a token.
        files: File contents as bytes, keyed by path.
        write_checks: Number of write permission checks received.
        branches: A `Repo` for each branch except main, keyed by branch name.
        message: Message of the last commit.
        history: A `Repo` for each previous commit, oldest first.
    """

    private: bool
    files: dict = field(default_factory=dict)
    write_checks: int = 0
    branches: dict = field(default_factory=dict)
    message: str = ""
    history: list = field(default_factory=list)

    def resolve_revision(self, revision):
        """Looks up a revision.

        Args:
            revision: Branch name or commit id. None selects main.

        Returns:
            The `Repo` at `revision`, or None if the revision does not exist.
        """
        if revision in (None, "main", self.commit):
            return self
        if revision in self.branches:
            return self.branches[revision]
        for head in (self, *self.branches.values()):
            for snapshot in (head, *head.history):
                if snapshot.commit == revision:
                    return snapshot
        return None

    def create_snapshot(self):
        """Copies the files and the history.

        Returns:
            A `Repo` that subsequent commits do not modify.
        """
        return Repo(self.private, dict(self.files), history=list(self.history))

    def find_last_change(self, path):
        """Finds the last commit that modified a file.

        Args:
            path: Path of the file in the repository.

        Returns:
            The commit id.
        """
        last_change = self
        for snapshot in reversed(self.history):
            if snapshot.files.get(path) != self.files[path]:
                break
            last_change = snapshot
        return last_change.commit

    @property
    def commit(self):
        """Commit id, derived from the file paths and contents."""
        file_hashes = sorted((path, _compute_sha1(content)) for path, content in self.files.items())
        return _compute_sha1(repr(file_hashes).encode())


def _compute_sha1(content):
    return hashlib.sha1(content).hexdigest()


def _build_file_entry(path, content):
    return {"type": "file", "path": path, "size": len(content), "oid": _compute_sha1(content)}


class LocalHub(ThreadingHTTPServer):
    """Mock Hub server that listens on a free port in a daemon thread.

    Attributes:
        url: Base URL, for HF_ENDPOINT.
        repos: `Repo` objects keyed by ("models" or "datasets", repo_id).
        blobs: Uploaded LFS contents keyed by object id.
    """

    WRITE_TOKEN = "hf_writes"
    READ_TOKEN = "hf_reads"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.blobs = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _route_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        handler, parameters = self._match_route()
        if handler is None:
            return self._send_repo_not_found()
        if self._requires_write_token(handler) and token != LocalHub.WRITE_TOKEN:
            return self._send_content({"error": "write permission required"}, 403)
        if "repo_id" in parameters:
            self.repo_id = parameters.pop("repo_id")
            repo = self.server.repos.get((parameters.pop("repo_type") or "models", self.repo_id))
            if not repo or (repo.private and not token):
                return self._send_repo_not_found()
            self.repo = repo.resolve_revision(parameters.pop("revision", None))
            if not self.repo:
                return self._send_content({"error": "revision not found"}, 404, {"X-Error-Code": "RevisionNotFound"})
        return handler(**parameters)

    do_GET = do_HEAD = do_POST = do_PUT = _route_request

    def _match_route(self):
        """Returns the handler method and the path parameters of the request, or (None, {}) for an unknown path."""
        routes = {
            r"/api/repos/create": self._create_repo,
            r"/api/validate-yaml": self._validate_yaml,
            r"/lfs/(?P<oid>\w+)": self._store_blob,
            rf"{_REPO_PREFIX_PATTERN}\.git/info/lfs/objects/batch": self._get_lfs_upload_urls,
            rf"{_API_PREFIX_PATTERN}/preupload/.+": self._get_upload_modes,
            rf"{_API_PREFIX_PATTERN}/commit/(?P<revision>.+)": self._create_commit,
            rf"{_API_PREFIX_PATTERN}/branch/(?P<branch>.+)": self._create_branch,
            rf"{_API_PREFIX_PATTERN}/auth-check/write": self._record_write_check,
            rf"{_API_PREFIX_PATTERN}/paths-info/(?P<revision>.+)": self._get_paths_info,
            rf"{_API_PREFIX_PATTERN}/tree/(?P<revision>[^/]+)/?(?P<directory>.*)": self._list_files,
            rf"{_API_PREFIX_PATTERN}(/revision/(?P<revision>.+))?": self._get_repo_info,
            rf"{_REPO_PREFIX_PATTERN}/resolve/(?P<revision>[^/]+)/(?P<path>.+)": self._send_file,
        }
        request_path = unquote(urlsplit(self.path).path)
        for pattern, handler in routes.items():
            if match := re.fullmatch(pattern, request_path):
                return handler, match.groupdict()
        return None, {}

    def _requires_write_token(self, handler):
        if handler == self._record_write_check:
            return True
        return self.command == "POST" and handler not in (self._validate_yaml, self._get_paths_info)

    def _send_content(self, content, status=200, headers=None):
        if not isinstance(content, bytes):
            content = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def _send_repo_not_found(self):
        self._send_content({"error": "not found"}, 404, {"X-Error-Code": "RepoNotFound"})

    def _send_entry_not_found(self):
        headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": self.repo.commit}
        self._send_content({"error": "no such file"}, 404, headers)

    def _create_repo(self):
        request = json.loads(self.body)
        repo_type = f"{request.get('type') or 'model'}s"
        repo_id = f"{request.get('organization') or DEFAULT_NAMESPACE}/{request['name']}"
        private = bool(request.get("private")) or request.get("visibility") == "private"
        self.server.repos.setdefault((repo_type, repo_id), Repo(private))
        url_prefix = "datasets/" if repo_type == "datasets" else ""
        self._send_content({"url": f"{self.server.url}/{url_prefix}{repo_id}"})

    def _validate_yaml(self):
        self._send_content({})

    def _record_write_check(self):
        self.repo.write_checks += 1
        self._send_content({})

    def _create_branch(self, branch):
        self.repo.branches.setdefault(branch, self.repo.create_snapshot())
        self._send_content({})

    def _get_upload_modes(self):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith((".safetensors", ".parquet")) else "regular" for path in paths}
        entries = [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]
        self._send_content({"files": entries})

    def _get_lfs_upload_urls(self):
        lfs_objects = json.loads(self.body)["objects"]
        for lfs_object in lfs_objects:
            lfs_object["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{lfs_object['oid']}"}}
        self._send_content({"objects": lfs_objects})

    def _store_blob(self, oid):
        self.server.blobs[oid] = self.body
        self._send_content({})

    def _create_commit(self):
        operations = list(map(json.loads, self.body.splitlines()))
        if operations[0]["value"].get("parentCommit", self.repo.commit) != self.repo.commit:
            return self._send_content({"error": "parentCommit is not the head of the branch"}, 412)
        self.repo.history.append(self.repo.create_snapshot())
        for operation in operations:
            value = operation["value"]
            if operation["key"] == "header":
                self.repo.message = value["summary"]
            elif operation["key"] == "file":
                self.repo.files[value["path"]] = base64.b64decode(value["content"])
            elif operation["key"] == "lfsFile":
                self.repo.files[value["path"]] = self.server.blobs[value["oid"]]
            elif operation["key"] == "deletedFile":
                del self.repo.files[value["path"]]
        url = f"{self.server.url}/{self.repo_id}/commit/{self.repo.commit}"
        return self._send_content({"commitUrl": url, "commitOid": self.repo.commit})

    def _get_paths_info(self):
        entries = []
        for path in parse_qs(self.body.decode())["paths"]:
            commit = {"id": self.repo.find_last_change(path), "title": "", "date": "2025-01-01T00:00:00.000Z"}
            entries.append(_build_file_entry(path, self.repo.files[path]) | {"lastCommit": commit})
        self._send_content(entries)

    def _get_repo_info(self):
        siblings = [{"rfilename": path} for path in self.repo.files]
        info = {"id": self.repo_id, "sha": self.repo.commit, "private": self.repo.private, "siblings": siblings}
        self._send_content(info)

    def _list_files(self, directory):
        files = {path: content for path, content in self.repo.files.items() if path.startswith(directory)}
        if directory and not files:
            return self._send_entry_not_found()
        return self._send_content([_build_file_entry(path, content) for path, content in files.items()])

    def _send_file(self, path):
        if path not in self.repo.files:
            return self._send_entry_not_found()
        content = self.repo.files[path]
        headers = {"X-Repo-Commit": self.repo.commit, "ETag": f'"{_compute_sha1(content)}"'}
        return self._send_content(content, headers=headers)
