"""Resumption of an interrupted `hf-msa predict`."""

import shutil

import pytest
from factories import read_csv
from media_factories import make_speech, write_media

from hf_msa.cli import main
from hf_msa.evaluation.journal import Journal
from hf_msa.extraction.recording import Recording
from hf_msa.inference.pipeline import MSAPipeline


def run_predict(checkpoint, source, output):
    main(["predict", str(checkpoint), str(source), "--output", str(output)])
    return read_csv(output)


def interrupt_predict(record_count, *arguments):
    """Runs `predict`, and presses Ctrl+C after `record_count` results."""
    write_record = Journal.write_record
    keys = []

    def write_and_interrupt(self, key, record):
        write_record(self, key, record)
        keys.append(key)
        if len(keys) == record_count:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Journal, "write_record", write_and_interrupt)
        run_predict(*arguments)


def assert_rows_match(actual, expected):
    scores = [[float(row.pop("prediction")) for row in rows] for rows in (actual, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)
    columns = ("id", "text", "start", "end", "split", "label", "polarity")
    assert [list(map(row.get, columns)) for row in actual] == [list(map(row.get, columns)) for row in expected]


@pytest.mark.parametrize(
    ("change", "expected_names"), [(None, "c"), ("partial-record", "bc"), ("sidecar", "ac"), ("checkpoint", "abc")]
)
def test_only_unfinished_or_changed_files_are_scored(change, expected_names, media_runs, tmp_path, monkeypatch):
    for seconds, name in enumerate("abc", 1):
        write_media(tmp_path / f"in/{name}.wav", make_speech(seconds))
    checkpoint = shutil.copytree(media_runs["tmrn"], tmp_path / "checkpoint")
    arguments = checkpoint, tmp_path / "in", tmp_path / "out/scores.csv"
    interrupt_predict(2, *arguments)
    [journal_path] = (tmp_path / "out").iterdir()
    assert journal_path.stat().st_mode & 0o077 == 0
    if change == "partial-record":
        journal_path.write_bytes(journal_path.read_bytes()[:-9])
    elif change == "sidecar":
        (tmp_path / "in/a.txt").write_text("awful")
    elif change == "checkpoint":
        shutil.rmtree(checkpoint)
        shutil.copytree(media_runs["qmf"], checkpoint)

    open_recording = Recording.open
    names = []
    monkeypatch.setattr(
        Recording, "open", lambda self, event: names.append(self._request.media.stem) or open_recording(self, event)
    )
    rows = run_predict(*arguments)
    assert "".join(sorted(names)) == expected_names
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["scores.csv"]
    assert_rows_match(rows, run_predict(*arguments))


def test_dataset_rows_resume(runs, dataset, tmp_path, monkeypatch):
    arguments = runs["tmrn"], dataset, tmp_path / "scores.csv"
    expected = run_predict(*arguments)
    interrupt_predict(5, *arguments)
    preprocess = MSAPipeline.preprocess
    sizes = []
    monkeypatch.setattr(MSAPipeline, "preprocess", lambda *args: sizes.append(len(args[1])) or preprocess(*args))
    assert_rows_match(run_predict(*arguments), expected)
    assert sum(sizes) == len(expected) - 5
