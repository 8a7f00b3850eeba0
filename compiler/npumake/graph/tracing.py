"""Runs a float model under onnxruntime's profiler, to learn which nodes ran and on what shapes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from npumake.errors import NpumakeError
from npumake.graph.custom import nested
from npumake.graph.model import Graph, Node, Tensor, operator_name
from npumake.graph.session import Session
from npumake.numerics import Array

MOST_EVENTS = 1_000_000
"""The profiler drops what comes after so many."""
_ITEM_BYTES = {"bool": 1, "int8": 1, "uint8": 1, "float16": 2, "int16": 2, "uint16": 2, "double": 8, "int64": 8}


def trace(graph: Graph, samples: Iterable[Mapping[str, Array]]) -> dict[Node, list[Node]]:
    """For each node, a copy with the actual shapes for every time that it, or a node in its subgraphs, ran.

    A node that a plugin's NumPy kernel runs has none. The copies' types tell only how wide an element is.
    """
    proto = onnx.ModelProto()
    proto.CopyFrom(graph.proto)
    origins: dict[str, tuple[Node, onnx.NodeProto]] = {}
    for node, copy in zip(graph.nodes, proto.graph.node, strict=True):
        for inner in nested(copy):
            inner.name = f"traced{len(origins)}"
            origins[f"{inner.name}_kernel_time"] = node, inner
    with TemporaryDirectory(prefix="npumake-") as folder:
        session = Session(Graph(proto, graph.weights), optimize=False, profile_in=Path(folder))
        try:
            for sample in samples:
                session.run(sample)
        finally:
            files = session.end_profiling()
        events = [event for file in files for event in json.loads(file.read_bytes())]
    if len(events) >= MOST_EVENTS:
        raise NpumakeError("its loops run too long to be followed")
    runs: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for event in (each for each in events if each["name"] in origins):
        node, inner = origins[event["name"]]
        inputs, outputs = (_tensors(event["args"][f"{side}_type_shape"]) for side in ("input", "output"))
        inputs = tuple(Tensor(n, t.dtype, t.dims) for n, t in zip(filter(None, inner.input), inputs, strict=False))
        runs[node].append(Node(inner, node.name, operator_name(inner), graph.opset, inputs, outputs, ()))
    return runs


def _tensors(described: Sequence[Mapping[str, Sequence[int]]]) -> tuple[Tensor, ...]:
    """Parse the tensors of a profiler event, each written as in {"float": [1, 3]}."""
    pairs = (pair for each in described for pair in each.items())
    return tuple(Tensor("", np.dtype(f"u{_ITEM_BYTES.get(kind, 4)}"), tuple(shape)) for kind, shape in pairs)
