"""Keras files, SavedModels and frozen graphs, beside TensorFlow."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import npumake
from harness import sqnr
from npumake import api
from npumake.config.settings import InputSetting
from npumake.errors import ConfigError, NpumakeError, collected_warnings
from npumake.graph.session import Session

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::npumake.errors.NpumakeWarning")]


@pytest.fixture(scope="module")
def tf():
    pytest.importorskip("tf2onnx")
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="module")
def nets(tf):
    import keras_nets

    return keras_nets


def keras_of(version):
    return pytest.importorskip("keras" if version == 3 else "tf_keras")


def imported(path, shapes=None, **options):
    return api.import_model(path, {n: InputSetting(shape) for n, shape in (shapes or {}).items()}, None, 1, options)


def interface(graph):
    return [[tensor.name for tensor in tensors] for tensors in (graph.inputs, graph.outputs)]


def transposes(graph):
    return sum(node.op == "Transpose" for node in graph.nodes)


def test_from_photos_to_a_package_in_the_sources_layout(nets, tmp_path):
    model = nets.mobile(keras_of(3))
    model.save(tmp_path / "mobile.keras")
    *photos, unseen = np.random.default_rng(0).integers(0, 256, (13, 16, 16, 3), np.uint8)
    (tmp_path / "photos").mkdir()
    for number, pixels in enumerate(photos):
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{number}.png")
    npumake.compile(
        tmp_path / "mobile.keras",
        calib_data_path=tmp_path / "photos",
        target_device="aries-rb",
        output=tmp_path / "mobile.mxq",
        compile_config={"preprocessing": [{"op": "normalize", "divide": 255}]},
        cpu_offload=False,
        threads=1,
    )
    image = unseen[None].astype(np.float32) / 255
    assert sqnr(model(image), npumake.load(tmp_path / "mobile.mxq").run({"image": image})["logits"]) > 25


@pytest.mark.parametrize(("version", "file"), [(2, "unet.H5"), (3, "unet.h5"), (2, "unet.keras")])
def test_several_inputs_and_outputs(nets, tmp_path, version, file):
    model = nets.unet(keras_of(version))
    model.save(str(tmp_path / file.lower()))
    graph = imported((tmp_path / file.lower()).rename(tmp_path / file))
    assert interface(graph) == [["rgb", "hint"], ["mask", "kind"]]
    assert transposes(graph) == 3  # After the inputs, before the mask, and before the Flatten.
    [arrays] = nets.samples(model, 1)
    actual = Session(graph).run(dict(zip(["rgb", "hint"], arrays, strict=True)))
    assert all(sqnr(*pair) > 60 for pair in zip(model(arrays), actual.values(), strict=True))


def test_dictionaries_and_sequentials_keep_their_names(nets, tmp_path):
    keras = keras_of(3)
    z, a = keras.Input((4,), name="z"), keras.Input((4,), name="a")
    outputs = {"less": keras.layers.Subtract()([z, a]), "both": keras.layers.Concatenate()([z, a])}
    keras.Model({"z": z, "a": a}, outputs).save(tmp_path / "pair.keras")
    actual = Session(imported(tmp_path / "pair.keras")).run({"z": np.ones((1, 4), "f"), "a": np.zeros((1, 4), "f")})
    assert {name: array.tolist() for name, array in actual.items()} == {"less": [[1] * 4], "both": [[1] * 4 + [0] * 4]}
    nets.sound(keras).save(tmp_path / "sound.h5")
    graph = imported(tmp_path / "sound.h5")
    assert (interface(graph), transposes(graph)) == ([["wave"], ["word"]], 1)


@pytest.mark.parametrize(("version", "file"), [(2, "net.h5"), (3, "net.h5"), (2, "net.keras"), (3, "net.keras")])
def test_code_in_a_file_is_never_run(tf, tmp_path, version, file):
    keras, x = keras_of(version), keras_of(version).Input((4,))
    y = keras.layers.Lambda(lambda x: x + 1, name="one")(x)
    keras.Model(x, keras.layers.Lambda(lambda x: x * 2, name="two")(y)).save(str(tmp_path / file))
    with pytest.raises(NpumakeError, match=r'layer "one" holds Python code.*\n.*layer "two".*\n.*model\.export'):
        imported(tmp_path / file)


def test_a_module_that_a_file_names_is_never_imported(tf, tmp_path, monkeypatch):
    (tmp_path / "own_layers.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    layer = {"module": "own_layers", "class_name": "Own", "config": {"name": "own"}}
    with zipfile.ZipFile(tmp_path / "net.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}}))
    with pytest.raises(NpumakeError, match='layer "own" needs Own from the Python module "own_layers"'):
        imported(tmp_path / "net.keras")
    assert not (tmp_path / "imported").exists()


@pytest.fixture(scope="module")
def saved(tf, tmp_path_factory):
    module, folder = tf.Module(), tmp_path_factory.mktemp("saved") / "model"
    module.kernel = tf.Variable(np.random.default_rng(0).normal(size=(3, 3, 2, 8)).astype("f"))

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 2], name="z"), tf.TensorSpec([2], name="gain")])
    def enlarge(z, gain):
        features = tf.nn.relu(tf.nn.conv2d(z, module.kernel, 1, "SAME"))
        return {"large": tf.nn.depth_to_space(features, 2) * gain, "features": features, "again": features}

    @tf.function(input_signature=[tf.TensorSpec([1, 3], name="x")])
    def ragged(x):
        return {"y": tf.math.lgamma(x, name="first") + tf.math.digamma(x, name="second")}

    tf.saved_model.save(module, str(folder), {"enlarge": enlarge, "unknown": ragged})
    return folder


def test_signatures(tf, saved):
    with pytest.raises(ConfigError, match="has the signatures enlarge, unknown"):
        imported(saved)
    with pytest.raises(ConfigError, match='did you mean "enlarge"'):
        imported(saved, signature="enlarg")
    with pytest.raises(ConfigError, match="--input-shape z=1,N,N,2"):
        imported(saved, signature="enlarge")
    graph = imported(saved / "saved_model.pb", {"z": [1, 4, 6, 2]}, signature="enlarge")
    assert interface(graph) == [["gain", "z"], ["again", "features", "large"]]
    assert graph.outputs[2].shape == (1, 8, 12, 2)
    assert interface(imported(saved, {"z": [1, 4, 6, 2]}, signature="enlarge", outputs=["large"]))[1] == ["large"]


def test_every_unknown_operator_is_listed(saved):
    with pytest.raises(NpumakeError, match=r'first": tf2onnx cannot convert Lgamma\n.*second": .* Digamma\n'):
        imported(saved, signature="unknown")


@pytest.fixture(scope="module")
def frozen(tf, tmp_path_factory):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, name="x")
        gain = tf.compat.v1.placeholder_with_default(2.0, (), name="gain")
        features = tf.nn.conv2d(
            x, np.random.default_rng(0).normal(size=(3, 3, 1, 4)).astype("f"), 1, "SAME", name="features"
        )
        tf.multiply(tf.nn.relu(features), gain, name="y")
        tf.reduce_mean(features, (1, 2), name="mean")
        tf.compat.v1.placeholder(tf.float32, name="labels")
        tf.square(tf.constant(3.0, name="leftover"))
    path = tmp_path_factory.mktemp("frozen") / "net.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def test_a_frozen_graphs_interface_is_found(frozen):
    with pytest.raises(ConfigError, match='input "x" has no shape'):
        imported(frozen)
    with collected_warnings() as warnings:
        assert interface(imported(frozen, {"x": [1, 5, 5, 1]})) == [["x"], ["mean", "y"]]
    assert warnings == ["net.pb: names no outputs, so those that nothing reads are taken: mean, y"]
    assert interface(imported(frozen, {"x:0": [1, 5, 5, 1]})) == [["x:0"], ["mean:0", "y:0"]]
    assert interface(imported(frozen, {"x": [1, 5, 5, 1], "gain": []}, outputs=["y"])) == [["gain", "x"], ["y"]]
    assert interface(imported(frozen, {"x": [1, 5, 5, 1]}, outputs=["features"])) == [["x"], ["features"]]
    with pytest.raises(ConfigError, match='did you mean "features"'):
        imported(frozen, outputs=["feature"])


def test_damaged_files_are_named(nets, saved, frozen, tmp_path):
    model = nets.sound(keras_of(3))
    model.save(tmp_path / "net.h5")
    model.save(tmp_path / "net.keras")
    model.save_weights(tmp_path / "net.weights.h5")
    with pytest.raises(NpumakeError, match=r"net\.weights\.h5: holds weights, but no network"):
        imported(tmp_path / "net.weights.h5")
    for file in (tmp_path / "net.h5", tmp_path / "net.keras", shutil.copyfile(frozen, tmp_path / "net.pb")):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        with pytest.raises(NpumakeError, match=f"{file.name}: .* or is truncated"):
            imported(file)
    for number, part in enumerate(
        ("saved_model.pb", "variables/variables.data-00000-of-00001", "variables/variables.index")
    ):
        file = shutil.copytree(saved, tmp_path / str(number)) / part
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        with pytest.raises(NpumakeError, match=f"{file.name}.* truncated"):
            imported(tmp_path / str(number), signature="enlarge")
