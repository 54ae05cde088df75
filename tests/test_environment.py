"""Tests for behavior that depends on the versions of Python and of the dependencies."""

import subprocess
import sys

import pytest
from factories import build_flags, run_expecting_error

from hf_msa.cli import main
from hf_msa.common.errors import MediaError
from hf_msa.media.decoding import MediaFile
from hf_msa.media.transcripts import read_transcript

CLI_SCRIPT = "from hf_msa.cli import main; main()"


def test_training_emits_no_library_warnings(encoder, dataset, tmp_path):
    argv = build_flags("qmf", encoder, dataset, tmp_path, max_steps=1)
    # Enable deprecation warnings, except those that third-party extension modules emit at import time.
    warning_flags = ["-Wdefault::DeprecationWarning", "-Wignore::DeprecationWarning:importlib._bootstrap"]
    command = [sys.executable, *warning_flags, "-c", CLI_SCRIPT, "train", *argv]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "leaked" not in process.stderr and "Warning" not in process.stderr


def test_h5py_is_required_only_for_csd_files(tmp_path):
    (tmp_path / "a.csd").write_bytes(b"\x89HDF\r\n\x1a\n")
    (tmp_path / "a.csv").write_text("text\ngood\n")
    command = [sys.executable, "-c", f"import sys; sys.modules['h5py'] = None; {CLI_SCRIPT}", "prepare"]
    assert subprocess.run([*command, "a.csv", "table"], cwd=tmp_path).returncode == 0
    process = subprocess.run([*command, "a.csd", "sdk"], cwd=tmp_path, capture_output=True, text=True)
    assert process.stderr.startswith("error: a.csd: .csd files need h5py")


def test_inaccessible_path_is_not_reported_as_missing(tmp_path):
    # Symlink loops substitute for permission errors, which do not occur when the tests run as root.
    for name in ("loop", "a.mp4", "a.npy", "b.srt"):
        (tmp_path / name).symlink_to(name)
    (tmp_path / "t.csv").write_text("text,audio_features\ngood,a.npy\n")
    for source in ("loop/t.csv", "t.csv"):
        assert "symbolic links" in run_expecting_error("prepare", tmp_path / source, tmp_path / "out")
    with pytest.raises(MediaError, match="symbolic links"), MediaFile(tmp_path / "a.mp4"):
        pass
    with pytest.raises(MediaError, match="symbolic links"):
        read_transcript(tmp_path / "b.mp4")


@pytest.mark.parametrize("argv", [["predcit"], ["evaluate", "a", "--data", "b", "--split", "tets"]])
def test_invalid_choice_suggests_closest_match(argv, capsys):
    with pytest.raises(SystemExit):
        main(argv)
    assert "maybe you meant" in capsys.readouterr().err
