"""What the code generator saves, the schemes, and the profile."""

import json
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import pytest

from commands import npumake
from harness import TARGETS, Built
from nets import Net, small_cnn
from npumake import ConfigError, api, load
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.sim.timing import timeline


def chain(size, layers=4, channels=32):
    net = Net()
    x = net.input("x", [1, channels, size, size])
    for _ in range(layers):
        x = net.Relu(net.conv(x, channels, channels))
    return net.model(net.Neg(x, out="y"))


def moved(built, name):
    """Bytes of activations."""
    body = built.binary
    sides = [each.regions["x" if name == "LOAD" else "y"] for each in decode(body.code) if each.opcode.name == name]
    return sum(region.nbytes for region in sides if region.address >= len(body.constants))


def ports(built):
    return [sum(port.region.nbytes for port in each) for each in (built.binary.inputs, built.binary.outputs)]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return Built(chain(32), tmp_path_factory.mktemp("wide"), count=4, scheme="all")


def test_activations_that_fit_never_leave_sram(wide):
    read, written = ports(wide)
    assert read <= moved(wide, "LOAD") < 1.1 * read and moved(wide, "STORE") == written
    assert wide.package.binaries[0].dram_bytes <= len(wide.package.binaries[0].constants) + sum(ports(wide))


def test_weights_arrive_before_the_layer_before_has_ended(wide):
    code = decode(wide.package.binaries[0].code)
    spans = timeline(code, wide.package.target)
    computed = [span for index, span in spans.items() if code[index].opcode.name == "CONV"]
    assert (
        len(computed) >= 4 and sum(b.start - a.end for a, b in pairwise(computed)) < 0.02 * wide.package.figures.cycles
    )


def test_a_chain_that_does_not_fit_runs_band_by_band(tmp_path, monkeypatch):
    monkeypatch.setitem(TARGETS, "small", replace(TARGETS["regulus-ra"], name="small", sram_bytes=65536))
    built = Built(chain(48, channels=16), tmp_path, "small", count=4)
    built.assert_exact()
    between_layers = 3 * 48 * 48 * 16
    assert moved(built, "STORE") - ports(built)[1] < between_layers / 2


def test_concat_slice_and_reshape_move_nothing(tmp_path):
    net = Net()
    x = net.input("x", [1, 32, 8, 8])
    joined = net.Concat(net.conv(x, 32, 32), net.Concat(net.conv(x, 32, 32), net.conv(x, 32, 64), axis=1), axis=1)
    part = net.Slice(joined, [16], [80], [1])
    built = Built(net.model(net.conv(net.Reshape(part, [1, 64, 4, 16]), 64, 32, out="y")), tmp_path, count=4)
    built.assert_exact()
    assert {each.opcode.name for each in decode(built.binary.code)} == {"LOAD", "WAIT", "CONV", "STORE"}
    assert [moved(built, "LOAD"), moved(built, "STORE")] == ports(built)


def test_schemes_give_the_same_bits_and_more_cores_fewer_cycles(wide):
    wide.assert_exact()
    cycles = {name: each.cycles for name, each in wide.package.entry_point.figures.items()}
    assert cycles["global8"] <= cycles["global4"] < cycles["single"] / 2 < cycles["multi"] / 2 < 2 * cycles["single"]
    assert {each.core for each in decode(wide.package.under("global4").binaries[0].code)} == set(range(4))
    results = [load(wide.file, scheme=name).run(wide.unseen[0])["y"] for name in cycles]
    assert all(np.array_equal(results[0], each) for each in results)


def test_a_scheme_that_is_lacking_is_an_error(tmp_path):
    with pytest.raises(
        ConfigError, match=r"global4 needs 4 cores in one cluster, and regulus-rb has 1.*\n.*single, all"
    ):
        api.compile(
            "never read.onnx", target_device="regulus-rb", output=tmp_path / "x", compile_config={"scheme": "global4"}
        )
    built = Built(small_cnn(), tmp_path, "regulus-rb", count=4, scheme="all")
    with pytest.raises(ConfigError, match='no scheme "multi", only single'):
        load(built.file, scheme="multi")


@pytest.mark.slow
def test_the_profile_adds_up_and_its_timeline_has_a_track_for_each_engine(wide, tmp_path):
    options = ("--scheme", "global4", "--json")
    profile = json.loads(npumake("profile", wide.file, *options, "--timeline", tmp_path / "t.json"))
    summary, layers = json.loads(npumake("inspect", wide.file, *options)), profile["layers"]
    assert sum(layer["cycles"] for layer in layers) == profile["cycles"] == summary["cycles"]
    assert sum(layer["dram_bytes"] for layer in layers) == summary["dram_traffic_bytes"]
    assert sum(layer["macs"] for layer in layers) == summary["macs"]
    assert {layer["name"] for layer in layers} <= {node.name for node in wide.mblt.graph.nodes}
    assert layers[1]["bottleneck"] == "MAC array" and layers[1]["cores"] == 4 and 0.2 < layers[1]["utilization"] < 0.4

    slices = sorted(
        (e["tid"], e["ts"], e["dur"])
        for e in json.loads((tmp_path / "t.json").read_text())["traceEvents"]
        if e["ph"] == "X"
    )
    tracks = [list(track) for _, track in groupby(slices, lambda each: each[0])]
    assert len(tracks) == 12 and all(a[1] + a[2] <= b[1] + 1e-9 for track in tracks for a, b in pairwise(track))
    assert max(start + length for _, start, length in slices) == pytest.approx(
        1000 * profile["npu_latency_ms"], abs=0.001
    )
