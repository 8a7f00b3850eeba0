"""Class labels, as people save them."""

from pathlib import Path

import pytest

from npumake import NpumakeError
from npumake.data.labels import labels_from_folders, labels_from_table
from npumake.data.samples import Sample

SAMPLES = [Sample(Path("val") / name) for name in ("cat 1.jpg", "dog.JPEG", "7.png")]


def labels(tmp_path, text, samples=SAMPLES):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    return labels_from_table(tmp_path / "labels.csv", samples)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\ncat 1.jpg,281\ndog.JPEG,7\n7.png,0\n",
        "7.png,0\ncat 1.jpg,281\nother.jpg,5\ndog.JPEG,7",
        "\ufeffFile;Label\r\ncat 1.jpg;281,0\r\n;\r\n\r\ndog.JPEG;7,00\r\n7.png;0\r\n",
        "Validation set, March\n\nlabel\tfile\n281\tCAT 1.JPG\n7.0\tdog.jpeg\n0\t7.png\n",
        '"cat 1.jpg" 281\ndog.JPEG   7\n7.png 0\n',
        "cat 1.jpg 281\ndog.JPEG 7\n7.png 0\n",
        ",file,width,class_id\n0,cat 1.jpg,500,281\n1,dog.JPEG,375,7\n2,7.png,64,0\n",
        "file,name,number\ncat 1.jpg,tabby,281\ndog.JPEG,cock,7\n7.png,tench,0\n",
        "cat 1.jpg,2.81E+02\ndog.JPEG,7.000000000000000000e+00\n7.png,0e0\n",
        "cat 1 , 281\rdog , 7\r7 , 0\r",
        "C:\\data\\val\\cat 1.jpg,281\nC:\\data\\train\\dog.JPEG,1\nC:\\data\\val\\dog.JPEG,7\n./7.png,0\n",
    ],
)
def test_every_spelling_gives_the_same_labels(tmp_path, text):
    assert labels(tmp_path, text) == [281, 7, 0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "names none of the samples"),
        ("281\n7\n0\n", "names none of the samples"),
        ("cat 1.jpg,281\n", "has no class for val/dog.JPEG, val/7.png"),
        ("cat 1.jpg,tabby\ndog.JPEG,-1\n7.png,0\n", r'line 1 \("tabby"\), line 2 \("-1"\)'),
        ("cat 1.jpg;1,000\ndog.JPEG;7\n7.png;0\n", r'line 1 \("1,000"\)'),
        ("cat 1.jpg,281\ndog.JPEG,7\n7.png,0\ndog.JPEG,8\n", "two different classes for dog.JPEG"),
        ("cat 1.jpg,281,1\ndog.JPEG,7,2\n7.png,0,3\n", "2 columns could hold the class"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, text, said):
    with pytest.raises(NpumakeError, match=rf"labels\.csv.*{said}"):
        labels(tmp_path, text)


def test_namesakes_are_told_apart_by_folder(tmp_path):
    samples = [Sample(Path("a/1.png")), Sample(Path("b/1.png"))]
    assert labels(tmp_path, "b/1.png,4\na/1.png,9\n", samples) == [9, 4]
    with pytest.raises(NpumakeError, match=r'"1\.png" could be a/1\.png, b/1\.png'):
        labels(tmp_path, "1.png,4\n", samples)


def test_accents_match_in_either_form(tmp_path):
    samples = [Sample(Path("cafe\u0301.png")), Sample(Path("th\u00e9.png"))]
    assert labels(tmp_path, "caf\u00e9.png,4\nthe\u0301.png,9\n", samples) == [4, 9]


def test_a_stack_has_a_row_for_each_sample(tmp_path):
    assert labels(tmp_path, "x.npy,4\nx.npy,2\nx.npy,9\n", [Sample(Path("x.npy"), row) for row in (1, 2)]) == [2, 9]


@pytest.mark.parametrize(("names", "expected"), [(["dog", "ant", "cat"], [2, 0, 1]), (["10", "2", "0"], [10, 2, 0])])
def test_folders_are_classes(tmp_path, names, expected):
    for name in (*names, ".ipynb_checkpoints"):
        (tmp_path / name).mkdir()
    assert labels_from_folders([tmp_path], [Sample(tmp_path / name / "x.png") for name in names]) == expected
    with pytest.raises(NpumakeError, match=r"no class folder holds .*loose\.png"):
        labels_from_folders([tmp_path], [Sample(tmp_path / "loose.png")])
