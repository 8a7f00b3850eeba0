"""YOLO text and COCO JSON labels, as people save them."""

import json

import numpy as np
import pytest

from npumake import NpumakeError
from npumake.data.objects import read_scenes

CLEAN = "3 0.5 0.5 0.2 0.4\n0 0.25 0.75 0.5 0.5\n"
ROWS = [[3, 0.4, 0.3, 0.2, 0.4], [0, 0, 0.5, 0.5, 0.5]]


def yolo(tmp_path, text, labels="a.txt", photo="a.jpg", folder=None):
    (tmp_path / labels).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / labels).write_bytes(text.encode())
    (scene,) = read_scenes(folder and tmp_path / folder, [tmp_path / photo])
    return [[each.label, *each.box] for each in scene.objects]


def coco(tmp_path, change=lambda document: None):
    document = {
        "images": [{"id": 9, "file_name": "val\\b.jpg"}, {"id": 4, "file_name": "A.JPG", "width": 64, "height": 48}],
        "categories": [{"id": 90}, {"id": 1}, {"id": 13}],
        "annotations": [
            {"image_id": 4, "category_id": 90, "bbox": [1, 2, 3, 4]},
            {"image_id": "4", "category_id": "13", "bbox": [5, 6, 7, 8.5], "iscrowd": 1},
        ],
    }
    change(document)
    (tmp_path / "labels.JSON").write_text(json.dumps(document), encoding="utf-8-sig")
    return read_scenes(tmp_path / "labels.JSON", [tmp_path / "a.jpg", tmp_path / "b.jpg"])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff3  .5\t0.5 2e-1 0.4 \r\n\r\n0.0 0.25 0.75 0.5 0.5",
        "# exported\nclass x y w h\n" + CLEAN,
        CLEAN.replace(" ", ","),
        CLEAN.replace(" ", ", "),
        CLEAN.replace(".", ","),
        CLEAN.replace(".", ",").replace(" ", ";"),
    ],
)
def test_every_spelling_gives_the_same_boxes(tmp_path, text):
    np.testing.assert_allclose(yolo(tmp_path, text), ROWS)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("3 320 240 100 80", "not in fractions"),
        ("3 0.5 0.5 0.2", "has 4 numbers"),
        ("3 0.5 0.5 0.2 0.4 0.9", "has 6 numbers"),
        ("dog 0.5 0.5 0.2 0.4", 'has "dog" for a number'),
        ("3 nan nan nan nan", 'has "nan" for a number'),
        ("0.5 0.5 0.2 0.4 3", "has the class 0.5"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, line, said):
    with pytest.raises(NpumakeError, match=rf"a\.txt: line 1 .*{said}"):
        yolo(tmp_path, f"{line}\n{CLEAN}")


@pytest.mark.parametrize(
    ("labels", "photo", "folder"),
    [
        ("labels/val/a.txt", "images/val/a.jpg", None),
        ("boxes/A.TXT", "photos/a.jpg", "boxes"),
        ("boxes/val/a.b.txt", "photos/val/a.b.png", "boxes"),
    ],
)
def test_label_files_are_found(tmp_path, labels, photo, folder):
    np.testing.assert_allclose(yolo(tmp_path, CLEAN, labels, photo, folder), ROWS)


def test_a_photo_may_lack_labels_but_not_all_of_them(tmp_path):
    (tmp_path / "a.txt").write_text(CLEAN)
    assert [len(scene.objects) for scene in read_scenes(None, [tmp_path / "b.jpg", tmp_path / "a.jpg"])] == [0, 2]
    with pytest.raises(NpumakeError, match="no photo has a label file"):
        read_scenes(None, [tmp_path / "b.jpg"])


def test_coco_categories_are_numbered_in_the_order_of_their_ids(tmp_path):
    first, second = coco(tmp_path)
    assert ([each[:3] for each in first.objects], first.size) == (
        [(2, [1, 2, 3, 4], False), (1, [5, 6, 7, 8.5], True)],
        (48, 64),
    )
    assert (second.objects, second.size) == ([], None)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda d: d.pop("categories"), 'the key "categories" is missing'),
        (lambda d: d["images"].pop(0), "b.jpg 0 times"),
        (lambda d: d["images"].append({"id": 9, "file_name": "c.jpg"}), "two images have one id"),
        (lambda d: d["annotations"][1].update(category_id=2), r"annotations\[1\] has the unlisted category 2"),
        (lambda d: d["annotations"][0].update(bbox=[1, 2, 3]), r"annotations\[0\] has a bbox that is not"),
        (lambda d: d.update(annotations=None), "wrong kind"),
    ],
)
def test_a_wrong_coco_file_is_named(tmp_path, change, said):
    with pytest.raises(NpumakeError, match=rf"labels\.JSON: .*{said}"):
        coco(tmp_path, change)
