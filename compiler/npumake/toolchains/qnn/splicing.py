"""Puts the compiled NPU segments among the job's CPU segments."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import onnx

from npumake.graph.model import Graph
from npumake.toolchains.device import DeviceJob
from npumake.toolchains.qdq.whole import around


def spliced(job: DeviceJob, compiled: Sequence[Graph]) -> Graph:
    """The context binaries stay out of the joining, since onnx-ir warns of every attribute that is not text."""
    hollow = [deepcopy(each.proto) for each in compiled]
    for attribute in (attribute for proto in hollow for attribute in _binaries(proto)):
        attribute.s = b""
    whole = around(job, [Graph(proto, each.weights) for proto, each in zip(hollow, compiled, strict=True)])
    binaries = (attribute for each in compiled for attribute in _binaries(each.proto))
    for empty, full in zip(_binaries(whole.proto), binaries, strict=True):
        empty.s = full.s
    return whole


def _binaries(model: onnx.ModelProto) -> Iterator[onnx.AttributeProto]:
    return (each for node in model.graph.node for each in node.attribute if each.name == "ep_cache_context")
