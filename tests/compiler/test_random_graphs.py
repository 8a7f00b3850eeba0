"""Whatever is placed on the NPU compiles, equals the integer reference, and tracks the float model.

For a longer run:  NPUMAKE_RANDOM_GRAPHS=5000 pytest -n auto tests/compiler/test_random_graphs.py
"""

import os

import pytest

from harness import ALL_WIDE, Built, onnxruntime_of, sqnr
from npumake.lowering.registry import operators
from random_graphs import random_graph
from seeds import seeds

COUNT = int(os.environ.get("NPUMAKE_RANDOM_GRAPHS", "42"))
VARIANTS = [
    {},
    {},
    {"range": "minmax"},
    {"effort": "high"},
    {"weight_bits": 4},
    {"profile": "symmetric_per_tensor"},
    {},
]
FOUND_FAULTS = [151, 228, 247, 295, 393, 460, 7194]
BODY = {"float_decode": False}


@pytest.mark.parametrize("seed", seeds({*range(COUNT), *FOUND_FAULTS}))
def test_a_random_graph(seed, tmp_path):
    model, target, variant = random_graph(seed), ("aries-rb", "tiny")[seed % 2], VARIANTS[seed % len(VARIANTS)]
    built = Built(model, tmp_path / "narrow", target, count=8, body=BODY, quantization=variant, scheme="all")
    if "profile" not in variant:
        built.assert_exact()
    assert target == "tiny" or all(each.is_supported for each in built.mblt.placements.values())

    # With 16 bits throughout, rounding cannot hide a wrong lowering.
    wide = Built(model, tmp_path / "wide", target, count=8, body=BODY, quantization=ALL_WIDE)
    wide.assert_exact()
    assert wide.worst_db(wide.samples) > 40

    expected, actual = built.expected(built.samples), built.actual(built.samples)
    exported = built.outputs(onnxruntime_of(built.export()), built.samples)
    for name in expected:
        tracking = sqnr(expected[name], actual[name])
        assert tracking > (8 if variant.keys() & {"weight_bits", "profile"} else 12)
        assert sqnr(actual[name], exported[name]) > min(tracking - 1, 40)
    assert round(sum(row["share"] for row in built.analysis(trials=1)["layers"]), 6) in (0, 1)


def at_any_level(random, tensor):
    return random.normal(size=tensor.shape) * 10 ** random.uniform(-2, 0)


@pytest.mark.parametrize("seed", seeds({*range(COUNT // 2), 82, 222}))
def test_a_random_graph_of_singular_functions_on_loud_and_quiet_samples(seed, tmp_path):
    model = random_graph(seed, wide_ranges=True)
    for name, quantization, least_db in (("wide", ALL_WIDE, 20), ("default", {}, 12)):
        built = Built(model, tmp_path / name, count=32, draw=at_any_level, body=BODY, quantization=quantization)
        built.assert_exact()
        assert built.worst_db(built.samples) > least_db


def test_the_graphs_use_every_operator():
    used = {node.op_type for seed in range(250) for node in random_graph(seed).graph.node}
    # Resize replaced the first in opset 10, and the others are only in models that are quantized already.
    assert operators().keys() - used == {"Upsample", "QuantizeLinear", "DequantizeLinear"}
