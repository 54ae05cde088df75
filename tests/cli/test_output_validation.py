"""Tests for the output formats of `hf-msa predict`, overwrite protection and I/O error handling."""

import io
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from factories import build_flags, read_csv, run_expecting_error

from hf_msa.cli import main
from hf_msa.reporting.table_io import write_table


@pytest.fixture
def table_path(tmp_path):
    (tmp_path / "t.csv").write_text("id,text\na,the film was good\nb,\nc,\N{THUMBS UP SIGN}\n", encoding="utf-8")
    return tmp_path / "t.csv"


@pytest.fixture
def predict_command(runs):
    return lambda *argv: main(["predict", str(runs["tmrn"]), *map(str, argv[:-1]), "--output", str(argv[-1])])


def test_predict_preserves_row_order_and_records_source(predict_command, table_path, tmp_path):
    texts = [f"the film was {'good ' * (n % 7)}{'abc'[n % 3]}{'xyz'[n // 3 % 3]}" for n in range(63)]
    (tmp_path / "l.csv").write_text("text,label\n" + "".join(f"{text},{n - 30}\n" for n, text in enumerate(texts)))
    predict_command(tmp_path / "l.csv", table_path, tmp_path / "s.csv")
    rows = read_csv(tmp_path / "s.csv")
    assert len({row["split"] for row in rows[:63]}) == 3
    assert [(row["id"], float(row["label"])) for row in rows[:63]] == [(str(n + 1), n - 30) for n in range(63)]
    assert [row["source"] for row in rows] == [str(tmp_path / "l.csv")] * 63 + [str(table_path)] * 3


def test_empty_clip_has_no_prediction_but_counts_in_evaluation(predict_command, runs, table_path, tmp_path, capsys):
    predict_command(table_path, tmp_path / "s.csv")
    actual = [
        (bool(row["prediction"]), bool(row["polarity"]), row["reason"][:15]) for row in read_csv(tmp_path / "s.csv")
    ]
    assert actual == [(True, True, ""), *[(False, False, "nothing to read")] * 2]
    table_path.write_text("text,label\n,3\n\N{THUMBS UP SIGN},-3\n", encoding="utf-8")
    capsys.readouterr()
    main(["evaluate", str(runs["tmrn"]), "--data", str(table_path), "--json"])
    results = json.loads(capsys.readouterr().out)
    assert results["clips"] == 2 and results["mae"] > 2


def test_output_extension_selects_format(predict_command, runs, table_path, tmp_path):
    predict_command(table_path, tmp_path / "s.json")
    assert [(row["id"], row["prediction"] is None) for row in json.loads((tmp_path / "s.json").read_text())] == [
        ("a", False),
        ("b", True),
        ("c", True),
    ]
    predict_command(table_path, tmp_path / "s.tsv")
    assert (tmp_path / "s.tsv").read_text().startswith("id\tprediction\t")
    assert "unsupported file extension" in run_expecting_error(
        "predict", runs["tmrn"], table_path, "--output", tmp_path / "s.xlsx"
    )


def test_predict_reads_stdin_and_writes_stdout(predict_command, table_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(table_path.read_bytes())))
    predict_command("-", "-")
    assert [line.split(",")[0] for line in capsys.readouterr().out.splitlines()] == ["id", '"a"', '"b"', '"c"']


def test_predict_writes_through_symlink_and_fifo(predict_command, table_path, tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    predict_command(table_path, tmp_path / "link.csv")
    assert (tmp_path / "link.csv").is_symlink() and len(read_csv(tmp_path / "real.csv")) == 3
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    predict_command(table_path, pipe)
    assert pipe.is_fifo() and os.read(reader, 9999) == (tmp_path / "real.csv").read_bytes()
    os.close(reader)


def test_output_cannot_overwrite_input_or_checkpoint_files(runs, table_path, tmp_path):
    checkpoint = shutil.copytree(runs["tmrn"], tmp_path / "run")
    (tmp_path / "symlink.csv").symlink_to(checkpoint / "model.safetensors")
    (tmp_path / "hardlink.csv").hardlink_to(table_path)
    original_contents = {path: path.read_bytes() for path in (*checkpoint.iterdir(), table_path)}
    for output in (*original_contents, tmp_path / "symlink.csv", tmp_path / "hardlink.csv"):
        assert "choose another --output" in run_expecting_error("predict", checkpoint, table_path, "--output", output)
        assert "--output" in run_expecting_error("explain", checkpoint, "--text", "good", "--output", output)
    assert {path: path.read_bytes() for path in original_contents} == original_contents
    for _ in range(2):
        main(["predict", str(checkpoint), str(table_path), "--output", str(checkpoint / "scores.csv")])


def test_concurrent_table_writes_are_atomic(tmp_path):
    def generate_rows_with_concurrent_write():
        yield from [{"n": 1}] * 5000
        with ThreadPoolExecutor() as pool:
            pool.submit(write_table, tmp_path / "s.csv", ["n"], [{"n": 2}] * 9000).result()
        yield {"n": 1}

    write_table(tmp_path / "s.csv", ["n"], generate_rows_with_concurrent_write())
    assert read_csv(tmp_path / "s.csv") == [{"n": "1"}] * 5001 and len(list(tmp_path.iterdir())) == 1


FILE_SIZE_LIMIT_SCRIPT = """
import resource, sys
from hf_msa.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for argv in sys.argv[1:]:
    try:
        main(argv.split("|"))
    except SystemExit as error:
        print(str(error.code).replace("\\n", " | "))
"""


def test_write_failure_reports_one_line_and_leaves_no_partial_file(runs, encoder, tmp_path):
    (tmp_path / "t.csv").write_text("text\n" + "good\n" * 3000)
    (tmp_path / "s.csv").write_text("previous content")
    commands = [
        ["predict", runs["tmrn"], "sample", "--output", "s.csv"],
        ["predict", runs["tmrn"], "t.csv", "--output", "s.csv"],
        ["train", *build_flags("tmrn", encoder, output_dir="run", max_steps=1)],
    ]
    argv = ("|".join(map(str, command)) for command in commands)
    process = subprocess.run(
        [sys.executable, "-c", FILE_SIZE_LIMIT_SCRIPT, *argv], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0 and "Traceback" not in process.stderr, process.stderr
    errors = [line for line in process.stdout.splitlines() if line.startswith("error: ")]
    assert len(errors) == 3 and all("file too large" in line.lower() for line in errors)
    remaining_paths = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")} - {"run/.lock"}
    assert remaining_paths == {"t.csv", "s.csv", "run", "run/run.json", "run/recipe.yaml"}
    assert (tmp_path / "s.csv").read_text() == "previous content"


def test_unwritable_cache_error_suggests_hf_home(runs, table_path, tmp_path, monkeypatch):
    def raise_permission_error(path, *_, **__):  # File permissions do not restrict root, so the error is mocked.
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(os, "mkdir", raise_permission_error)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", f"{os.environ['HF_HOME']}/elsewhere")
    assert "set HF_HOME" in run_expecting_error("predict", runs["tmrn"], table_path, "--output", tmp_path / "s.csv")


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "processor_config.json", "results.json"])
def test_truncated_checkpoint_file_is_named_in_error(runs, name, tmp_path):
    checkpoint = shutil.copytree(runs["tmrn"], tmp_path / "run")
    (checkpoint / name).write_bytes((checkpoint / name).read_bytes()[:50])
    assert f"{name} in {checkpoint} is truncated" in run_expecting_error("evaluate", checkpoint, "--data", "sample")


@pytest.mark.parametrize("name", ["tokenizer.json", "model.safetensors"])
def test_truncated_text_encoder_file_is_reported(encoder, name, tmp_path):
    encoder_copy = shutil.copytree(encoder, tmp_path / "encoder")
    (encoder_copy / name).write_bytes((encoder_copy / name).read_bytes()[:50])
    message = run_expecting_error("train", *build_flags("tmrn", encoder_copy, output_dir=tmp_path / "run"))
    assert ("tokenizer" if name == "tokenizer.json" else "truncated") in message


def test_output_cannot_overwrite_file_redirected_to_stdin(runs, table_path):
    command = [
        sys.executable,
        "-c",
        "from hf_msa.cli import main; main()",
        "predict",
        runs["tmrn"],
        "-",
        "--output",
        table_path,
    ]
    with table_path.open() as file:
        assert "one of the inputs" in subprocess.run(command, stdin=file, capture_output=True, text=True).stderr


def test_predict_ignores_ambiguous_label_columns(predict_command, tmp_path):
    (tmp_path / "t.csv").write_text("text,rating,score\ngood,5,0.9\n")
    predict_command(tmp_path / "t.csv", tmp_path / "s.csv")
    assert [row["label"] for row in read_csv(tmp_path / "s.csv")] == [""]


def test_stdout_is_utf8_regardless_of_locale(monkeypatch):
    buffer = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer, "ascii"))
    write_table(Path("-"), ["id"], [{"id": "café"}])
    assert buffer.getvalue().decode() == 'id\n"café"\n'
