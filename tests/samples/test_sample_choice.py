"""A count of samples, and the held-out tenth, come from all over the data."""

import shutil
from collections import Counter

import numpy as np
import pytest
from sample_reading import imported, one_conv

from npumake.config.data import Data, Evaluation
from npumake.config.preprocessing import TokenizeStep
from npumake.config.settings import Settings
from npumake.data.choice import representative
from npumake.data.find import files_under, find_files
from npumake.data.samples import Reader
from npumake.evaluate.compare import chosen_samples

CLASSES, EACH = 10, 30
SHAPE = (1, 3, 6, 8)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Reader(imported(one_conv(SHAPE), tmp_path_factory.mktemp("model")), Settings())


def write(folder, pattern):
    """Each sample is filled with its class."""
    files = []
    for number in range(CLASSES * EACH):
        files.append(
            folder / pattern.format(label=number // EACH, n=number % EACH, number=number, odd=number * 77 % 307)
        )
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        np.save(files[-1], np.full(SHAPE, number // EACH, np.float32))
    return files


def sources_of(kind, folder):
    if kind == "stack":
        np.save(folder / "all.npy", np.repeat(np.arange(CLASSES), EACH).reshape(-1, 1, 1, 1) * np.ones(SHAPE))
        return (folder / "all.npy",)
    patterns = {"flat": "{label}_{n}.npy", "numbered": "{number:04}.npy", "list": "{odd}.npy"}
    files = write(folder, patterns.get(kind, "{label}/{n}.npy"))
    if kind in ("list", "list of folders"):
        (folder / "all.txt").write_text("\n".join(str(file.relative_to(folder)) for file in files))
        return (folder / "all.txt",)
    return tuple(sorted(folder.iterdir())) if kind == "sources" else (folder,)


def classes_of(reader, samples):
    return [int(reader.prepare(each).tensors["image"].flat[0]) for each in samples]


@pytest.mark.parametrize("kind", ["folders", "sources", "flat", "numbered", "list", "list of folders", "stack"])
def test_every_class_is_chosen_and_held_out(reader, tmp_path, kind):
    sources = sources_of(kind, tmp_path)
    few, more = (reader.samples(Data(sources, limit)) for limit in (24, 60))
    held = chosen_samples(reader, Evaluation(Data(sources), held_out=True))
    assert (len(few), len(more), len(held)) == (24, 60, 30)
    assert set(few) < set(more)
    for samples in (few, held):
        classes = classes_of(reader, samples)
        assert classes == sorted(classes)  # The order of the files.
        assert len(Counter(classes)) == CLASSES and max(Counter(classes).values()) <= 5


def test_classes_that_take_turns_are_all_met():
    assert {number % 4 for number in representative(range(1024), 32)} == {0, 1, 2, 3}
    assert representative("abc", 5) == ["a", "b", "c"] and representative([], 5) == []


def test_a_small_folder_is_met_and_a_large_one_keeps_its_weight(tmp_path):
    for folder, count in {"day": 300, "dusk": 100, "night": 2}.items():
        (tmp_path / folder).mkdir()
        for number in range(count):
            (tmp_path / folder / f"{number}.png").touch()
    counts = Counter(file.parent.name for file in find_files([tmp_path], 21))
    assert counts == {"day": 15, "dusk": 5, "night": 1}


@pytest.mark.parametrize("kind", ["folders", "list", "list of folders"])
def test_the_choice_does_not_depend_on_where_the_project_is(tmp_path, monkeypatch, kind):
    (here := tmp_path / "here").mkdir()
    name = sources_of(kind, here)[0].relative_to(here)
    monkeypatch.chdir(shutil.copytree(here, tmp_path / "far/away"))
    assert [file.relative_to(here) for file in find_files([here / name], 17)] == find_files([name], 17)


def test_most_of_a_choice_survives_new_samples(tmp_path):
    write(tmp_path, "{label}_{n}.npy")
    before = find_files([tmp_path], 50)
    for name in ("0_a", "4_b", "z"):
        (tmp_path / f"{name}.npy").touch()
    assert len(set(before) - set(find_files([tmp_path], 50))) <= 5


def test_linked_folders_are_followed_but_not_in_a_circle(tmp_path):
    for name in ("labels/a.txt", "labels/.DS_Store", "elsewhere/b.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    links = {"labels/more": "elsewhere", "elsewhere/back": "labels", "labels/gone": "nowhere", "labels/me": "labels/me"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert list(files_under(tmp_path / "labels")) == [tmp_path / "labels/a.txt", tmp_path / "labels/more/b.txt"]


def test_a_rare_label_in_a_table_is_chosen(tmp_path):
    rows = [f"sentence {number}\t{int(number == 77)}" for number in range(200)]
    (tmp_path / "dev.tsv").write_text("\n".join(["sentence\tlabel", *rows]))
    settings = Settings(preprocessing=[TokenizeStep()])
    samples = Reader(imported(one_conv(SHAPE), tmp_path), settings).samples(Data((tmp_path / "dev.tsv",), 5))
    assert Counter(each.sentence.label for each in samples) == {"0": 4, "1": 1}
