"""The per-tensor quantizer on random graphs: what it promises to emitters holds, and its results track the model."""

import os
from dataclasses import replace

import numpy as np
import pytest
from device_builds import ALL_WIDE, job_for

from harness import sqnr
from npumake.config.settings import Quantization
from npumake.graph.session import Session
from npumake.quantize.per_tensor.body import only_picks
from npumake.quantize.per_tensor.graph import WEIGHTED, Grid
from npumake.quantize.per_tensor.quantizer import PerTensorQuantizer
from npumake.quantize.per_tensor.rules import PROFILES, PerTensorRules, Wide
from npumake.quantize.per_tensor.simulate import Simulation
from random_graphs import random_graph

COUNT = int(os.environ.get("NPUMAKE_RANDOM_GRAPHS", 40))
RULES = [
    PerTensorRules(wide=Wide.ASYMMETRIC_16),
    PerTensorRules(
        wide=Wide.SYMMETRIC_16,
        same_grid=frozenset({"AveragePool", "Max", "Min", "Resize"}),
        fixed_grids={("Sigmoid", 8): Grid(8, 2**-8, -128), ("Softmax", 16): Grid(16, 2**-15, 0)},
    ),
    PerTensorRules(largest_weight_pair=128),
    PROFILES["symmetric_per_tensor"],
]


def assert_promises(body, rules):
    for node in body.graph.nodes:
        results = {body.grids.get(tensor.name) for tensor in node.outputs}
        operands = {body.grids.get(tensor.name) for tensor in node.operands}
        assert node.op not in ("BatchNormalization", "DequantizeLinear", "Mean", "QuantizeLinear", "Sum")
        assert body.sources[node.name] and all(tensor.is_static for tensor in node.outputs)
        if (bits := body.bits(node)) is None:
            assert rules.wide == Wide.FLOAT and results == {None}
        elif only_picks(node) or node.op in rules.same_grid:
            assert len(results | operands) == 1
        elif node.op != "Identity":
            assert {grid.bits for grid in results | operands} == {bits}
            assert results == {rules.fixed_grids.get((node.op, bits), *results)}
        if bits and node.op in WEIGHTED:
            (source,), weights = operands, body.weights[node.inputs[1].name]
            np.testing.assert_array_equal(weights.reals(), node.inputs[1].array)
            assert np.abs(node.inputs[2].array / (source.scale * weights.scale.astype(float))).max() < 2**31
    for grid in body.grids.values():
        is_symmetric = rules.wide == Wide.SYMMETRIC_16 if grid.bits > 8 else not rules.zero_points
        assert grid.scale > 0 and not (is_symmetric and grid.zero_point)


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_graph(seed, tmp_path):
    rules = RULES[seed % len(RULES)]
    prepared = job_for(random_graph(seed), tmp_path, "aries-rb", count=8, body={"float_decode": False})
    mblt, samples = prepared.mblt, [*map(prepared.body_inputs, prepared.samples)]
    reference = Session(mblt.graph.extract(mblt.body.nodes, mblt.body.inputs, mblt.body.outputs))
    expected = [reference.run(each) for each in samples]

    def worst_db(run):
        actual = [*map(run, samples)]
        return min(sqnr(*([each[name] for each in side] for side in (expected, actual))) for name in expected[0])

    quantizer = PerTensorQuantizer(mblt, prepared.statistics, Quantization(), rules)
    narrow, wide = quantizer.narrowest([]), quantizer.narrowest(ALL_WIDE["overrides"])
    # With nothing rounded, the factors of the 8-bit design must change no result.
    floats = PerTensorQuantizer(mblt, prepared.statistics, Quantization(), replace(rules, wide=Wide.FLOAT))
    everything = {part for group in floats.model.groups for part in (group, *group.writers)}
    assert worst_db(Session(replace(floats.narrowest([]), wide=everything).written().graph).run) > 80
    for design, least_db in ((narrow, 6), (quantizer.default_design(), 12), (wide, 22)):
        assert_promises(body := design.written(), rules)
        assert worst_db(Simulation(body).run) > least_db
