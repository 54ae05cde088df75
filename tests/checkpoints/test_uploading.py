"""Tests source file selection, merging of Hub edits, and validation during a push."""

import json
import pickle
import shutil

import pytest
from factories import build_flags, load_pipeline, run_expecting_error
from huggingface_hub import HfApi, ModelCard, RepoCard
from released import extract_release
from transformers import AutoModel

from hf_msa.checkpoints.loading import load_checkpoint
from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.inference.pipeline import MSAPipeline

REPO_ID = "tester/destination"
DEFAULT_REQUIREMENTS = {"transformers>=5.27.1", "huggingface_hub>=2.9", "torch>=2.6", "ftfy>=6.3.1", "py3langid>=0.4"}


@pytest.fixture(autouse=True)
def empty_hub(hub, monkeypatch):
    monkeypatch.setattr(hub, "repos", {})


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    return extract_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def checkpoint(release_directory, tmp_path):
    return shutil.copytree(release_directory / "calibrated", tmp_path / "checkpoint")


def run_push(source, *options):
    main(["push", str(source), REPO_ID, *options])


def upload_directory(directory, repo_id, revision=None, **options):
    api = HfApi()
    api.create_repo(repo_id, private=True, exist_ok=True)
    if revision:
        api.create_branch(repo_id, branch=revision)
    api.upload_folder(repo_id=repo_id, folder_path=directory, revision=revision, **options)


def read_remote(hub, filename, repo_type="model"):
    return hub.repos[f"{repo_type}s", REPO_ID].files[filename].decode()


def edit_remote(hub, filename, old, new, repo_type="model"):
    text = read_remote(hub, filename, repo_type)
    assert old in text
    content = text.replace(old, new, 1).encode()
    HfApi().upload_file(path_or_fileobj=content, path_in_repo=filename, repo_id=REPO_ID, repo_type=repo_type)


def edit_local(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


@pytest.mark.parametrize("case", ["revision", "subfolder", "later commit", "local subfolder", "changed directory"])
def test_push_and_save_copy_files_from_loaded_checkpoint(
    case, checkpoint, release_directory, hub, tmp_path, monkeypatch
):
    edit_local(checkpoint / "handler.py", "import pipeline", "import pipeline  # v1")
    edit_local(checkpoint / "requirements.txt", "torch", "einops\ntorch")
    edit_local(checkpoint / "README.md", "## Limits", "## Limits of v1")
    edit_local(checkpoint / "processor_config.json", '"max_frames": 20000', '"max_frames": 123')
    other_checkpoint = release_directory / "classes"
    upload_directory(other_checkpoint, "tester/source")
    if case == "revision":
        upload_directory(checkpoint, "tester/source", "v1")
        model = AutoModel.from_pretrained("tester/source", revision="v1")
    elif case == "subfolder":
        upload_directory(checkpoint, "tester/source", path_in_repo="v1")
        model = AutoModel.from_pretrained("tester/source", subfolder="v1")
    elif case == "later commit":
        upload_directory(checkpoint, "tester/source")
        model = AutoModel.from_pretrained("tester/source")
        upload_directory(other_checkpoint, "tester/source")
    elif case == "local subfolder":
        model = AutoModel.from_pretrained(tmp_path, subfolder="checkpoint")
    else:
        monkeypatch.chdir(checkpoint)
        model = AutoModel.from_pretrained(".")
        monkeypatch.chdir(other_checkpoint)

    model.push_to_hub(REPO_ID)
    MSAPipeline(model, processor=load_checkpoint(str(checkpoint))[1]).save_pretrained(tmp_path / "copy")
    for read_file in (lambda name: read_remote(hub, name), lambda name: (tmp_path / "copy" / name).read_text()):
        assert json.loads(read_file("processor_config.json"))["max_frames"] == 123
        for filename in ("handler.py", "results.json"):
            assert read_file(filename) == (checkpoint / filename).read_text()
        assert "einops" in read_file("requirements.txt").split()
        assert "## Limits of v1" in read_file("README.md")


def test_load_token_reads_private_source_and_is_not_pickled(checkpoint, hub, tmp_path, monkeypatch):
    edit_local(checkpoint / "README.md", "## Limits", "## Private limits")
    upload_directory(checkpoint, "tester/private-source")
    monkeypatch.delenv("HF_TOKEN")
    model = AutoModel.from_pretrained("tester/private-source", token=hub.READ_TOKEN)
    MSAPipeline(model, processor=load_checkpoint(str(checkpoint))[1]).save_pretrained(tmp_path / "copy")
    assert "## Private limits" in (tmp_path / "copy/README.md").read_text()
    assert hub.READ_TOKEN.encode() not in pickle.dumps(model)


@pytest.mark.parametrize("first_push", ["this release", "earlier release"])
def test_push_of_new_weights_preserves_hub_edits(first_push, checkpoint, release_directory, hub):
    if first_push == "this release":
        run_push(checkpoint)
    else:
        upload_directory(checkpoint, REPO_ID)
    edit_remote(hub, "handler.py", "answer(data)", "answer(data) or None")
    edit_remote(hub, "requirements.txt", "transformers>=5.27.1", "transformers==5.27.1\neinops")
    edit_remote(hub, "README.md", "## Limits", "## Contact\n\nOpen a discussion.\n\n## Limits")
    edit_remote(hub, "README.md", "tags:\n", "license: mit\ntags:\n- reviews\n")
    handler = read_remote(hub, "handler.py")

    for source in (release_directory / "classes", checkpoint):
        run_push(source)
        assert read_remote(hub, "handler.py") == handler
        expected = DEFAULT_REQUIREMENTS - {"transformers>=5.27.1"} | {"transformers==5.27.1", "einops"}
        assert set(read_remote(hub, "requirements.txt").split()) == expected
        card = ModelCard(read_remote(hub, "README.md"))
        local_card = ModelCard.load(source / "README.md")
        assert card.data.license == "mit" and set(card.data.tags) == {"reviews", *local_card.data.tags}
        assert card.data.eval_results == local_card.data.eval_results
        expected_text = local_card.text.replace("## Limits", "## Contact\n\nOpen a discussion.\n\n## Limits")
        assert card.text.partition("## Results")[2] == expected_text.partition("## Results")[2]


def test_from_pretrained_round_trip_preserves_hub_edits(checkpoint, hub):
    run_push(checkpoint)
    edit_remote(hub, "README.md", "## Limits", "## Known limits")
    AutoModel.from_pretrained(REPO_ID).push_to_hub(REPO_ID, license="mit")
    run_push(checkpoint)
    card = ModelCard(read_remote(hub, "README.md"))
    assert "## Known limits" in card.text and card.data.license == "mit"


def test_push_overwrites_previously_pushed_local_edits(checkpoint, hub):
    edit_local(checkpoint / "handler.py", "import pipeline", "import pipeline  # 1")
    edit_local(checkpoint / "requirements.txt", "torch", "einops==1\ntorch")
    run_push(checkpoint)
    edit_local(checkpoint / "handler.py", "# 1", "# 2")
    edit_local(checkpoint / "requirements.txt", "einops==1", "einops==2")
    run_push(checkpoint)
    assert read_remote(hub, "handler.py") == (checkpoint / "handler.py").read_text()
    assert set(read_remote(hub, "requirements.txt").split()) == DEFAULT_REQUIREMENTS | {"einops==2"}


@pytest.mark.parametrize(("filename", "line"), [("handler.py", "import pipeline"), ("README.md", "## Limits")])
def test_merge_conflict_aborts_upload(filename, line, checkpoint, hub):
    run_push(checkpoint)
    edit_remote(hub, filename, line, f"{line}  # remote")
    edit_local(checkpoint / filename, line, f"{line}  # local")
    commit = hub.repos["models", REPO_ID].commit
    assert f"{filename} was edited in {REPO_ID}" in run_expecting_error("push", checkpoint, REPO_ID)
    assert hub.repos["models", REPO_ID].commit == commit
    edit_local(checkpoint / filename, "# local", "# remote")
    run_push(checkpoint)


@pytest.mark.parametrize("content", ["---\nlicense: mit\n---\nMy notes.\n", "My notes."])
def test_first_push_preserves_existing_hub_card(content, checkpoint, hub):
    HfApi().create_repo(REPO_ID, private=True)
    HfApi().upload_file(path_or_fileobj=content.encode(), path_in_repo="README.md", repo_id=REPO_ID)
    run_push(checkpoint)
    card = ModelCard(read_remote(hub, "README.md"))
    assert card.data.license == ("mit" if "license" in content else None)
    assert "My notes." in card.text and "## Results" in card.text and card.data.eval_results


def test_push_preserves_dataset_card_edits(release_directory, hub):
    run_push(release_directory / "regression-dataset")
    edit_remote(hub, "README.md", "tags:", "license: cc-by-4.0\ntags:", "dataset")
    run_push(release_directory / "classes-dataset")
    card = RepoCard(read_remote(hub, "README.md", "dataset"))
    local_card = RepoCard.load(release_directory / "classes-dataset/README.md")
    assert card.data.to_dict() == local_card.data.to_dict() | {"license": "cc-by-4.0"}
    assert card.text == local_card.text


@pytest.mark.parametrize("private", [True, None])
@pytest.mark.parametrize("component", ["model", "processor", "pipeline"])
def test_push_to_hub_requires_private_false_for_public_repo(component, private, checkpoint, hub):
    pipeline = load_pipeline(checkpoint)
    push_to_hub = getattr(pipeline, component, pipeline).push_to_hub
    HfApi().create_repo(REPO_ID, private=False)
    repo = hub.repos["models", REPO_ID]
    with pytest.raises(InputError, match=r"is a public repo.*private=False"):
        push_to_hub(REPO_ID, private=private, revision="v2")
    assert not repo.files and not repo.branches
    push_to_hub(REPO_ID, private=False)
    assert "processor_config.json" in repo.files


def test_processor_save_pretrained_creates_no_public_repo(checkpoint, hub, tmp_path):
    with pytest.raises(InputError, match=r"call processor\.push_to_hub"):
        load_checkpoint(str(checkpoint))[1].save_pretrained(str(tmp_path / "processor"), push_to_hub=True)
    assert not hub.repos


@pytest.mark.parametrize(("source", "repo_type"), [("calibrated", "model"), ("regression-dataset", "dataset")])
def test_push_command_requires_public_flag_for_public_repo(source, repo_type, release_directory, hub):
    HfApi().create_repo(REPO_ID, repo_type=repo_type, private=False)
    repo = hub.repos[f"{repo_type}s", REPO_ID]
    assert "--public" in run_expecting_error("push", release_directory / source, REPO_ID)
    assert not repo.files
    run_push(release_directory / source, "--public")
    assert "README.md" in repo.files


@pytest.mark.parametrize("options", [{}, {"hub_private_repo": True}])
def test_public_repo_is_rejected_before_training(options, encoder, dataset, tmp_path):
    HfApi().create_repo(REPO_ID, private=False)
    argv = build_flags("lf-lstm", encoder, dataset, tmp_path / "run", push_to_hub=True, hub_model_id=REPO_ID, **options)
    assert "is a public repo" in run_expecting_error("train", *argv)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("license", "expected"), [("MIT", "mit"), ("apache2", "apache-2.0"), ("CC BY-NC 4.0", "cc-by-nc-4.0")]
)
def test_invalid_license_is_rejected_before_upload_or_training(
    license, expected, checkpoint, encoder, dataset, hub, tmp_path
):
    suggestion = f"did you mean '{expected}'"
    assert suggestion in run_expecting_error("push", checkpoint, REPO_ID, "--license", license)
    with pytest.raises(InputError, match=suggestion):
        AutoModel.from_pretrained(checkpoint).push_to_hub(REPO_ID, license=license)
    assert suggestion in run_expecting_error(
        "train", *build_flags("lf-lstm", encoder, dataset, tmp_path / "run", license=license)
    )
    assert not hub.repos and not (tmp_path / "run").exists()
