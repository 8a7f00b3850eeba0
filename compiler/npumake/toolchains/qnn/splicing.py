"""Puts the compiled body between the job's CPU segments."""

from collections.abc import Iterator

import onnx

from npumake.graph.model import Graph
from npumake.toolchains.device import DeviceJob
from npumake.toolchains.qdq.whole import around


def spliced(job: DeviceJob, compiled: Graph) -> Graph:
    """The context binaries stay out of the joining, since onnx-ir warns of every attribute that is not text."""
    hollow = onnx.ModelProto()
    hollow.CopyFrom(compiled.proto)
    for attribute in _binaries(hollow):
        attribute.s = b""
    whole = around(job, Graph(hollow, compiled.weights))
    for empty, full in zip(_binaries(whole.proto), _binaries(compiled.proto), strict=True):
        empty.s = full.s
    return whole


def _binaries(model: onnx.ModelProto) -> Iterator[onnx.AttributeProto]:
    return (each for node in model.graph.node for each in node.attribute if each.name == "ep_cache_context")
