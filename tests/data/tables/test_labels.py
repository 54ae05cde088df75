"""Tests of label column selection, task inference and label parsing."""

import pytest
from data_layouts import read_rows, write_label_csd, write_sdk
from datasets import load_dataset

from dataset_scripts.meld import Meld
from dataset_scripts.mosei_emotions import MoseiEmotions
from hf_msa.data.loading import load_corpus
from hf_msa.data.options import SourceOptions

MELD_HEADER = "Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID,Season,Episode,StartTime,EndTime\n"


def get_test_labels(corpus):
    return corpus.splits["test"]["label"][:]


def test_class_names_ignore_case_and_whitespace(write_text_file, prepare_corpus):
    corpus = prepare_corpus(
        write_text_file("text,label\na,Very good\nb,bad\nc, very  good \nd,Very good\n"), single_split="test"
    )
    assert (corpus.info.label_names, get_test_labels(corpus)) == (["bad", "Very good"], [1, 0, 1, 1])
    assert load_dataset(str(corpus.files[0].parent))["test"].features["label"].names == ["bad", "Very good"]


def test_class_names_ignore_unicode_form_and_trailing_period(write_text_file, prepare_corpus):
    corpus = prepare_corpus(
        write_text_file("text,label\na,g\u00e9nial\nb,ge\u0301nial\nc,g\u00e9nial.\nd,\uff4f\uff4b\ne,ok"),
        single_split="test",
    )
    assert (corpus.info.label_names, get_test_labels(corpus)) == (["g\u00e9nial", "ok"], [0, 0, 0, 1, 1])


def test_numeric_labels_are_classes_only_with_explicit_task(write_text_file, prepare_corpus):
    source = write_text_file("text,label\na,10\nb,2.0\nc,2\n")
    assert prepare_corpus(source, single_split="test").info.task == "regression"
    corpus = prepare_corpus(source, single_split="test", task="classes")
    assert (corpus.info.label_names, get_test_labels(corpus)) == (["2", "10"], [1, 0, 0])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [("a,0.33,0\nb,yes,FALSE\nc,0,3", [[1, 0], [1, 0], [0, 1]]), ("a,x,\nb,,\nc,,x", [[1, 0], [0, 0], [0, 1]])],
)
def test_multiple_label_columns_parse_as_multi_label(rows, expected, write_text_file, prepare_corpus):
    corpus = prepare_corpus(
        write_text_file(f"text,Happy,sad\n{rows}"), single_split="test", label_column=("happy", "Sad")
    )
    assert (corpus.info.label_names, get_test_labels(corpus)) == (["happy", "sad"], expected)
    reloaded = load_corpus(str(corpus.files[0].parent), SourceOptions(label_column=("happy", "sad")))
    assert get_test_labels(reloaded) == expected


@pytest.mark.parametrize(
    ("text", "options", "expected_message"),
    [
        ("text,label\na,1\nb,tow\nc,3", {}, "line 3: the label 'tow' is not a number"),
        ("text,label\na,good\nb,N/A\nc,bad", {}, "line 3: the label is missing"),
        ("text,label\na,good", {"label_range": (0, 1)}, "--label_range requires regression labels"),
        (
            "text,label\na,1",
            {"label_column": ("emotion",)},
            "no column 'emotion' for --label_column; available columns: label, text",
        ),
        ("text,x,y\na,1,-1", {"label_column": ("x", "y")}, "> 0 (present), got -1"),
        ("text,x,y\na,1,0\nb,,", {"label_column": ("x", "y")}, "line 3: the label is missing"),
        ("text,x,y\na,1,0\nb,,1", {"label_column": ("x", "y")}, "line 3: the label is missing"),
        ("text,x,none\na,1,0", {"label_column": ("x", "none")}, "rename"),
        ("text,Mood,mood\na,up,down", {"label_column": ("Mood",)}, "two columns are named mood"),
        ("text,x,y\na,1,1", {"label_column": ("x", "y"), "task": "classes"}, "takes one --label_column"),
        ("text,label\n" + "".join(f"a,note {n}\n" for n in range(30)), {}, "too many classes"),
    ],
)
def test_invalid_labels_are_rejected(text, options, expected_message, write_text_file, get_prepare_error):
    assert expected_message in get_prepare_error(write_text_file(text), **options)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ("up,0 down,0 -1,0", {}),
        ("0,0 1,0 -1,0", {"task": "classes"}),
        ("0,1 1,0 -1,-1", {"label_column": ("label", "x")}),
    ],
)
def test_minus_one_sentinel_marks_test_split_unlabeled_for_all_tasks(cells, options, write_text_file, prepare_corpus):
    splits = ("train", "train", "test")
    rows = [",".join(row) for row in zip("abc", cells.split(), splits, strict=True)]
    corpus = prepare_corpus(write_text_file("text,label,x,split\n" + "\n".join(rows)), **options)
    assert len(corpus.info.label_names) == 2
    assert get_test_labels(corpus) == [None]


def test_meld_dialogue_ids_are_unique_across_splits(write_text_file, tmp_path):
    for split in ("train", "dev", "test"):
        rows = [
            f'{n},{split} {n},Ross,{"joy" if n else "anger"},neutral,0,{n},1,1,"00:00:{9 - n},5","0:01:00,0"'
            for n in range(3)
        ]
        write_text_file(MELD_HEADER + "\n".join(rows), f"meld/{split}_sent_emo.csv")
    builder = Meld("emotion", str(tmp_path / "meld"))
    builder.download_and_prepare()
    splits = builder.as_dataset()
    assert splits["test"].features["label"].names == ["anger", "joy"]
    assert splits["test"]["label"][:] == [0, 1, 1]
    assert len({video_id for split in splits.values() for video_id in split["video_id"][:]}) == 3
    # Episode-relative timestamps would reorder the dialogue context.
    assert "start" not in splits["test"].column_names


@pytest.mark.parametrize(
    "columns_by_file", [{"Labels": slice(None)}, {"LabelsSentiment": slice(1), "LabelsEmotions": slice(1, None)}]
)
def test_mosei_emotions_load_from_combined_or_separate_sdk_files(columns_by_file, examples, tmp_path):
    write_sdk(examples, tmp_path)
    (tmp_path / "CMU_MOSI_Opinion_Labels.csd").unlink()
    labels = {example.id: [example.label, 0, example.label > 0, 0.33, 0, 0, 3] for example in examples}
    for name, columns in columns_by_file.items():
        file_labels = {clip_id: values[columns] for clip_id, values in labels.items()}
        write_label_csd(tmp_path / f"CMU_MOSI_{name}.csd", examples, lambda example, rows=file_labels: rows[example.id])
    corpus = MoseiEmotions("emotions", str(tmp_path), SourceOptions(single_split="test")).corpus
    assert corpus.info.label_names == ["happy", "sad", "anger", "surprise", "disgust", "fear"]
    rows = read_rows(corpus.splits)
    expected = [[0, example.label > 0, 1, 0, 0, 1] for example in examples]
    assert [rows[example.id]["label"] for example in examples] == expected
