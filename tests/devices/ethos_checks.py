"""Compares a TFLite file's results, in LiteRT, with what its quantized graph says."""

from dataclasses import replace

import numpy as np

from npumake.graph.session import Session
from npumake.toolchains.tflite.flatbuffer import serialized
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
