"""Tests of CSV dialects and id conventions that affect row boundaries, grouping and media detection."""

import pytest

from hf_msa.common.errors import InputError
from hf_msa.data.readers.table import build_clip_records
from hf_msa.data.tables.table import read_table


def parse_csv(directory, content):
    path = directory / "t.csv"
    path.write_text(content)
    return read_table(path)


def test_unescaped_quotes_do_not_merge_rows(tmp_path):
    with pytest.raises(InputError, match="line 2: misplaced quote"):
        parse_csv(tmp_path, 'id\ttext\tlabel\na\t"I loved it\t3\nb\tgood\t2\nc\the said awful"\t-3\n')
    clips = build_clip_records(parse_csv(tmp_path, 'text,label\n"well, two\nlines",1\n'))
    assert [clip.text for clip in clips] == ["well, two\nlines"]


def test_spaces_around_quoted_cells_are_ignored(tmp_path):
    [clip] = build_clip_records(parse_csv(tmp_path, '"id" ; "text" ; "label"\n"a" ; "good; yes" ; 3\n'))
    assert (clip.id, clip.text, clip.label) == ("a", "good; yes", 3)


@pytest.mark.parametrize(
    ("ids", "expected_video_ids"),
    [("a_1 a_2 b_1 c_1", "a a b c"), ("a[0] b[0] c[1]", "a b c"), ("r_1 r_2 r_3", "r_1 r_2 r_3")],
)
def test_video_id_is_inferred_from_non_generic_id_prefix(ids, expected_video_ids, tmp_path):
    content = "id,text\n" + "".join(f"{clip_id},good\n" for clip_id in ids.split())
    clips = build_clip_records(parse_csv(tmp_path, content))
    assert [clip.video_id for clip in clips] == expected_video_ids.split()
    assert [clip.id for clip in clips] == ids.split()


def test_float_clip_ids_are_converted_to_integers(tmp_path):
    clips = build_clip_records(parse_csv(tmp_path, "video,clip,text\na,1.0,x\na,10.0,y\n"))
    assert [clip.id for clip in clips] == ["a$_$1", "a$_$10"]


@pytest.mark.parametrize("column", ["video", "audio", "path"])
def test_alias_column_with_media_paths_maps_to_media(column, tmp_path):
    assert parse_csv(tmp_path, f"{column},text\na.mp4,good\n").columns == {"media", "text"}
