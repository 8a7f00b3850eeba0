"""The store holds a model's float weights once, however many targets have an MBLT of it."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from npumake.files import digest_file
from npumake.fleet.store.patches import make_patches, restore
from npumake.graph.mblt import load_mblt

TARGETS = ["aries-rb", "regulus-rb", "regulus-ra"]
WEIGHT_BYTES = 4 * 256 * 256

RANDOM_WEIGHTS = """
import numpy, onnx
model = onnx.load("large.onnx")
model.graph.initializer[0].raw_data = numpy.random.default_rng().normal(size=256 * 256).astype("f4").tobytes()
onnx.save(model, sys.argv[1])
sys.exit()
"""


def write_large_model(project):
    weights = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
    x, y = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 256])] for name in "xy")
    nodes, constants = [helper.make_node("MatMul", ["x", "w"], ["y"])], [numpy_helper.from_array(weights, "w")]
    graph = helper.make_graph(nodes, "large", x, y, constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), project / "large.onnx"
    )
    np.save(project / "rows.npy", np.random.default_rng(1).normal(size=(20, 256)).astype(np.float32))
    return weights


def weights_in(file):
    (weights,) = load_mblt(file).graph.weights.values()
    return weights


@pytest.mark.slow
def test_the_store_has_the_weights_once_and_the_build_folder_whole_files(empty, tmp_path):
    weights, remote = write_large_model(empty), ("--remote-cache", tmp_path / "remote")
    empty.manifest(model="large.onnx", targets=TARGETS, calibration={"data": "rows.npy"})
    empty.build(*remote)
    stored = [file.read_bytes() for file in (empty / ".npumake").rglob("*") if file.is_file()]
    assert sum(weights.tobytes() in each for each in stored) == 1
    for target in TARGETS:
        onnx.checker.check_model(file := empty / f"build/net/{target}/model.mblt")
        assert np.array_equal(weights_in(file), weights)

    other = empty.clone("other")
    assert other.build(*remote) == {} and other.published() == empty.published()


@pytest.mark.slow
def test_an_import_that_gives_other_bytes_again_takes_its_patches_along(empty):
    write_large_model(empty)
    empty.scripted("net", RANDOM_WEIGHTS)
    empty.build("--until", "mblt")
    before = weights_in(file := empty / "build/net/aries-rb/model.mblt")
    shutil.rmtree(empty / ".npumake/import")
    assert empty.build("--until", "mblt").keys() == {"import", "mblt"}
    imported = numpy_helper.to_array(onnx.load(empty / "build/net/graph.onnx").graph.initializer[0])
    assert np.array_equal(weights_in(file), imported) and not np.array_equal(before, imported)


def test_weights_beside_the_model_are_not_stored_twice(tmp_path):
    data, (base, entry) = np.random.default_rng(0).bytes(WEIGHT_BYTES), (tmp_path / "base", tmp_path / "entry")
    for file in (base / "graph.onnx.data", entry / "model.mblt.data"):
        file.parent.mkdir()
        file.write_bytes(data)
    digest = digest_file(file)
    assert make_patches(entry, {"model.mblt.data": digest}, base, {"graph.onnx.data": digest})
    (patch,) = entry.iterdir()
    with (tmp_path / "restored").open("wb") as restored:
        restore(patch, base, restored)
    assert patch.stat().st_size < 100 and (tmp_path / "restored").read_bytes() == data
