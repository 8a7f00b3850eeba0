"""`npumake init`, and finding the manifests in a folder."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from commands import npumake
from nets import Net
from npumake.config.document import read_document
from npumake.errors import ConfigError, NpumakeWarning
from npumake.fleet.manifest.discover import find_manifests
from npumake.fleet.manifest.reader import read_manifest
from npumake.fleet.manifest.starter import StarterOptions, write_starter
from npumake.hub import HubFile


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.slow
def test_the_command_that_init_prints_builds_the_model(built, first_build):
    (built / "net.yaml").unlink()
    (built / "net.onnx").rename(built / "it's #1: $x.onnx")
    command = shlex.split(npumake("init", cwd=built.folder).split("then run:")[1])
    assert command == ["npumake", "build", "it's #1: $x.yaml"]
    built.build(*command[2:])
    assert built.read("build/it's #1: $x/aries-rb/model.mxq") == first_build.read()


def test_the_starter_says_what_is_missing_and_its_examples_are_valid(here):
    file, missing, _ = write_starter(None, None, StarterOptions())
    assert missing == ["the model at model.onnx", "calibration samples in calib"]
    file.write_text(re.sub(r"^# (?=[a-z ])", "", file.read_text(), flags=re.MULTILINE))
    manifest = read_manifest(file)
    assert manifest.gates and manifest.source.inputs and manifest.settings.preprocessing


def test_paths_are_written_as_seen_from_the_manifest(here):
    file = write_starter("configs/models/", "models/a.onnx", StarterOptions(Path("data"))).file
    manifest = read_manifest(file)
    assert file == Path("configs/models/a.yaml")
    assert (manifest.source.model, manifest.calibration.sources) == (Path("models/a.onnx"), (Path("data"),))


def test_a_hub_model_names_the_manifest(here):
    file = write_starter("hf://org/net.v1", None, StarterOptions()).file
    assert file == Path("net.v1.yaml") and read_manifest(file).source.model == HubFile("org/net.v1", None, None)


def test_init_overwrites_nothing(here):
    (here / "model.yaml").write_text("mine")
    assert "exists already" in npumake("init", cwd=here, status=2)
    assert (here / "model.yaml").read_text() == "mine"


def test_files_beside_the_manifests_are_not_models(here):
    (here / "a.yaml").write_text("extends: defaults.yaml\nmodel: a.onnx\npreset: fast.yaml")
    (here / "b.YML").write_text("model: b.onnx\ntargets: [chip.yaml]")
    (here / "defaults.yaml").write_text("targets: [aries-rb]")
    (here / "fast.yaml").write_text("cpu_offload: false")
    (here / "chip.yaml").write_text("cores: 1")
    (here / "compose.yaml").write_text("services: {}")
    with pytest.warns(NpumakeWarning, match="compose.yaml: is passed over"):
        assert find_manifests([Path(), Path("a.yaml")], read_document) == [Path("a.yaml"), Path("b.YML")]


def test_two_models_cannot_share_a_name(here):
    for folder in ("x", "y"):
        write_starter(f"{folder}/net.yaml", None, StarterOptions())
    with pytest.raises(ConfigError, match=r'x/net.yaml, y/net.yaml: .* "net" is taken'):
        find_manifests([Path("x"), Path("y")], read_document)


@pytest.mark.slow
def test_the_size_and_layout_are_the_models_and_the_manifest_builds(here):
    net = Net()
    x = net.conv(net.Transpose(net.input("image", ["batch", 25, 25, 3]), perm=[0, 3, 1, 2]), 3, 4)
    onnx.save(net.model(net.Transpose(x, perm=[0, 2, 3, 1])), "net.onnx")
    write_photos(here / "calib", np.random.default_rng(0).integers(0, 256, (4, 30, 40, 3)))
    assert "the preprocessing is a guess" in npumake("init", cwd=here)
    assert read_manifest(Path("net.yaml")).settings.preprocessing[0].move((30, 40)).canvas == (25, 25)
    assert "pixel agreement" in npumake("build", cwd=here)


def write_photos(folder, pictures):
    folder.mkdir(parents=True)
    for number, each in enumerate(pictures):
        Image.fromarray(np.uint8(each)).save(folder / f"{number}.png")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("color", "levels", "normalized"),
    [
        ("BGR", "0 to 255", lambda x: x),
        ("RGB", "-1 to 1", lambda x: x / 127.5 - 1),
        ("BGR", "0 to 1", lambda x: x / 255),
        ("RGB", "ImageNet", lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
    ],
)
def test_the_preprocessing_is_found_from_class_folders(here, color, levels, normalized):
    """The model answers with the nearest of some colours, as it would see them. Its height and width are open."""
    colors = np.random.default_rng(0).integers(0, 256, (16, 3))
    seen, net = normalized(colors[:, ::-1] if color == "BGR" else colors), Net()
    x = net.Flatten(net.GlobalAveragePool(net.input("image", [1, 3, "height", "width"])))
    onnx.save(net.model(net.Gemm(x, 2.0 * seen, -np.square(seen).sum(1, dtype=float), transB=1)), "net.onnx")
    for number, each in enumerate(colors):
        write_photos(here / f"photos/colour {15 - number}", np.broadcast_to(each, (2, 32, 32, 3)))
    Path("classes.txt").write_text("".join(f"Colour_{15 - number}\n" for number in range(16)))
    file, _, survey = write_starter(None, None, StarterOptions(Path("photos"), classes=Path("classes.txt")))
    assert (str(survey.convention), survey.scores[0].score) == (f"{color}, {levels}, stretch", 100)
    manifest = read_manifest(file)
    assert manifest.source.inputs == {"image": {"shape": [1, 3, 32, 32]}} and manifest.evaluation.classes
    assert [each.to_data() for each in manifest.settings.preprocessing] == survey.steps


def test_conventions_that_score_the_same_give_the_likeliest_and_a_warning(here):
    """The model copies its input, so it suits any colours and range. A crop would hide the border, which is wrong."""
    net = Net()
    onnx.save(net.model(net.Conv(net.input("image", [1, 3, 16, 16]), np.eye(3).reshape(3, 3, 1, 1))), "net.onnx")
    photos = np.broadcast_to(np.random.default_rng(0).integers(60, 200, (3, 1, 1, 3)), (3, 32, 32, 3))
    write_photos(here / "photos", photos)
    write_photos(here / "labels", np.pad(photos[:, 1:-1, 1:-1] + 3, [(0, 0), (1, 1), (1, 1), (0, 0)]))
    survey = write_starter(None, None, StarterOptions(Path("photos"), labels=Path("labels"))).survey
    assert str(survey.convention) == "RGB, 0 to 1, stretch"
    assert "cannot tell RGB with 0 to 1 from" in survey.notes[0]


@pytest.mark.parametrize(("shape", "axis"), [([1, 8, 40], 1), ([3, 8, 40], 0), ([1, 3, 8, 40], None)])
def test_an_oblong_input_is_not_cropped_even_without_its_batch_or_channel_axis(here, shape, axis):
    net = Net()
    x = net.input("image", shape)
    x = x if axis is None else net.Unsqueeze(x, np.array([axis]))
    onnx.save(net.model(net.Flatten(net.GlobalAveragePool(net.conv(x, 1 if axis else 3, 4)))), "net.onnx")
    write_photos(here / "calib", np.zeros((1, 30, 40, 3)))
    assert write_starter(None, None, StarterOptions()).survey.steps[0] == {"op": "resize", "height": 8, "width": 40}


def test_init_says_when_photos_cannot_feed_the_model(here):
    net = Net()
    onnx.save(net.model(net.conv(net.input("image", [1, 4, 8, 8]), 4, 4)), "net.onnx")
    write_photos(here / "calib", np.zeros((1, 8, 8, 3)))
    assert 'the model takes "image" [1, 4, 8, 8]' in write_starter(None, None, StarterOptions()).survey.notes[0]


def test_the_range_of_a_quantized_input_is_found_too(here):
    """The model takes 0 to 1 on a grid from -2 to 2, so plain bytes would be four times too far apart."""
    colors, net = np.random.default_rng(0).integers(0, 256, (12, 3)), Net()
    x = net.DequantizeLinear(net.input("image", [1, 3, 8, 8], np.int8), 1 / 64, np.int8(0))
    seen, x = colors / 255, net.Flatten(net.GlobalAveragePool(x))
    onnx.save(net.model(net.Gemm(x, 2.0 * seen, -np.square(seen).sum(1), transB=1)), "net.onnx")
    for number, each in enumerate(colors):
        write_photos(here / f"calib/{number}", np.broadcast_to(each, (1, 8, 8, 3)))
    assert str(write_starter(None, None, StarterOptions()).survey.convention) == "RGB, 0 to 1, stretch"
