"""Resolution of media files and time ranges from table rows."""

import numpy as np
import pytest
from datasets import load_dataset
from factories import load_pipeline, read_csv, run_expecting_error, train_model
from media_factories import make_tone, write_media

from hf_msa.cli import main


@pytest.fixture
def table_preparer(media_models, tmp_path):
    def prepare_table(table):
        (tmp_path / "t.csv").write_text(table)
        flags = [f"--{flag}={repo_id}" for flag, repo_id in media_models.items()]
        main(["prepare", str(tmp_path / "t.csv"), str(tmp_path / "out"), *flags])
        return load_dataset(str(tmp_path / "out"))["test"]

    return prepare_table


@pytest.mark.parametrize(
    ("table", "files"),
    [
        ("id,text\nfirst,good\nsecond,bad", ["first", "second"]),
        ("id,text\ntalk_1,good\ntalk_2,bad", ["part/talk_1", "part/talk_2"]),
        ("video_id,clip_id,text\nv,1,good\nv,2,bad", ["v_1", "v_2"]),
        ("video_id,clip_id,text\nv,1,good\nv,2,bad", ["v$_$1", "v$_$2"]),
        ("video_id,text\nv,good\nw,bad", ["v", "w"]),
    ],
)
def test_media_paths_resolve_from_row_ids(table, files, table_preparer, tmp_path):
    for seconds, name in enumerate(files, start=1):
        write_media(tmp_path / f"Raw/{name}.wav", make_tone(seconds))
    assert list(map(len, table_preparer(table)["audio_features"])) == [10, 20]


def test_full_length_videos_are_trimmed_to_row_times(table_preparer, tmp_path):
    write_media(tmp_path / "Raw/v.wav", make_tone(4))
    clips = table_preparer("video_id,clip_id,text,start_ms,end_ms\nv,1,good,0,1000\nv,2,bad,1000,4000")
    assert list(map(len, clips["audio_features"])) == [10, 30]


def test_ambiguous_millisecond_times_are_rejected(media_runs, tmp_path):
    write_media(tmp_path / "a.wav", make_tone(4))
    (tmp_path / "t.csv").write_text("media,start,end\na.wav,0,1500")
    assert "milliseconds" in run_expecting_error(
        "predict", media_runs["tmrn"], tmp_path / "t.csv", "--output", tmp_path / "s.csv"
    )


def test_missing_modality_is_extracted_from_media(encoder, media_models, tmp_path):
    rows = ["media,vision_features,text,label,split"]
    for index, split in enumerate(["train", "train", "validation", "test"]):
        write_media(tmp_path / f"{index}.wav", make_tone(1, 200 + 99 * index))
        np.save(tmp_path / f"{index}.npy", np.full((2, 3), index + 1))
        rows.append(f"{index}.wav,{index}.npy,good,{index - 2},{split}")
    (tmp_path / "t.csv").write_text("\n".join(rows))
    results = train_model("tmrn", encoder, tmp_path / "t.csv", tmp_path / "run", max_steps=1, **media_models)
    assert {modality: spec["width"] for modality, spec in results["features"].items()} == {"audio": 12, "vision": 3}
    expected = pytest.approx(float(read_csv(tmp_path / "run/predictions.csv")[-1]["prediction"]), abs=1e-5)
    main(["predict", str(tmp_path / "run"), str(tmp_path / "t.csv"), "--output", str(tmp_path / "s.csv")])
    assert float(read_csv(tmp_path / "s.csv")[-1]["prediction"]) == expected
    clip = {"media": tmp_path / "3.wav", "text": "good", "vision_features": np.full((2, 3), 4)}
    assert load_pipeline(str(tmp_path / "run"))(clip)["score"] == expected
