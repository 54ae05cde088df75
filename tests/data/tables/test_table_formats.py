"""Tests of table file formats, multi-file tables, headerless tables and feature exports."""

import csv
import io
import json
from itertools import chain

import pandas as pd
import pytest
from data_layouts import read_rows
from datasets import ClassLabel, Dataset
from openpyxl import Workbook

CLIP_RECORDS = [
    {"video_id": "0071", "clip_id": 1, "text": "fine, really", "label": 1.5, "split": "train"},
    {"video_id": "-v2", "clip_id": 2, "text": "=dull", "label": -2.0, "split": "validation"},
    {"video_id": "v3", "clip_id": 10, "text": "NA", "label": 0.0, "split": "test"},
]
EXPECTED_ROWS = {
    f"{clip['video_id']}$_${clip['clip_id']}": clip | {"clip_id": str(clip["clip_id"])} for clip in CLIP_RECORDS
}


def write_clips(path, clips, label_feature=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        dataset = Dataset.from_list(clips)
        if label_feature:
            dataset = dataset.cast_column("label", label_feature)
        dataset.to_parquet(path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(clips, indent=2))
    elif path.suffix == ".csv":
        pd.DataFrame(clips).to_csv(path, index=False)
    else:
        write_workbook(path, {"Notes": [["exported in May"]], "Clips": [["My clips"], [], *to_sheet_rows(clips), []]})
    return path


def to_sheet_rows(clips):
    return [list(clips[0]), *(list(clip.values()) for clip in clips)]


def write_workbook(path, sheets):
    workbook = Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
        # openpyxl stores a string that starts with "=" as a formula.
        for cell in chain.from_iterable(sheet):
            if cell.data_type == "f":
                cell.data_type = "s"
    workbook.save(path)
    return path


def drop_columns(clip, *names):
    return {name: value for name, value in clip.items() if name not in names}


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.json"])
def test_every_table_format_converts_to_same_rows(name, tmp_path, prepare_corpus):
    assert read_rows(prepare_corpus(write_clips(tmp_path / name, CLIP_RECORDS)).splits) == EXPECTED_ROWS
    assert read_rows(prepare_corpus(tmp_path).splits) == EXPECTED_ROWS


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.json"])
def test_truncated_file_error_includes_path(name, tmp_path, get_prepare_error):
    path = write_clips(tmp_path / name, CLIP_RECORDS)
    path.write_bytes(path.read_bytes()[:-40])
    assert get_prepare_error(path).startswith(f"{path}: file is ")


@pytest.mark.parametrize(
    "pattern",
    ["data/{}-00000-of-00001.parquet", "{}.csv", "{}_sent_emo.json", "{}/metadata.csv", "default/{}/0000.parquet"],
)
def test_split_is_inferred_from_file_path(pattern, tmp_path, prepare_corpus):
    for clip in CLIP_RECORDS:
        write_clips(tmp_path / pattern.format(clip["split"]), [drop_columns(clip, "split")])
    (tmp_path / "README.md").write_text("text,label")
    (tmp_path / "dataset_infos.json").write_text(json.dumps({"features": {"text": "string"}}))
    assert read_rows(prepare_corpus(tmp_path).splits) == EXPECTED_ROWS


def test_split_files_allow_duplicate_ids_and_unlabeled_test_split(write_text_file, tmp_path, prepare_corpus):
    write_text_file("id,text,label\n0,good,1\n1,bad,0\n", "train.csv")
    write_text_file("id,text\n0,fine\n", "test.csv")
    labels = {key: row["label"] for key, row in read_rows(prepare_corpus(tmp_path).splits).items()}
    assert labels == {"train/0": 1, "train/1": 0, "test/0": None}


def test_split_files_of_different_datasets_are_not_merged(write_text_file, tmp_path, get_prepare_error):
    for name in ("mosi_train.csv", "mosei_test.csv"):
        write_text_file("text,label\ngood,1\n", name)
    assert "multiple sources" in get_prepare_error(tmp_path)


def test_split_is_inferred_from_sheet_title(tmp_path, prepare_corpus, get_prepare_error):
    sheets = {clip["split"].title(): to_sheet_rows([drop_columns(clip, "split")]) for clip in CLIP_RECORDS}
    assert read_rows(prepare_corpus(write_workbook(tmp_path / "a.xlsx", sheets)).splits) == EXPECTED_ROWS
    assert "sheets Old, Test" in get_prepare_error(
        write_workbook(tmp_path / "b.xlsx", sheets | {"Old": to_sheet_rows(CLIP_RECORDS)})
    )


def test_class_label_is_ordinal_only_in_ascending_polarity_order(tmp_path, prepare_corpus, get_prepare_error):
    clips = [{"text": "good", "label": 0}, {"text": "bad", "label": 1}]
    ordinal = prepare_corpus(write_clips(tmp_path / "a.parquet", clips, ClassLabel(names=["neg", "pos"])))
    assert ordinal.info.label_range == (0, 1)
    nominal = prepare_corpus(
        write_clips(tmp_path / "b.parquet", clips, ClassLabel(names=["pos", "neg"])), single_split="test"
    )
    assert [nominal.info.label_names[label] for label in nominal.splits["test"]["label"]] == ["pos", "neg"]


@pytest.mark.parametrize("extra_cells", [[], [0.2, -1, 0, "Neutral"]], ids=["MOSI", "CH-SIMS"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_headerless_mmsa_table_is_detected(extra_cells, delimiter, write_text_file, prepare_corpus):
    rows = [
        [*list(clip.values())[:4], *extra_cells, clip["split"]]
        for clip in (CLIP_RECORDS[1], CLIP_RECORDS[0], CLIP_RECORDS[2])
    ]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(rows)
    assert read_rows(prepare_corpus(write_text_file(buffer.getvalue())).splits) == EXPECTED_ROWS


def test_single_column_table_preserves_commas_and_quotes(write_text_file, prepare_corpus):
    source = write_text_file('text\nwell, it was fine\n"quoted, twice"\n"Great" film\n""\n"No", she said\ndull\n')
    texts = ["well, it was fine", "quoted, twice", '"Great" film', "", '"No", she said', "dull"]
    assert prepare_corpus(source).splits["test"]["text"] == texts


def test_text_containing_column_names_is_not_parsed_as_header(write_text_file, prepare_corpus):
    assert (
        len(prepare_corpus(write_text_file("text\nloved it\nGreat story, video, audio, all of it\n")).splits["test"])
        == 2
    )


def test_shard_without_split_name_is_skipped_with_warning(tmp_path, prepare_corpus, capsys):
    for name in ("train", "test", "unsupervised"):
        write_clips(tmp_path / f"plain_text/{name}-00000-of-00001.parquet", [{"text": name, "label": 1}])
    assert list(prepare_corpus(tmp_path).splits) == ["train", "test"]
    assert "unsupervised" in capsys.readouterr().err


def test_megabyte_cell_is_not_truncated(write_text_file, prepare_corpus):
    corpus = prepare_corpus(write_text_file(f"id,text\na,{'word ' * 200_000}\n"))
    assert corpus.splits["test"][0]["text"] == " ".join(["word"] * 200_000)


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"a fine cast,2\na dull plot,-1\nthe screen is only 12",-1\na weak ending,-2\n',
        'text,label\n"a fine cast,2\nthe screen is only 12",-1\n',
        'id,text\nc1,"a fine cast\nc2,the screen is only 12"\n',
        'id,text,label\nc1,"fine, I think,2\nc2,only 12",-1\n',
        'text,author\n"great film,bob\nawful,ann\nmy screen is 12",joe\n',
        'text\n"a fine cast\nonly 12"\n',
    ],
)
def test_unescaped_quote_spanning_rows_is_rejected(content, write_text_file, get_prepare_error):
    assert "line 2: misplaced quote" in get_prepare_error(write_text_file(content))


@pytest.mark.parametrize(
    "text",
    ["well, two\nlines", "Hello\nwell, fine", "I give it,\n5, no less", "Well, yes.\nSadly, no.", "Good, fun.\n8/10"],
)
@pytest.mark.parametrize(
    "template", ['text,label\n"{}",1\n', 'id,text\nc1,"{}"\n', 'text\n"{}"\n', 'id,text,label\n2,"{}",1\n']
)
def test_quoted_multiline_text_parses_as_single_cell(text, template, write_text_file, prepare_corpus):
    corpus = prepare_corpus(write_text_file(template.format(text)), single_split="test")
    assert corpus.splits["test"]["text"] == [" ".join(text.split())]


@pytest.mark.parametrize("header", ["start_ms,end_ms", "Start (ms),End (ms)", "startTimeMs,endTimeMs", "start,end"])
def test_millisecond_timestamps_convert_to_seconds(header, write_text_file, prepare_corpus):
    clips = prepare_corpus(write_text_file(f"text,{header}\nI loved it,0,1500\nmostly,1500,2250\n")).splits["test"]
    assert (clips["start"], clips["end"]) == ([0, 1.5], [1.5, 2.25])


@pytest.mark.parametrize("times", ["200;1,500", "200;1.500", "200;1 500", "200.000;1500.000"])
def test_millisecond_timestamps_allow_thousands_and_decimal_separators(times, write_text_file, prepare_corpus):
    clip = prepare_corpus(write_text_file(f"text;start_ms;end_ms\ngood;{times}\n")).splits["test"][0]
    assert (clip["start"], clip["end"]) == (0.2, 1.5)


def test_large_integer_seconds_are_not_rescaled(write_text_file, prepare_corpus):
    assert prepare_corpus(write_text_file("text,start,end\nwell,3600,3615\n")).splits["test"]["end"] == [3615]


@pytest.mark.parametrize(
    ("train_labels", "test_labels", "expected"),
    [
        ((1, 0), ("-1", "-1"), None),
        ((2, -1), ("", ""), None),
        ((1, -1), ("-1", "-1"), -1),
        ((1, -1), ("-1",) * 10, None),
    ],
)
def test_unlabeled_test_split_is_detected_from_blanks_or_sentinel(
    train_labels, test_labels, expected, write_text_file, prepare_corpus
):
    rows = [f"a,{label},train\n" for label in train_labels] + [f"b,{label},test\n" for label in test_labels]
    corpus = prepare_corpus(write_text_file("text,label,split\n" + "".join(rows)))
    assert corpus.splits["test"]["label"] == [expected] * len(test_labels)


def test_partially_labeled_test_split_error_reports_line(write_text_file, get_prepare_error):
    assert "line 3: the label is missing" in get_prepare_error(write_text_file("text,label,split\na,1,test\nb,,test\n"))


EXPORTS_BY_TOOL = {
    "opensmile": [
        "name;frameTime;F0;loudness\n'unknown';0.00;0;0.5\n'unknown';0.01;0;0\n'unknown';0.02;124;0.25\n",
        "file,start,end,F0,loudness\na,0 days,0 days,0,0.5\na,0 days,0 days,0,0\na,0 days,0 days,124,0.25\n",
        "@relation openSMILE\n\n@attribute name string\n@attribute F0 numeric\n@attribute loudness numeric\n"
        "@attribute class numeric\n\n@data\n\n'a, b',0,0.5,?\n'a',0,0,?\n'a',1.24e+02,0.25,?\n",
    ],
    "facet": [
        "#Study: films\n#Version 6\n\nName\tTimestamp\tFrameNo\tNoOfFaces\tJoy Evidence\tAU1 Evidence\n"
        "ann\t0\t1\t1\t0\t0.5\nann\t33\t2\t0\t\t\nann\t66\t3\t1\t124\t0.25\n",
    ],
    "openface": [
        "frame,face_id,success,AU01_r,AU04_r\n1,1,0,9,9\n1,0,1,0,0.5\n2,0,0,9,9\n2,1,0,9,9\n3,0,1,124,0.25\n3,1,0,9,9\n",
    ],
}


@pytest.mark.parametrize(
    ("tool", "export"), [(tool, export) for tool, exports in EXPORTS_BY_TOOL.items() for export in exports]
)
def test_feature_export_parses_with_detected_tool(tool, export, write_text_file, prepare_corpus):
    write_text_file(export, "export.csv")
    corpus = prepare_corpus(write_text_file("text,audio_features\ngood,export.csv\n"))
    assert corpus.info.features["audio"].kind == tool
    assert corpus.splits["test"][0]["audio_features"] == [[0, 0.5], [0, 0], [124, 0.25]]


@pytest.mark.parametrize("unrelated_file", ["raw/notes.txt", "raw/intro.mp4"])
def test_unrelated_raw_directory_is_ignored(unrelated_file, write_text_file, prepare_corpus):
    write_text_file("", unrelated_file)
    assert prepare_corpus(write_text_file("video_id,clip_id,text\nv,1,good\n")).splits["test"]["text"] == ["good"]
