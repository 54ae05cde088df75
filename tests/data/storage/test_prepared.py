"""Tests for prepared datasets, the conversion cache, remote sources and the dataset builders."""

import hashlib
import json
import runpy
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import data_layouts as layouts
import numpy as np
import pytest
from data_layouts import get_expected_rows, make_examples, read_rows, write_pickle, write_table
from datasets import load_dataset
from huggingface_hub import DatasetCard
from local_hub import Repo
from markdown_it import MarkdownIt

from hf_msa.common.errors import InputError
from hf_msa.common.logging import log_to_console
from hf_msa.data import checksums
from hf_msa.data.loading import load_corpus
from hf_msa.data.options import SourceOptions
from hf_msa.data.prepare import prepare_dataset
from hf_msa.data.storage.prepared import MANIFEST_FILE

DATASET_SCRIPTS_DIRECTORY = Path(__file__).parents[3] / "dataset_scripts"


@pytest.fixture
def pickle_source(examples, tmp_path, request):
    """An MMSA pickle that contains the test name, so that it never hits another test's cache entry."""
    return write_pickle(layouts.build_mmsa_content(examples) | {"config": request.node.name}, tmp_path / "clips.pkl")


@pytest.fixture
def prepared_directory(pickle_source, tmp_path):
    prepare_dataset(pickle_source, tmp_path / "prepared")
    return tmp_path / "prepared"


def get_expected_stored_rows(examples, config):
    feature_rows = {"aligned": "words", "unaligned": "frames"}[config]
    return {key: row | {"feature_rows": feature_rows} for key, row in get_expected_rows(examples).items()}


def test_prepared_dataset_loads_with_load_dataset(prepared_directory, examples):
    assert read_rows(load_dataset(str(prepared_directory))) == get_expected_stored_rows(examples, "unaligned")
    assert read_rows(load_dataset(str(prepared_directory), streaming=True)).keys() == get_expected_rows(examples).keys()


def test_moved_dataset_loads_memory_mapped(prepared_directory, examples):
    corpus = load_corpus(str(prepared_directory.rename(prepared_directory.with_name("run [1] *"))))
    assert read_rows(corpus.splits) == get_expected_rows(examples)
    assert all(split.cache_files for split in corpus.splits.values())


def test_recreated_dataset_invalidates_load_dataset_cache(prepared_directory, examples, tmp_path):
    load_dataset(str(prepared_directory))
    shutil.rmtree(prepared_directory)
    examples[0].label = 1.5
    corpus = prepare_dataset(
        write_pickle(layouts.build_mmsa_content(examples), tmp_path / "new.pkl"), prepared_directory
    )
    assert corpus.splits["train"][0]["label"] == 1.5
    assert load_dataset(str(prepared_directory))["train"][0]["label"] == 1.5


def test_dataset_card_records_source_and_escapes_markup(pickle_source, tmp_path):
    name = "<img src=x>\n---\n# [a](b)"
    prepare_dataset(pickle_source, tmp_path / "out", SourceOptions(dataset_name=name, audio_kind="COVAREP"))
    card = DatasetCard.load(tmp_path / "out" / "README.md")
    assert card.data.pretty_name == name
    digest = hashlib.sha256(Path(pickle_source).read_bytes()).hexdigest()
    for expected_text in (digest, "train 6, validation 3, test 3", "covarep, 3 dimensions, unaligned"):
        assert expected_text in card.text
    html = MarkdownIt().render(card.text)
    assert "&lt;img" in html
    assert "<img" not in html
    assert "<a " not in html
    assert str(tmp_path) not in card.content + (tmp_path / "out" / MANIFEST_FILE).read_text()


def test_official_checksum_sets_name_and_label_range(pickle_source, prepare_corpus, monkeypatch):
    digest = hashlib.sha256(Path(pickle_source).read_bytes()).hexdigest()
    monkeypatch.setitem(checksums.OFFICIAL_FILES_BY_SHA256, digest, checksums.OfficialFile("official", (-4.0, 4.0)))
    info = prepare_corpus(pickle_source).info
    assert (info.name, info.label_range) == ("official", (-4, 4))


def test_prepare_rejects_non_empty_output_directory(pickle_source, tmp_path):
    with pytest.raises(InputError, match="not an empty directory"):
        prepare_dataset(pickle_source, tmp_path)
    assert list(tmp_path.iterdir()) == [Path(pickle_source)]


def test_corrupt_parquet_and_newer_format_version_are_rejected(prepared_directory):
    (prepared_directory / "data" / "test.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"test\.parquet: file is missing or corrupt"):
        load_corpus(str(prepared_directory))
    (prepared_directory / MANIFEST_FILE).write_text(json.dumps({"format_version": 4}))
    with pytest.raises(InputError, match=r"format version 4.*upgrade"):
        load_corpus(str(prepared_directory))


def test_prepared_dataset_accepts_only_metadata_overrides(prepared_directory):
    info = load_corpus(str(prepared_directory), SourceOptions(label_range=(-5, 5), vision_kind="facet")).info
    assert (info.label_range, info.features["vision"].kind) == ((-5, 5), "facet")
    with pytest.raises(InputError, match="outside --label_range"):
        load_corpus(str(prepared_directory), SourceOptions(label_range=(0, 1)))
    with pytest.raises(InputError, match="--single_split cannot be applied"):
        load_corpus(str(prepared_directory), SourceOptions(single_split="test"))


def test_conversion_is_cached_by_content_and_options(pickle_source, tmp_path, capsys):
    (tmp_path / "copy").mkdir()
    with log_to_console():
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(load_corpus, [pickle_source] * 3))
        load_corpus(shutil.copy(pickle_source, tmp_path / "copy"))
    output = capsys.readouterr()
    assert (output.out, output.err.count("sha256")) == ("", 1)
    assert list(load_corpus(pickle_source, SourceOptions(single_split="test")).splits) == ["test"]


@pytest.mark.parametrize("min_cached_file_bytes", [0, 10**9])
def test_modified_feature_file_invalidates_conversion_cache(min_cached_file_bytes, examples, tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "MAX_UNCACHED_FILE_BYTES", min_cached_file_bytes)
    table = write_table(examples, tmp_path / "clips.csv", features=True)
    load_corpus(table)
    np.save(tmp_path / "audio0.npy", np.ones_like(examples[0].audio))
    assert np.unique(load_corpus(table).splits["train"][0]["audio_features"]).tolist() == [1]


@pytest.mark.parametrize("invalid_path", ["MOSI/aligned_50.pkl", "nowhere", "a/b/c", "nobody/nothing", ""])
def test_nonexistent_path_raises_input_error(invalid_path):
    with pytest.raises(InputError, match=f"^{invalid_path}: no such file or directory"):
        load_corpus(invalid_path)


def test_load_corpus_resolves_hub_ids_and_hf_urls(hub, prepared_directory, pickle_source, examples):
    files = {
        path.relative_to(prepared_directory).as_posix(): path.read_bytes() for path in prepared_directory.rglob("*.*")
    }
    hub.repos["datasets", "lab/prepared"] = Repo(private=True, files=files)
    hub.repos["datasets", "lab/mirror"] = Repo(
        private=False, files={"Processed/a.pkl": Path(pickle_source).read_bytes()}
    )
    mirror = "hf://datasets/lab/mirror"
    for name in ("lab/prepared", "hf://datasets/lab/prepared", f"{mirror}/Processed/a.pkl", f"{mirror}/Processed"):
        assert read_rows(load_corpus(name).splits) == get_expected_rows(examples)
    assert load_corpus("lab/prepared").info.hub_id == "lab/prepared"
    with pytest.raises(InputError, match=f"{mirror}/FILE"):
        load_corpus("lab/mirror")
    with pytest.raises(InputError, match="no such file"):
        load_corpus(f"{mirror}/b.pkl")


def test_load_corpus_downloads_url_and_reports_http_errors(pickle_source, examples, get_prepare_error):
    content_by_path = {"/clips.pkl": Path(pickle_source).read_bytes(), "/truncated.pkl": b"\x80\x04"}

    class FileRequestHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = content_by_path.get(self.path.partition("?")[0], b"")
            self.send_response(200 if content else 404)
            content_length = len(content)
            if self.path == "/truncated.pkl":
                content_length += 1  # Declare one more byte than is sent, to simulate a truncated download.
            self.send_header("Content-Length", str(content_length))
            self.end_headers()
            self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), FileRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        corpus = load_corpus(f"{url}/clips.pkl?signature=secret")
        assert (corpus.info.name, read_rows(corpus.splits)) == ("clips.pkl", get_expected_rows(examples))
        content_by_path["/clips.pkl"] = content_by_path["/clips.pkl"].replace(b"0071", b"0072")
        assert load_corpus(f"{url}/clips.pkl?signature=secret").splits["train"][0]["video_id"] == "0072"
        assert "was truncated" in get_prepare_error(f"{url}/truncated.pkl")
        assert (
            get_prepare_error(f"{url}/missing.pkl?signature=secret")
            == f"{url}/missing.pkl: server returned HTTP 404 Not Found"
        )
        server.shutdown()


@pytest.mark.parametrize(("script", "config"), [("mosi", "aligned"), ("mosei", "unaligned")])
def test_dataset_builders_and_scripts_produce_expected_rows(script, config, tmp_path, piece_tokenizer, monkeypatch):
    monkeypatch.syspath_prepend(DATASET_SCRIPTS_DIRECTORY)
    builder_class = getattr(__import__(script), script.title())
    examples = make_examples(aligned=config == "aligned")
    (tmp_path / "Processed").mkdir()
    for label in (1.0, 2.0):  # A stale cache would return the rows of the first iteration in the second.
        examples[0].label = label
        content = (
            layouts.build_aligned_mmsa_content(examples)
            if config == "aligned"
            else layouts.build_mmsa_content(examples)
        )
        write_pickle(content, tmp_path / "Processed" / f"{config}_50.pkl")
        builder = builder_class(config, str(tmp_path), SourceOptions(piece_tokenizer=piece_tokenizer))
        builder.download_and_prepare()
        assert read_rows(builder.as_dataset()) == get_expected_stored_rows(examples, config)

    output_directory = str(tmp_path / "out")
    monkeypatch.setattr(
        sys, "argv", [script, config, str(tmp_path), output_directory, "--piece_tokenizer", piece_tokenizer]
    )
    runpy.run_path(str(DATASET_SCRIPTS_DIRECTORY / f"{script}.py"), run_name="__main__")
    assert read_rows(load_dataset(output_directory)) == get_expected_stored_rows(examples, config)
