"""The API reference is current, the links in the docs resolve, and the example notebook runs."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest
from huggingface_hub import HfApi
from nbclient import NotebookClient

REPOSITORY_ROOT = Path(__file__).parents[1]
MARKDOWN_FILES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
SAMPLE_ENCODER_ID = "google/bert_uncased_L-2_H-128_A-2"


def read_prose(path):
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(path):
    headings = re.findall(r"^#+ (.+)", read_prose(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_api_reference_matches_docstrings():
    generator = runpy.run_path(str(REPOSITORY_ROOT / "docs/generate_api_reference.py"))
    assert generator["OUTPUT_PATH"].read_text(encoding="utf-8") == generator["render_api_reference"](), "run make docs"


@pytest.mark.parametrize("path", MARKDOWN_FILES, ids=lambda path: path.name)
def test_relative_links_resolve(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_prose(path)):
        target_path = path.parent / target if target else path
        assert target_path.exists(), target
        assert not anchor or anchor in list_anchors(target_path), f"{target}#{anchor}"


def test_quickstart_notebook_runs(encoder, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "repos", {})
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY_ROOT))
    api = HfApi()
    api.create_repo(SAMPLE_ENCODER_ID, private=False)
    api.upload_folder(repo_id=SAMPLE_ENCODER_ID, folder_path=encoder)

    notebook = nbformat.read(REPOSITORY_ROOT / "examples/quickstart.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    output = "".join(output.get("text", "") for output in notebook.cells[-1].outputs)
    multimodal_mae, text_only_mae = map(float, re.findall(r"MAE with .*: ([\d.]+)", output))
    assert multimodal_mae < text_only_mae
