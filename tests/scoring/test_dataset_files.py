"""An Ultralytics data.yaml, and a file of class names, as people save them."""

import json

import pytest

from npumake import ConfigError, NpumakeError
from npumake.data.class_file import ClassFile, shown_names
from npumake.data.dataset_file import TRAIN, VALIDATION, with_splits
from npumake.errors import NpumakeWarning


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pets/data.yaml", "train: images/train\nval: images/val\nnames: [cat]\n"),
        ("pets/DATA.YML", "\ufeffTrain: ./images/train/\r\nVal: images\\val\r\ntest:\r\n"),
        ("pets/data.yaml", "train: ../images/train\nvalid: ../images/val\n"),
        (
            "pets/data.yaml",
            "path: C:\\Users\\me\\pets\ntrain: [images/train]\nval: images/val\ndownload: |\n  exit(1)\n",
        ),
        ("pets.yaml", "path: pets\ntrain: images/train\nval: images/val\nnames:\n  0: cat\n"),
        ("configs/pets.yaml", "path: pets\ntrain: images/train\nval: images/val\n"),
    ],
)
def test_the_splits_are_found(tmp_path, file, text):
    folders = [tmp_path / "pets/images" / each for each in ("train", "val")]
    for each in (*folders, tmp_path / "configs"):
        each.mkdir(parents=True)
    (tmp_path / file).write_bytes(text.encode())
    assert [with_splits([tmp_path / file], split) for split in (TRAIN, VALIDATION)] == [(each,) for each in folders]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("train: a\n", "has no val split"),
        ("- a\n", "has no val split"),
        ("train: a\nval: gone\n", r"data\.yaml:2: val: there is no .*gone"),
    ],
)
def test_a_wrong_dataset_file_is_named(tmp_path, text, said):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(ConfigError, match=said):
        with_splits([tmp_path / "data.yaml"], VALIDATION)


IDS, NAMES = ["n01440764", "n01443537", "n01484850"], ["tench, Tinca tinca", "goldfish", "great white shark, man-eater"]
ROWS = [*enumerate(zip(IDS, NAMES, strict=True))]
CLASS_FILES = {
    "names.txt": "\n".join(NAMES),
    "synsets.txt": "\ufeff# ImageNet\r\n" + "".join(f"{wnid} {name}\r\n\r\n" for _, (wnid, name) in ROWS),
    "titled.txt": "Classes\n" + "\n".join(NAMES).upper(),
    "first.csv": "index;wnid;name\n" + "".join(f"{n};{wnid};{name}\n" for n, (wnid, name) in reversed(ROWS)),
    "last.csv": "Our classes\nfolder,class\n" + "".join(f'"{name}",{n}\n' for n, (_, name) in reversed(ROWS)),
    "counted.csv": "row,name,class,note\n" + "".join(f'{3 - n},"{name}",{n},ok\n' for n, (_, name) in reversed(ROWS)),
    "gap.tsv": "".join(f"{name}\t\t{n}\n" for n, (_, name) in reversed(ROWS)),
    "dict.txt": "{" + ",\n ".join(f"{n}: '{name}'" for n, (_, name) in ROWS) + "}",
    "ruled.txt": "Classes\n-------\n" + "\n".join(NAMES),
    "data.yaml": "path: .\nnc: 3\nnames:\n" + "".join(f"  {n}: {name}\n" for n, (_, name) in ROWS),
    "list.json": json.dumps(NAMES),
    "keras.json": json.dumps(dict(ROWS)),
    "torchvision.json": json.dumps({name: n for n, (_, name) in ROWS}),
    "config.json": json.dumps({"hidden_size": 8, "id2label": dict(enumerate(NAMES))}),
}


@pytest.mark.parametrize("name", CLASS_FILES)
def test_folders_are_found_by_name_or_wordnet_id(tmp_path, name):
    (tmp_path / name).write_bytes(CLASS_FILES[name].encode())
    classes = ClassFile(tmp_path / name)
    assert [classes.number(each) for each in ("Great_White_Shark", "n01443537-goldfish", "tench")] == [2, 1, 0]
    if IDS[2] in CLASS_FILES[name]:
        assert classes.number(IDS[2]) == 2


@pytest.mark.parametrize(
    ("folder", "said"), [("crane", '"crane" could be class 0, 2'), ("goldfsh", 'did you mean "goldfish"')]
)
def test_a_name_that_is_not_one_class_is_refused(tmp_path, folder, said):
    (tmp_path / "names.txt").write_text("crane\ngoldfish\ncrane\n")
    with pytest.raises(NpumakeError, match=said):
        ClassFile(tmp_path / "names.txt").number(folder)


def test_two_columns_that_could_be_the_class_are_refused(tmp_path):
    (tmp_path / "names.csv").write_text("0,crane,1\n1,goldfish,0\n")
    with pytest.raises(NpumakeError, match="could be in column 1, 3"):
        ClassFile(tmp_path / "names.csv")


@pytest.mark.parametrize(
    ("text", "name"), [("???\ncat\ndog\n", "dog"), ("grade 1\ngrade 2\ngrade 3", "grade_3"), ("20 t\n30 t\n5 t", "5 t")]
)
def test_placeholders_and_numbers_in_names_keep_their_places(tmp_path, text, name):
    (tmp_path / "names.txt").write_text(text)
    classes = ClassFile(tmp_path / "names.txt")
    assert classes.number(name) == 2
    classes.check_count(3)
    with pytest.warns(NpumakeWarning, match=r"lists 3 class.*the model has 4"):
        classes.check_count(4)


@pytest.mark.parametrize("name", ["names.txt", "list.json", "config.json", "data.yaml"])
def test_run_shows_the_names_of_any_form(tmp_path, name):
    (tmp_path / name).write_text(CLASS_FILES[name])
    assert shown_names(tmp_path / name) == dict(enumerate(NAMES))
