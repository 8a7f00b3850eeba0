"""The hand-over to the vendor's compiler, with npumake's own alias in its place."""

import json
import sys

import numpy as np
import onnx
import pytest
from PIL import Image
from projects import MANIFEST

import npumake
from harness import sqnr
from nets import Net, small_cnn
from npumake.config.settings import Settings
from npumake.toolchains.mobilint.config import vendor_config

OURS = {"command": sys.executable, "version": "1.3.0"}
FOLDER = "build/net/aries-rb"


def test_the_config_holds_what_the_vendor_has_words_for():
    quantization = {"range": "minmax", "weight_bits": 4, "overrides": [{"match": ["a"], "weight_bits": 16}]}
    steps = [{"op": "resize", "size": 8}, {"op": "normalize", "mean": 127.5, "std": 51, "fuse": True}]
    extra = {"quantization": {"calibration": {"output": 2}}, "bufferMode": 0}
    config, withheld = vendor_config(Settings.from_data({"quantization": quantization, "preprocessing": steps}), extra)
    assert withheld == ["quantization.weight_bits", "quantization.overrides by name"]
    normalize = {"op": "normalize", "mean": [0.5], "std": [0.2], "scaleToUint8": True, "fuseIntoFirstLayer": True}
    assert config == {
        "device": "cpu",
        "cpuOffload": True,
        "preprocessing": {"apply": True, "pipeline": [normalize]},
        "uint8Input": {"apply": True, "inputs": [], "divisionFactor": 255},
        "calibration": {"mode": 0, "output": 2},
        "bufferMode": 0,
    }


RECORD = ["sh", "-c", 'cp -r . "$0" && echo "$@" >"$0/flags" && echo >vendor.mxq']


@pytest.mark.slow
def test_the_vendor_gets_what_its_manual_asks_for(empty):
    net = Net()
    squared = net.Mul(*[net.input("image", [1, 3, 16, 16])] * 2, out="squared")
    onnx.save(net.model(net.conv(squared, 3, 4)), empty / "net.onnx")
    net = Net()
    rounded = net.DequantizeLinear(net.QuantizeLinear(net.input("x", [1, 8]), 0.1, np.int8(0)), 0.1, np.int8(0))
    y = net.MatMul(rounded, net.DequantizeLinear(np.eye(8, dtype=np.int8), 0.1, np.int8(0)))
    y = net.DequantizeLinear(net.QuantizeLinear(y, 0.1, np.int8(0)), 0.1, np.int8(0))
    onnx.save(net.model(y), empty / "int8.onnx")
    cases = {
        "on": {"preset": "classification"},
        "off": {"compile": {"cpu_offload": False, "body": {"inputs": ["squared"]}}, "preset": "detection"},
        "int8": {"model": "int8.onnx", "calibration": {}},
        "float": {"calibration": {}},
        "old": {},
    }
    for name, keys in cases.items():
        vendor = {"command": [*RECORD, str(empty / f".{name}")], "version": "1.2.9" if name == "old" else "1.10"}
        manifest = MANIFEST | {"vendor": vendor} | keys
        (empty / f"{name}.yaml").write_text(json.dumps({key: value for key, value in manifest.items() if value}))
    empty.build("--until", "vendor", status=2)
    assert "install 1.3 or later" in empty.printed and "no calibration data" in empty.printed
    assert not (empty.has(".old") or empty.has(".float"))
    assert b"--use-random-calib" in empty.read(".int8/flags") and b"--use-random-calib" not in empty.read(".on/flags")
    for name, output in (("on", 0), ("off", 1)):
        config = json.loads(empty.read(f".{name}/config.json"))
        assert (config["device"], config["calibration"]["output"]) == ("cpu", output)
    sample = np.load(empty / "calib/000.npy")
    np.testing.assert_array_equal(np.load(empty / ".on/calib/000000_0.npy"), sample, strict=True)
    np.testing.assert_allclose(np.load(empty / ".off/calib/000000_0.npy"), np.square(sample[0]).transpose(1, 2, 0))
    assert [each.name for each in onnx.load(empty / ".off/model/body.onnx").graph.input] == ["squared"]


@pytest.mark.slow
def test_the_package_and_its_log_are_cached_by_version(empty):
    onnx.save(small_cnn(), empty / "net.onnx", save_as_external_data=True, location="net.weights", size_threshold=512)
    (empty / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 20, 24, 3), np.uint8)):
        Image.fromarray(pixels).save(empty / f"photos/{number}.png")
    steps = [
        {"op": "crop", "height": 16, "width": 16},
        {"op": "normalize", "mean": [9, 99, 199], "std": 60, "fuse": True},
    ]
    keys = {"calibration": {"data": "photos"}, "evaluation": {"data": "photos"}, "compile": {"preprocessing": steps}}
    empty.manifest(vendor=OURS, **keys)
    assert "vendor" in empty.build() and "vendor.mxq is opaque" in empty.printed
    assert empty.report["packages"][0]["figures"]["vendor"]["opaque"] and b"wrote vendor.mxq" in empty.read(
        f"{FOLDER}/vendor.log"
    )
    image = {"image": pixels[:16, :16].transpose(2, 0, 1)[None]}
    ours, theirs = (npumake.load(empty / f"{FOLDER}/{name}.mxq").run(image)["logits"] for name in ("model", "vendor"))
    assert sqnr(ours, theirs) > 40 and not empty.stale()

    empty.manifest(vendor=OURS | {"version": "1.4.0"}, **keys)
    assert list(stale := empty.stale()) == ["vendor"] and "vendor.version" in stale["vendor"]
    empty.manifest(**keys)
    assert not empty.build() and not (empty.has(f"{FOLDER}/vendor.mxq") or empty.has(f"{FOLDER}/vendor.log"))


@pytest.mark.slow
@pytest.mark.long
def test_several_inputs_with_open_sizes_and_a_compiler_that_fails(empty):
    net = Net()
    onnx.save(net.model(net.Add(*(net.conv(net.input(n, [1, 3, "h", "w"]), 3, 4) for n in "ab"))), empty / "net.onnx")
    np.savez(empty / "pairs.npz", **dict(zip("ab", np.random.default_rng(0).normal(size=(2, 5, 3, 8, 6)), strict=True)))
    keys = {"calibration": {"data": "pairs.npz"}, "inputs": {"a": {"shape": [1, 3, 8, 6]}}}
    empty.manifest(vendor=OURS, targets=["aries-rb", "regulus-rb"], **keys)
    wrong = OURS | {"config": {"inferenceScheme": "multi"}}
    empty.manifest("refused", model="net.onnx", vendor=wrong, targets=["regulus-rb"], **keys)
    empty.manifest("absent", model="net.onnx", vendor=OURS | {"command": "./absent -m qbcompiler"}, **keys)
    empty.manifest("silent", model="net.onnx", vendor=OURS | {"command": "echo {folder}"}, **keys)
    empty.build("--until", "vendor", status=1)
    summary = json.loads(empty.run("inspect", "build/net/regulus-rb/vendor.mxq", "--json"))
    assert (summary["target"], summary["provenance"]["calibration"]["samples"]) == ("regulus-rb", 5)
    assert "multi needs 4 cores" in empty.steps("failed", model="refused")["vendor"]
    assert "absent: cannot be run" in empty.steps("failed", model="absent")["vendor"]
    assert f"wrote no package\n  | {empty.folder}" in empty.steps("failed", model="silent")["vendor"]
