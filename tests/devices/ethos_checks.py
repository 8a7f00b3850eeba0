"""Compares a TFLite file's results, in LiteRT, with what its quantized graph says."""

from dataclasses import replace

import numpy as np

from npumake.graph.session import Session
from npumake.toolchains.device import ProgramFiles
from npumake.toolchains.ethos.toolchain import TOOLCHAIN
from npumake.toolchains.rewrites.simplify import simplified
from npumake.toolchains.tflite.flatbuffer import builtin_results, serialized
from npumake.toolchains.tflite.runner import LiteRtRunner
from npumake.toolchains.tflite.writer import tflite_model


def layer_errors(body, inputs):
    """By node: its largest error on the very inputs that it had in LiteRT, in steps of an 8-bit grid of its range."""
    graph = body.graph
    exposed = replace(body, graph=graph.exposing([tensor for node in graph.nodes for tensor in node.outputs]))
    seen = {t.name: body.grids[t.name].rounded(inputs[t.name]) for t in graph.inputs}
    seen |= LiteRtRunner(serialized(tflite_model(exposed))).run(seen)
    errors = {}
    for node in graph.nodes:
        exact = Session(graph.extract([node], [*dict.fromkeys(node.operands)], node.outputs)).run(seen)
        for name, values in exact.items():
            grid, defined = body.grids[name], ~np.isnan(values)
            error = np.abs(np.clip(values, *grid.ends) - seen[name])[defined].max(initial=0)
            errors[node] = max(errors.get(node, 0), float(error) / (grid.scale * 2 ** (grid.bits - 8)))
    return errors


def sqnr_db(expected, actual):
    signal, noise = (np.square(each, dtype=np.float64).sum() + 1e-20 for each in (expected, expected - actual))
    return 10 * np.log10(signal / noise)


def operators_of(body):
    return [step.operator.op for step in tflite_model(simplified(body)).steps]


def run_deployed(deployment, target, inputs):
    return TOOLCHAIN.runner(ProgramFiles(deployment.files, [], []), target, 1).run(inputs)


def assert_on_npu_and_right(prepared):
    """Gives the deployment. Rounding alone is half a step."""
    job, sample = prepared.job, prepared.samples[0]
    inputs, deployment = prepared.body_inputs(sample), TOOLCHAIN.emit(job)
    assert builtin_results(deployment.files["model_vela.tflite"]) == []
    assert {name: each.device for name, each in deployment.accounts.items()} == dict.fromkeys(
        job.bodies[0].sources.values(), "npu"
    )
    errors = layer_errors(job.bodies[0], inputs)
    assert {node.name: e for node, e in errors.items() if e > (1.6 if job.bodies[0].bits(node) == 8 else 0.15)} == {}
    simulated, reference = prepared.simulated(sample), prepared.reference(sample)
    for name, actual in run_deployed(deployment, job.target, inputs).items():
        # Ties round apart and the differences spread, but the file is about as near to float as the simulation.
        expected, grid = reference.get(name, simulated[name]), job.bodies[0].grids[name]
        ours, simulations = (np.sqrt(np.mean(np.square(each - expected))) for each in (actual, simulated[name]))
        assert actual.shape == expected.shape and ours < 3 * simulations + grid.scale * (2 if grid.bits == 8 else 32)
    return deployment
