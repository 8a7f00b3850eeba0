"""Cuts a quantized body, which holds all of an MBLT's NPU segments, into one graph for each."""

from collections import defaultdict

from npumake.graph.mblt import Mblt
from npumake.graph.model import Node
from npumake.quantize.per_tensor.graph import PerTensorGraph


def segment_graphs(body: PerTensorGraph, mblt: Mblt) -> list[PerTensorGraph]:
    if len(mblt.bodies) == 1:
        return [body]
    graph, own, found = body.graph, defaultdict[str, list[Node]](list), []
    names = {node.name: segment.name for segment in mblt.bodies for node in segment.nodes}
    for node in graph.nodes:
        own[names[body.sources[node.name]]].append(node)
    for segment in mblt.bodies:
        inputs, outputs = ([graph.tensors[each.name] for each in side] for side in (segment.inputs, segment.outputs))
        part = graph.extract(own[segment.name], inputs, outputs)
        grids = {name: body.grids[name] for name in part.tensors if name in body.grids}
        weights = {name: body.weights[name] for name in part.tensors if name in body.weights}
        found.append(PerTensorGraph(part, grids, weights, {node.name: body.sources[node.name] for node in part.nodes}))
    return found
