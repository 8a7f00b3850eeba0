"""The hand-over to the vendor's compiler, with npumake's own alias in its place."""

import json
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import npumake
from harness import sqnr
from nets import Net, small_cnn
from npumake.config.settings import Settings
from npumake.qb.handover import vendor_config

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
        "cpuOffload": True,
        "preprocessing": {"apply": True, "pipeline": [normalize]},
        "uint8Input": {"apply": True, "inputs": [], "divisionFactor": 255},
        "calibration": {"mode": 0, "output": 2},
        "bufferMode": 0,
    }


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
