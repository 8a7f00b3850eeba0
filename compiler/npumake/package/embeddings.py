"""A language model's CPU head as a package holds it: for any count of tokens, and with small embedding tables."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from npumake.graph.language import EMBEDDING
from npumake.graph.storage import beside
from npumake.numerics import Array
from npumake.package.segments import CpuSegment


def with_open_sizes(head: CpuSegment) -> CpuSegment:
    proto = head.graph().proto
    del proto.graph.value_info[:]
    for port in (*proto.graph.input, *proto.graph.output):
        for size in port.type.tensor_type.shape.dim:
            size.Clear()
    return replace(head, model=proto.SerializeToString())


def with_small_embeddings(head: CpuSegment) -> CpuSegment:
    """Store each embedding row as bytes and one scale, in a quarter of the room."""
    graph = head.graph()
    tables = {name: each.array for name, each in graph.tensors.items() if name.startswith(EMBEDDING)}
    held, nodes = dict[str, Array](), []
    for name, table in tables.items():
        peak = np.maximum(table.max(1, keepdims=True), -table.min(1, keepdims=True))
        scale = np.maximum(peak / 127, np.float32(1e-30))
        held |= {f"{name}.bytes": np.rint(table / scale).astype(np.int8), f"{name}.scale": scale}
    for node in graph.nodes:
        if (name := node.inputs[0].name) not in tables:
            nodes.append(node.proto)
            continue
        ids, rows = node.inputs[1].name, node.output.name
        nodes += [
            helper.make_node("Gather", [f"{name}.{part}", ids], [f"{rows}.{part}"]) for part in ("bytes", "scale")
        ]
        nodes.append(helper.make_node("Cast", [f"{rows}.bytes"], [f"{rows}.steps"], to=onnx.TensorProto.FLOAT))
        nodes.append(helper.make_node("Mul", [f"{rows}.steps", f"{rows}.scale"], [rows]))
    proto = graph.proto.graph
    kept = [each for each in proto.initializer if each.name not in tables]
    del proto.initializer[:], proto.node[:]
    proto.initializer.extend([*kept, *(beside(name, array) for name, array in held.items())])
    proto.node.extend(nodes)
    weights = {name: array for name, array in head.weights.items() if name not in tables} | held
    return replace(head, model=graph.proto.SerializeToString(), weights=weights)
