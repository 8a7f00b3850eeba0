"""Transcripts in the forms that data sets and spreadsheets give them."""

import pytest

from npumake.data.transcripts import read_transcripts
from npumake.errors import NpumakeError

TEXTS = ["Yes, it is.", "déjà vu"]


@pytest.fixture
def clips(tmp_path):
    (tmp_path / "clips").mkdir()
    return [tmp_path / "clips" / name for name in ("0.wav", "1.flac")]


def words(texts):
    return [each.replace(",", "").split() for each in texts]


@pytest.mark.parametrize(
    "table",
    [
        "0.wav\tYes, it is.\n1.flac\tdéjà vu\n",
        "1 déjà vu\n0 Yes, it is.\n2 of another clip\n",
        "0|Yes, it is.\n1|déjà vu",
        "0.wav,Yes, it is.\n1.flac,déjà vu\n",
        '\ufefffile;text\r\n0.wav;"Yes, it is."\r\n;\r\n1.flac;déjà vu\r\n',
        ',file,transcript,speaker\n1,C:\\clips\\0.wav,"Yes, it is.",ann\n0,C:\\clips\\1.flac,déjà vu,bob\n',
        "client_id\tpath\tsentence\tup_votes\nf3\t0.wav\tYes, it is.\t2\na9\t1.flac\tdéjà vu\t0\n",
    ],
)
def test_a_table_in_any_dialect(tmp_path, clips, table):
    (file := tmp_path / "said.txt").write_bytes(table.encode())
    assert words(read_transcripts(file, clips)) == words(TEXTS)


def test_a_file_for_each_clip_beside_it_or_in_a_folder(tmp_path, clips):
    assert read_transcripts(None, clips) == []
    for folder, labels in ((tmp_path / "said", tmp_path / "said"), (tmp_path / "clips", None)):
        folder.mkdir(exist_ok=True)
        for clip, text in zip(clips, TEXTS, strict=True):
            (folder / f"{clip.stem}.txt").write_text(text, encoding="utf-8")
        assert read_transcripts(labels, clips) == TEXTS


def test_librispeechs_list_is_found_beside_the_clips(tmp_path, clips):
    (tmp_path / "clips/19-198.trans.txt").write_text("0 YES IT IS\n1 NO\n")
    assert read_transcripts(None, clips) == ["YES IT IS", "NO"]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("0.wav\tyes\n", "has no transcript for 1.flac"),
        ("0.wav\tyes\n1.flac\tno\n0.wav\tperhaps\n", "two different texts for 0.wav"),
        ("0.wav\tann\tyes\n1.flac\tbob\tno\n", "2 columns could hold the text"),
        ("file,text,speaker\n0.wav,yes, it is,ann\n1.flac,no,bob\n", "line 2: more cells than the header has"),
    ],
)
def test_a_table_that_leaves_doubt_is_refused(tmp_path, clips, table, said):
    (file := tmp_path / "said.txt").write_text(table)
    with pytest.raises(NpumakeError, match=said):
        read_transcripts(file, clips)
