"""Access to the format 2 release fixtures, which tests/fixtures/README.md lists."""

import tarfile
from pathlib import Path

from huggingface_hub import HfApi
from local_hub import LocalHub


def extract_release(directory):
    """Extracts formats-2.tar.xz.

    Args:
        directory: Destination directory.

    Returns:
        `directory`.
    """
    with tarfile.open(Path(__file__).parents[1] / "fixtures/formats-2.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def upload_media_models(release_directory):
    """Uploads the extractor models of the media checkpoint to the mock Hub.

    The mock Hub derives commit ids from file contents, so they match the revisions that the checkpoint pins.

    Args:
        release_directory: Directory returned by `extract_release`.
    """
    api = HfApi(token=LocalHub.WRITE_TOKEN)
    for model_directory in (release_directory / "media-models").iterdir():
        repo_id = api.create_repo(f"tester/{model_directory.name}", private=False).repo_id
        api.upload_folder(repo_id=repo_id, folder_path=model_directory)
